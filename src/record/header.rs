//! The fixed 61 bytes that open every batch.

use super::{Compression, Error, NO_SEQUENCE, crc32c};

pub const HEADER_LEN: usize = 61;
/// The base offset and the length field, which the length does not count.
pub const LOG_OVERHEAD: usize = 12;

/// Where each field starts.
pub(super) mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    /// The checksum covers everything from here on.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes field.
pub(super) mod flag {
    pub const COMPRESSION: u16 = 0x07;
    pub const LOG_APPEND_TIME: u16 = 0x08;
    pub const TRANSACTIONAL: u16 = 0x10;
    pub const CONTROL: u16 = 0x20;
    pub const DELETE_HORIZON: u16 = 0x40;
}

pub(super) const MAGIC: u8 = 2;

/// A batch header with a supported magic, a known codec and a possible length.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    bytes: &'a [u8; HEADER_LEN],
    compression: Compression,
}

impl<'a> Header<'a> {
    /// Reads the header at the start of `bytes`. The records need not follow.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        // A message in an older format can be shorter than this header, so its magic goes first.
        if let Some(&magic) = bytes.get(at::MAGIC).filter(|&&magic| magic != MAGIC) {
            return Err(Error::Magic(magic as i8));
        }
        let bytes: &[u8; HEADER_LEN] = bytes.first_chunk().ok_or(Error::Truncated)?;
        let compression =
            Compression::from_id(bytes[at::ATTRIBUTES + 1] & flag::COMPRESSION as u8)?;
        let header = Self { bytes, compression };
        match i32::from_be_bytes(header.field(at::LENGTH)) {
            length if length < (HEADER_LEN - LOG_OVERHEAD) as i32 => Err(Error::Length(length)),
            _ => Ok(header),
        }
    }

    #[inline(always)]
    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&self.bytes[start..start + N]);
        field
    }

    pub(super) fn as_array(&self) -> &'a [u8; HEADER_LEN] {
        self.bytes
    }

    /// The size of the whole batch, header included.
    pub fn len(&self) -> usize {
        u32::from_be_bytes(self.field(at::LENGTH)) as usize + LOG_OVERHEAD
    }

    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// Compaction keeps this even when it removes the last record.
    pub fn last_offset(&self) -> i64 {
        self.base_offset().saturating_add(self.last_offset_delta().into())
    }

    /// The offset after this batch.
    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    pub fn partition_leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub(super) fn crc(&self) -> u32 {
        u32::from_be_bytes(self.field(at::CRC))
    }

    pub(super) fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }

    /// Whether the broker's clock, kept in `max_timestamp`, stands for every record's timestamp.
    pub fn is_log_append_time(&self) -> bool {
        self.attributes() & flag::LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & flag::TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes() & flag::CONTROL != 0
    }

    /// When compaction may drop this batch's tombstones or marker (KIP-534).
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes() & flag::DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    /// What the records' timestamps count from: the first of them, or the delete horizon.
    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    pub fn has_producer_id(&self) -> bool {
        self.producer_id() >= 0
    }

    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    pub fn last_sequence(&self) -> i32 {
        match self.base_sequence() {
            ..0 => NO_SEQUENCE,
            base => sequence_after(base, self.last_offset_delta()),
        }
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }
}

/// The sequence `steps` after `sequence`. Sequences wrap from `i32::MAX` to 0.
pub fn sequence_after(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}

/// Gives the batch at the start of `batch` its place in a log. The checksum covers neither field.
pub fn stamp(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    set(batch, at::BASE_OFFSET, base_offset.to_be_bytes());
    set(batch, at::LEADER_EPOCH, leader_epoch.to_be_bytes());
}

pub(super) fn set<const N: usize>(batch: &mut [u8], start: usize, value: [u8; N]) {
    batch[start..start + N].copy_from_slice(&value);
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc32c(&batch[at::ATTRIBUTES..])
}

/// Makes the length and checksum of a whole batch agree with its other bytes.
pub(super) fn seal(batch: &mut [u8]) {
    set(batch, at::LENGTH, ((batch.len() - LOG_OVERHEAD) as u32).to_be_bytes());
    set(batch, at::CRC, checksum(batch).to_be_bytes());
}
