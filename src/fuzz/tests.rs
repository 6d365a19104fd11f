//! A short seeded run of each target, and the inputs that once made one fail.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// Mostly small bytes, which pass for versions, counts and lengths.
fn inputs(count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = StdRng::seed_from_u64(1);
    (0..count).map(move |_| {
        let length = random.random_range(0..120);
        let piece = |_| match random.random_range(0..40) {
            0 => SEPARATOR.to_vec(),
            1..5 => vec![random.random()],
            5..12 => vec![random.random_range(1..4)],
            _ => vec![0],
        };
        (0..length).flat_map(piece).collect()
    })
}

#[test]
fn parsers_survive_arbitrary_bytes() {
    for input in inputs(300) {
        batches(&input);
        coordinator_records(&input);
        settings(&input);
    }
}

#[test]
fn a_node_survives_arbitrary_requests_and_damaged_files() {
    for input in inputs(20) {
        frames(&input);
        logins(&input);
        recovery(&input);
    }
}

#[test]
fn a_damaged_zstd_frame_does_not_grow_the_buffer_to_its_limit() {
    let input = "BAAAAAAAAAAAAAAAAAAAEAAAAAAAAAEA9QAAAAAA/QAAAAAAAAAA//8AAAAAAAAAAAAAAAAA//8AAAAA/AAQ\
         AAAAAAAAAAAAAAAAAAAAAAAAAAD/AAAAAAAAAP///////wAAAAAAAAAA/wAAAAAAAGUlJQ==";
    batches(&BASE64_STANDARD.decode(input).unwrap());
}
