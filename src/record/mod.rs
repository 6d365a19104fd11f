//! Kafka's record batches (magic 2): borrowed views, validation, compression and building.
//!
//! Nothing here allocates per record, and no input makes it panic.

mod batch;
mod builder;
mod compression;
mod control;
mod crc;
mod header;
mod headers;
mod records;
#[cfg(test)]
mod tests;
mod validate;
pub mod varint;

pub use batch::{Batch, batches};
pub use builder::BatchBuilder;
pub use compression::Compression;
pub use control::{ControlType, Marker, end_txn_marker};
pub use crc::{crc32c, crc32c_append};
pub use header::{HEADER_LEN, Header, sequence_after, stamp};
pub use records::Record;
pub use validate::{InvalidBatch, MAX_RECORD_ERRORS, validate};

pub const NO_TIMESTAMP: i64 = -1;
pub const NO_PRODUCER_ID: i64 = -1;
pub const NO_PRODUCER_EPOCH: i16 = -1;
pub const NO_SEQUENCE: i32 = -1;

/// Why some bytes are not a readable batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the bytes end before the batch does")]
    Truncated,
    #[error("the batch declares a length of {0}, less than its own header")]
    Length(i32),
    #[error("the batch has magic {0}, and only 2 is supported")]
    Magic(i8),
    #[error("the batch's checksum is {stored:#010x} but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch names the unknown compression type {0}")]
    UnknownCompression(u8),
    #[error("the batch's records are not valid {0} data")]
    Decompression(Compression),
    #[error("the batch decompresses to more than {0} bytes")]
    TooLarge(usize),
    #[error("record {0} of the batch is malformed or missing")]
    Record(i32),
    #[error("bytes follow the {0} records that the batch declares")]
    Trailing(i32),
}
