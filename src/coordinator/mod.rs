//! The runtime that the group and transaction coordinators share.
//!
//! Each partition of an internal topic that this node leads has a [`Shard`]: a synchronous state
//! machine, loaded by replaying the partition. A request locks the shard, decides and appends on
//! its own task, so the shard runs ahead of what is committed. Nothing that depends on that state
//! leaves the node, errors and reads included, until the log has caught up with it.

mod codec;
mod commit;
mod runtime;
mod shard;
mod slot;
mod timers;

pub use codec::{Malformed, Reader, Writer};
pub use commit::Position;
pub use runtime::{MarkerSink, Runtime};
pub use shard::{Now, Record, Shard, Step, Wakeup};

/// The partition that owns `key`: Java's `String.hashCode`, made positive as Kafka does it.
pub fn partition_for(key: &str, partition_count: usize) -> i32 {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partition_count.max(1)) as i32
}

#[cfg(test)]
mod tests {
    use super::partition_for;

    #[test]
    fn keys_hash_as_in_java() {
        // "hello" hashes to 99162322, the next to i32::MIN, and the emoji, as two units, to 1772899.
        assert_eq!(partition_for("hello", 50), 22);
        assert_eq!(partition_for("polygenelubricants", 50), 0);
        assert_eq!(partition_for("\u{1F600}", 50), 49);
    }
}
