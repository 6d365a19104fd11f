//! Writes batches: new ones, and stored ones again with fewer records or another codec.

use bytes::Bytes;

use super::header::{self, MAGIC, at, flag, set};
use super::{Compression, HEADER_LEN, Header, NO_TIMESTAMP, Record, compression, varint};
use super::{NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE};

/// Set the options first, then add records.
pub struct BatchBuilder {
    /// The header, finished last, and the uncompressed records.
    bytes: Vec<u8>,
    flags: u16,
    compression: Compression,
    level: Option<i32>,
    base_offset: i64,
    last_offset_delta: i32,
    /// Taken from the first record, unless a delete horizon claimed the field.
    base_timestamp: Option<i64>,
    max_timestamp: i64,
    count: i32,
}

impl BatchBuilder {
    /// An uncompressed batch at offset 0 that belongs to no producer.
    pub fn new() -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.resize(HEADER_LEN, 0);
        bytes[at::MAGIC] = MAGIC;
        header::stamp(&mut bytes, 0, -1);
        let builder = Self {
            bytes,
            flags: 0,
            compression: Compression::None,
            level: None,
            base_offset: 0,
            last_offset_delta: -1,
            base_timestamp: None,
            max_timestamp: NO_TIMESTAMP,
            count: 0,
        };
        builder.producer(NO_PRODUCER_ID, NO_PRODUCER_EPOCH, NO_SEQUENCE)
    }

    /// An empty batch that stands in for `original`: the same offset range, leader epoch, producer,
    /// sequences, codec, timestamp type and delete horizon. Fill it with [`Self::keep`].
    pub fn like(original: &Header<'_>) -> Self {
        Self {
            bytes: original.as_array().to_vec(),
            flags: original.attributes() & !flag::COMPRESSION,
            compression: original.compression(),
            level: None,
            base_offset: original.base_offset(),
            last_offset_delta: original.last_offset_delta(),
            base_timestamp: original.delete_horizon(),
            max_timestamp: original.max_timestamp(),
            count: 0,
        }
    }

    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        set(&mut self.bytes, at::PRODUCER_ID, id.to_be_bytes());
        set(&mut self.bytes, at::PRODUCER_EPOCH, epoch.to_be_bytes());
        set(&mut self.bytes, at::BASE_SEQUENCE, base_sequence.to_be_bytes());
        self
    }

    pub fn transactional(mut self) -> Self {
        self.flags |= flag::TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.flags |= flag::CONTROL;
        self
    }

    /// A `level` of `None` is the codec's default. Snappy and LZ4 have one level.
    pub fn compression(mut self, compression: Compression, level: Option<i32>) -> Self {
        (self.compression, self.level) = (compression, level);
        self
    }

    /// Marks when compaction may drop the batch's tombstones or marker.
    pub fn delete_horizon(mut self, horizon_ms: i64) -> Self {
        self.flags |= flag::DELETE_HORIZON;
        self.base_timestamp = Some(horizon_ms);
        self
    }

    /// Adds a record without headers at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_record(&Record { offset: 0, timestamp, key, value, headers: &[0] });
    }

    /// Adds `record` at the next offset, whatever its own.
    pub(super) fn push_record(&mut self, record: &Record<'_>) {
        self.write(self.count, record);
    }

    /// Adds a record of the batch given to [`Self::like`], at the offset it had there.
    pub fn keep(&mut self, record: &Record<'_>) {
        self.write(record.offset.wrapping_sub(self.base_offset) as i32, record);
    }

    fn write(&mut self, offset_delta: i32, record: &Record<'_>) {
        let base_timestamp = *self.base_timestamp.get_or_insert(record.timestamp);
        let timestamp_delta = record.timestamp.wrapping_sub(base_timestamp);
        if self.count == 0 || record.timestamp > self.max_timestamp {
            self.max_timestamp = record.timestamp;
        }
        self.last_offset_delta = self.last_offset_delta.max(offset_delta);
        self.count += 1;

        let fields = [record.key, record.value].map(|field| match field {
            Some(bytes) => (bytes.len() as i64, bytes),
            None => (-1, &[][..]),
        });
        let len = 1
            + varint::len(timestamp_delta)
            + varint::len(offset_delta.into())
            + fields.iter().map(|(len, bytes)| varint::len(*len) + bytes.len()).sum::<usize>()
            + record.headers.len();
        let output = &mut self.bytes;
        output.reserve(len + 5);
        varint::put(output, len as i64);
        output.push(0); // Records have an attributes byte, but no attributes.
        varint::put(output, timestamp_delta);
        varint::put(output, offset_delta.into());
        for (len, bytes) in fields {
            varint::put(output, len);
            output.extend_from_slice(bytes);
        }
        output.extend_from_slice(record.headers);
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The size of the batch so far, before compression.
    pub fn uncompressed_len(&self) -> usize {
        self.bytes.len()
    }

    /// A batch left empty keeps its original's max timestamp, which dates its producer's last write.
    pub fn finish(self) -> Bytes {
        let compression = if self.count == 0 { Compression::None } else { self.compression };
        let mut batch = compression::compress(compression, self.level, self.bytes, HEADER_LEN);
        let base_timestamp = self.base_timestamp.unwrap_or(NO_TIMESTAMP);
        set(&mut batch, at::ATTRIBUTES, (self.flags | compression as u16).to_be_bytes());
        set(&mut batch, at::LAST_OFFSET_DELTA, self.last_offset_delta.to_be_bytes());
        set(&mut batch, at::BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        set(&mut batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        set(&mut batch, at::RECORD_COUNT, self.count.to_be_bytes());
        header::seal(&mut batch);
        batch.into()
    }
}
