//! CRC-32C, the checksum of Kafka's batches and of all that Klamm stores.

use crc_fast::{CrcAlgorithm, Digest};

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of the bytes that gave `crc`, followed by `bytes`.
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[test]
fn a_checksum_can_be_continued_at_any_byte() {
    // The check value of RFC 3720's polynomial.
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    let bytes: Vec<u8> = (0..1500u32).map(|n| (n * n / 7) as u8).collect();
    for at in 0..=bytes.len() {
        assert_eq!(crc32c_append(crc32c(&bytes[..at]), &bytes[at..]), crc32c(&bytes), "at {at}");
    }
}
