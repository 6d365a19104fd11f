//! Kafka's producer snapshot files, from which a truncation rebuilds the producer state.
//!
//! Kafka writes an entry for each producer's last batch. We write one for each remembered batch,
//! oldest first, which Kafka reads as the same state.

use bytes::{Buf, BufMut};

use super::producers::{Producers, Sent};
use crate::record::{crc32c, crc32c_append};

const VERSION: i16 = 1;
/// The version and the checksum, which covers the rest.
const PREFIX_LEN: usize = 6;
const ENTRY_LEN: usize = 46;

pub fn encode(producers: &Producers) -> Vec<u8> {
    let mut entries = Vec::new();
    for (id, producer) in producers.iter() {
        let none = [Sent { last_sequence: -1, offset_delta: 0, last_offset: -1, timestamp: -1 }];
        let batches = if producer.batches.is_empty() { &none[..] } else { &producer.batches };
        for (at, sent) in batches.iter().enumerate() {
            let is_last = at + 1 == batches.len();
            entries.put_i64(id);
            entries.put_i16(producer.epoch);
            entries.put_i32(sent.last_sequence);
            entries.put_i64(sent.last_offset);
            entries.put_i32(sent.offset_delta);
            entries.put_i64(if is_last { producer.last_timestamp } else { sent.timestamp });
            entries.put_i32(producer.coordinator_epoch);
            entries.put_i64(producer.txn_first_offset.unwrap_or(-1));
        }
    }
    let count = ((entries.len() / ENTRY_LEN) as u32).to_be_bytes();
    let crc = crc32c_append(crc32c(&count), &entries);
    [&VERSION.to_be_bytes()[..], &crc.to_be_bytes(), &count, &entries].concat()
}

pub fn decode(bytes: &[u8]) -> Option<Producers> {
    let (mut prefix, body) = bytes.split_at_checked(PREFIX_LEN)?;
    if prefix.get_i16() != VERSION || prefix.get_u32() != crc32c(body) {
        return None;
    }
    let mut producers = Producers::default();
    for mut entry in body.get(4..)?.chunks_exact(ENTRY_LEN) {
        let (id, epoch) = (entry.get_i64(), entry.get_i16());
        let sent = Sent {
            last_sequence: entry.get_i32(),
            last_offset: entry.get_i64(),
            offset_delta: entry.get_i32(),
            timestamp: entry.get_i64(),
        };
        let coordinator_epoch = entry.get_i32();
        let producer = producers.restore(id, Some(entry.get_i64()).filter(|first| *first >= 0));
        producer.epoch = epoch;
        producer.coordinator_epoch = coordinator_epoch;
        producer.last_timestamp = sent.timestamp;
        if sent.last_offset >= 0 {
            producer.remember(sent);
        }
    }
    Some(producers)
}
