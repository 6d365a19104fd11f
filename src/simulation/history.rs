//! What the clients were told, which the cluster is later held to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: &'static str,
    pub partition: i32,
}

pub const PLAIN: [Place; 2] = [Place::new("plain", 0), Place::new("plain", 1)];
/// Every transaction writes to both.
pub const TRANSACTIONAL: [Place; 2] =
    [Place::new("transactional", 0), Place::new("transactional", 1)];
pub const COMPACTED: Place = Place::new("compacted", 0);

impl Place {
    const fn new(topic: &'static str, partition: i32) -> Self {
        Self { topic, partition }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.partition)
    }
}

/// A record. Outside the compacted topic its key names its writer, whose numbers only grow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: i64,
    pub key: String,
    /// `None` is a tombstone.
    pub number: Option<u64>,
}

impl Entry {
    pub fn of(record: &Record<'_>) -> Self {
        let key = String::from_utf8_lossy(record.key.unwrap_or_default()).into_owned();
        let number = record.value.and_then(<[u8]>::first_chunk).map(|&n| u64::from_be_bytes(n));
        Self { offset: record.offset, key, number }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    /// It was aborted, or nobody ever asked to commit it.
    Aborted,
    /// Its producer asked to commit, and was fenced before it heard.
    Unknown,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    /// Records acknowledged with `acks=all`, outside transactions.
    pub acknowledged: BTreeMap<Place, Vec<Entry>>,
    /// What consumers read while the faults went on.
    pub consumed: BTreeMap<Place, Vec<Entry>>,
    /// The number in each group's latest acknowledged commit.
    pub commits: BTreeMap<String, u64>,
    /// By transactional id, the outcome of the transaction with each number.
    pub transactions: BTreeMap<String, Vec<Outcome>>,
    /// When each of those was learned. Two runs of a seed must agree even on this.
    pub times: Vec<Duration>,
}
