//! The five codecs, in the framings that Kafka's clients read and write.
//!
//! Each thread keeps its output buffer and codec contexts, which cost more to set up than a small
//! batch costs to decompress.

mod gzip;
mod lz4;
mod output;
mod snappy;
mod zstd;

use std::fmt;
use std::ops::Deref;

use self::output::{Fault, Output};
use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub(super) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Result<Self, Error> {
        Self::ALL.get(usize::from(id)).copied().ok_or(Error::UnknownCompression(id))
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["uncompressed", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

/// The uncompressed records of a batch.
pub enum Plain<'a> {
    InPlace(&'a [u8]),
    Decompressed(Output),
}

impl Deref for Plain<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::InPlace(bytes) => bytes,
            Self::Decompressed(output) => output.filled(),
        }
    }
}

/// Stops with an error once the output passes `limit` bytes.
#[inline]
pub fn decompress(codec: Compression, input: &[u8], limit: usize) -> Result<Plain<'_>, Error> {
    let decode = match codec {
        Compression::None => return Ok(Plain::InPlace(input)),
        Compression::Gzip => gzip::decompress,
        Compression::Snappy => snappy::decompress,
        Compression::Lz4 => lz4::decompress,
        Compression::Zstd => zstd::decompress,
    };
    let mut output = Output::new(limit);
    match decode(input, &mut output) {
        Ok(()) => Ok(Plain::Decompressed(output)),
        Err(Fault::Malformed) => Err(Error::Decompression(codec)),
        Err(Fault::TooLarge) => Err(Error::TooLarge(limit)),
    }
}

/// Returns `bytes` with everything from `start` on compressed.
pub fn compress(codec: Compression, level: Option<i32>, bytes: Vec<u8>, start: usize) -> Vec<u8> {
    let (head, plain) = bytes.split_at(start);
    let compressed = match codec {
        Compression::None => return bytes,
        Compression::Gzip => gzip::compress(plain, level, head.to_vec()),
        Compression::Snappy => snappy::compress(plain, head.to_vec()),
        Compression::Lz4 => lz4::compress(plain, head.to_vec()),
        Compression::Zstd => zstd::compress(plain, level, head.to_vec()),
    };
    compressed.expect("compressing into memory cannot fail")
}
