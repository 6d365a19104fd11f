//! One group's offsets: those committed, and those staged by open transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq)]
pub struct Offset {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub committed_at_ms: i64,
    /// Set only by old clients that ask for a retention of their own.
    pub expires_at_ms: Option<i64>,
    /// Tells the topic from a later one of the same name. Old records have none.
    pub topic_id: Option<Uuid>,
}

#[derive(Default)]
pub struct Offsets {
    committed: Table,
    /// By producer id.
    staged: BTreeMap<i64, Table>,
    /// Counts the records applied. The later record of a partition wins, whenever its transaction
    /// ends, because that is the one that compaction keeps.
    sequence: u64,
}

/// Offsets with the sequence numbers of their records.
#[derive(Default)]
struct Table(BTreeMap<Arc<str>, BTreeMap<i32, (Offset, u64)>>);

impl Offsets {
    pub fn apply(
        &mut self,
        topic: &Arc<str>,
        partition: i32,
        offset: Option<Offset>,
        transaction: Option<i64>,
    ) {
        let Some(offset) = offset else {
            self.committed.remove(topic, partition);
            self.staged.retain(|_, table| {
                table.remove(topic, partition);
                !table.0.is_empty()
            });
            return;
        };
        let table = match transaction {
            Some(producer_id) => self.staged.entry(producer_id).or_default(),
            None => &mut self.committed,
        };
        self.sequence += 1;
        table.0.entry(topic.clone()).or_default().insert(partition, (offset, self.sequence));
    }

    pub fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        let Some(staged) = self.staged.remove(&producer_id).filter(|_| commit) else { return };
        for (topic, partitions) in staged.0 {
            let committed = self.committed.0.entry(topic).or_default();
            for (partition, new) in partitions {
                if committed.get(&partition).is_none_or(|old| old.1 < new.1) {
                    committed.insert(partition, new);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.committed.0.is_empty() && self.staged.is_empty()
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Offset> {
        self.committed.get(topic, partition)
    }

    pub fn is_staged(&self, topic: &str, partition: i32) -> bool {
        self.staged.values().any(|table| table.get(topic, partition).is_some())
    }

    /// In the order of topics and partitions.
    pub fn committed(&self) -> impl Iterator<Item = (&Arc<str>, i32, &Offset)> {
        self.committed.iter()
    }

    pub fn staged(&self) -> impl Iterator<Item = (&Arc<str>, i32, &Offset)> {
        self.staged.values().flat_map(Table::iter)
    }

    pub fn staged_mut(&mut self) -> impl Iterator<Item = (&Arc<str>, i32, &mut Offset)> {
        let topics = self.staged.values_mut().flat_map(|table| &mut table.0);
        topics.flat_map(|(topic, partitions)| {
            partitions.iter_mut().map(move |(index, (offset, _))| (topic, *index, offset))
        })
    }
}

impl Table {
    fn get(&self, topic: &str, partition: i32) -> Option<&Offset> {
        self.0.get(topic)?.get(&partition).map(|(offset, _)| offset)
    }

    fn remove(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.0.get_mut(topic) else { return };
        partitions.remove(&partition);
        if partitions.is_empty() {
            self.0.remove(topic);
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&Arc<str>, i32, &Offset)> {
        self.0.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(index, (offset, _))| (topic, *index, offset))
        })
    }
}
