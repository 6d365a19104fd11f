//! Record batches, written and read without the broker's own code, so that they check it.

use std::io::{Read, Write};

use bytes::{BufMut, Bytes};
pub use kafka_protocol::records::Record;
use kafka_protocol::records::{Compression, RecordBatchDecoder};

use super::now_ms;

/// A batch to send. Its fields are open, so that a test can make it wrong.
#[derive(Clone)]
pub struct Batch {
    pub leader_epoch: i32,
    /// The low three bits choose the codec: gzip 1, snappy 2, lz4 3, zstd 4.
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
    /// The encoded records, before compression.
    pub records: Vec<u8>,
}

impl Batch {
    pub fn new() -> Self {
        Self {
            leader_epoch: -1,
            attributes: 0,
            last_offset_delta: -1,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
            records: Vec::new(),
        }
    }

    /// Records with these values, no keys and the present time.
    pub fn of(values: &[impl AsRef<[u8]>]) -> Self {
        values
            .iter()
            .fold(Self::new(), |batch, value| batch.record(now_ms(), None, Some(value.as_ref())))
    }

    /// Records with keys and the present time. `None` is a tombstone.
    pub fn keyed(records: &[(&str, Option<&str>)]) -> Self {
        records.iter().fold(Self::new(), |batch, (key, value)| {
            batch.record(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes))
        })
    }

    pub fn record(mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        let mut record = vec![0];
        put_varint(&mut record, timestamp - self.base_timestamp);
        put_varint(&mut record, self.record_count.into());
        for field in [key, value] {
            put_varint(&mut record, field.map_or(-1, |bytes| bytes.len() as i64));
            record.put_slice(field.unwrap_or_default());
        }
        put_varint(&mut record, 0);
        put_varint(&mut self.records, record.len() as i64);
        self.records.extend(record);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.last_offset_delta += 1;
        self.record_count += 1;
        self
    }

    pub fn producer(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    pub fn transactional(self) -> Self {
        Self { attributes: self.attributes | 0x10, ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.record_count);
        checked.extend(compress(self.attributes & 7, &self.records));
        let mut batch = Vec::new();
        batch.put_i64(0);
        batch.put_i32(9 + checked.len() as i32);
        batch.put_i32(self.leader_epoch);
        batch.put_i8(2);
        batch.put_u32(crc32c::crc32c(&checked));
        batch.extend(checked);
        batch
    }
}

impl From<Batch> for Bytes {
    fn from(batch: Batch) -> Self {
        batch.encode().into()
    }
}

/// The records of a fetch's whole batches, and the offset to fetch next if there was a batch.
pub fn decode_records(fetched: &Bytes) -> (Vec<Record>, Option<i64>) {
    let (mut rest, mut records, mut next) = (fetched.clone(), Vec::new(), None);
    let int = |bytes: &[u8], at: usize| i32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
    while rest.len() >= 12 && rest.len() >= 12 + int(&rest, 8) as usize {
        let mut batch = rest.split_to(12 + int(&rest, 8) as usize);
        let base_offset = i64::from_be_bytes(batch[..8].try_into().unwrap());
        next = Some(base_offset + i64::from(int(&batch, 23)) + 1);
        let decoded =
            RecordBatchDecoder::decode_with_custom_compression(&mut batch, Some(decompress));
        records.extend(decoded.expect("a valid batch").records);
    }
    (records, next)
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn compress(codec: i16, records: &[u8]) -> Vec<u8> {
    match codec {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(records).unwrap();
            gzip.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(records).unwrap(),
        3 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(records).unwrap();
            lz4.finish().unwrap()
        }
        4 => zstd::encode_all(records, 1).unwrap(),
        _ => records.to_vec(),
    }
}

fn decompress(stored: &mut Bytes, codec: Compression) -> anyhow::Result<Bytes> {
    let (stored, mut records) = (&stored[..], Vec::new());
    match codec {
        Compression::None => records.extend(stored),
        Compression::Gzip => _ = flate2::read::GzDecoder::new(stored).read_to_end(&mut records)?,
        Compression::Lz4 => {
            _ = lz4_flex::frame::FrameDecoder::new(stored).read_to_end(&mut records)?
        }
        Compression::Zstd => records = zstd::decode_all(stored)?,
        Compression::Snappy if stored.starts_with(b"\x82SNAPPY") => {
            let mut blocks = &stored[16..];
            while let Some((length, rest)) = blocks.split_first_chunk() {
                let (block, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
                records.extend(snap::raw::Decoder::new().decompress_vec(block)?);
                blocks = rest;
            }
        }
        Compression::Snappy => records = snap::raw::Decoder::new().decompress_vec(stored)?,
    }
    Ok(records.into())
}
