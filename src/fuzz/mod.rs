//! The bodies of the fuzz targets in `tests/fuzz`. Each takes any bytes and must not panic.
//!
//! Nodes run here on a memory disk, a network of pipes and a paused clock, so an input reaches
//! nothing outside the process. `frames` and `logins` send a run of inputs to one node, so their
//! findings may need the inputs before them to replay.

mod node;
mod parsers;
mod running;
#[cfg(test)]
mod tests;

pub use node::{frames, logins, recovery};
pub use parsers::{batches, coordinator_records, settings};

/// Parts an input. Lengths in its place would not survive the fuzzer's insertions.
const SEPARATOR: &[u8] = b"\xfe\xed\xfa\xce";

fn parts(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        let rest = Some(std::mem::take(&mut input)).filter(|rest| !rest.is_empty())?;
        let Some(end) = end else { return Some(rest) };
        input = &rest[end + SEPARATOR.len()..];
        Some(&rest[..end])
    })
}

/// Flips the bits of `valid` that are set in `mask`, which may also be longer. The fuzzer then
/// starts from well-formed bytes without a corpus.
fn overlay(valid: &mut Vec<u8>, at: usize, mask: &[u8]) {
    valid.resize(valid.len().max(at + mask.len()), 0);
    valid[at..].iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

fn paused_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().expect("a runtime")
}
