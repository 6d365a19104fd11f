//! A random workload on three partitions, and what each of them must then hold.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::log::append::LARGE_BATCH_LEN;
use crate::record::Batch;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Kind {
    /// Has its start advanced.
    Plain,
    Transactional,
    Compacted,
}

pub struct Model {
    random: StdRng,
    partitions: [Partition; 3],
    /// Makes every batch differ.
    count: i64,
}

struct Partition {
    kind: Kind,
    topic_id: u128,
    batches: Vec<Bytes>,
    end: i64,
    /// A call that a fault cut short may or may not have moved the start.
    starts: std::ops::RangeInclusive<i64>,
    high_watermark: i64,
    epoch: i32,
    /// What was promised to survive a kill, and a power loss.
    written: i64,
    synced: i64,
}

fn parse(bytes: &Bytes) -> Batch<'_> {
    Batch::parse(bytes).unwrap()
}

/// Rebuilds those that a crash tore, so that later reads write nothing and meet no injected fault.
fn use_every_index(log: &Log) {
    let segments = log.state.lock().summary.segments.clone();
    let files = log.files_to_read().unwrap();
    for segment in segments {
        files.index(segment.base, |indexes| &mut indexes.offsets).unwrap();
        files.index(segment.base, |indexes| &mut indexes.times).unwrap();
        files.index(segment.base, |indexes| &mut indexes.aborts).unwrap();
    }
}

impl Model {
    pub fn new(seed: u64) -> Self {
        let partitions =
            [Kind::Plain, Kind::Transactional, Kind::Compacted].map(|kind| Partition::new(kind, 1));
        Self { random: StdRng::seed_from_u64(seed), partitions, count: 0 }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.random.next_u64() % limit.max(1)
    }

    pub fn lose_power(&mut self) {
        self.partitions.iter_mut().for_each(|partition| partition.written = partition.synced);
    }

    /// Checks what recovery kept, and carries on from there.
    pub fn recovered(&mut self, node: &Node) {
        for partition in &mut self.partitions {
            let log = partition.log(node);
            let (kind, Offsets { start, end, written, synced }) = (partition.kind, log.offsets());
            assert_eq!(log.failure(), None);
            assert!(
                partition.starts.contains(&start),
                "{kind:?} starts at {start}, not {:?}",
                partition.starts
            );
            let possible = partition.written..=partition.end;
            assert!(possible.contains(&end), "{kind:?} ends at {end}, not in {possible:?}");
            assert_eq!((written, synced), (end, end));
            partition.cut(end);
            (partition.starts, partition.written, partition.synced) = (start..=start, end, end);
            partition.epoch += 1;
            log.begin_epoch(partition.epoch);
            partition.verify(&log, 300);
            use_every_index(&log);
        }
    }

    /// Stops early once a fault has taken a log offline.
    pub async fn work(&mut self, node: &Node, disk: &MemoryDisk, steps: usize) {
        for _ in 0..steps {
            let at = self.below(3) as usize;
            let _ = self.step(node, disk, at).await;
            let logs = self.partitions.each_mut().map(|partition| {
                let log = partition.log(node);
                let offsets = log.offsets();
                if !partition.is_in_doubt(&log) {
                    (partition.written, partition.synced) = (offsets.written, offsets.synced);
                }
                log
            });
            if disk.has_crashed() || logs.iter().any(|log| log.failure().is_some()) {
                return;
            }
        }
    }

    async fn step(&mut self, node: &Node, disk: &MemoryDisk, at: usize) -> Result<(), ApiError> {
        let (choice, dice) = (self.below(100), self.random.next_u64() as i64 & i64::MAX);
        self.count += 1;
        let partition = &mut self.partitions[at];
        let log = partition.log(node);
        match choice {
            0..58 => {
                let batch = partition.next_batch(self.count, dice);
                let wait = if choice % 3 == 0 { Wait::Synced } else { Wait::Written };
                let base_offset = try_append_for(&log, &batch, wait)?.base_offset;
                assert_eq!(base_offset, partition.end);
                let mut stored = batch.to_vec();
                record::stamp(&mut stored, base_offset, log.latest_epoch().unwrap());
                partition.end = parse(&batch).next_offset() + base_offset;
                partition.batches.push(stored.into());
            }
            58..66 => log.request_sync(),
            66..76 => pause([1, 3, 10, 10, 1000, 11_000][dice as usize % 6]).await,
            76..83 => {
                partition.high_watermark = partition.high_watermark.max(log.offsets().written);
                log.set_high_watermark(partition.high_watermark);
                log.set_replicated_everywhere(partition.high_watermark);
            }
            83..88 => {
                let floor = partition.high_watermark.max(*partition.starts.end());
                let offset = floor + dice % (partition.end - floor + 1);
                let cut =
                    partition.batches.iter().map(parse).find(|batch| batch.last_offset() >= offset);
                let end =
                    cut.map_or(offset, |batch| batch.base_offset().max(*partition.starts.end()));
                partition.written = partition.written.min(end);
                partition.synced = partition.synced.min(end);
                log.truncate_to(offset).await?;
                assert_eq!(log.offsets().end, end);
                partition.cut(end);
                partition.epoch += 1;
                log.begin_epoch(partition.epoch);
            }
            88..94 if partition.kind == Kind::Plain => {
                let start = (dice % (partition.high_watermark + 1)).max(*partition.starts.end());
                partition.starts = *partition.starts.start()..=start;
                log.advance_start(start).await?;
                partition.starts = start..=start;
            }
            88..94 => drop(log.clean().await?),
            94 => *partition = Partition::new(partition.kind, partition.topic_id + 1),
            95..97 => {
                let dirs = &node.config.get().log_dirs;
                node.store.move_log(&log, &dirs[dice as usize % dirs.len()])?;
            }
            _ if disk.has_crashed() || log.failure().is_some() => {}
            _ => partition.verify(&log, dice as usize % 5000),
        }
        Ok(())
    }
}

impl Partition {
    fn new(kind: Kind, topic_id: u128) -> Self {
        let batches = Vec::new();
        Self {
            kind,
            topic_id,
            batches,
            end: 0,
            starts: 0..=0,
            high_watermark: 0,
            epoch: 0,
            written: 0,
            synced: 0,
        }
    }

    fn log(&self, node: &Node) -> Arc<Log> {
        let policy = if self.kind == Kind::Compacted { "compact" } else { "delete" };
        let settings = properties(&[
            ("internal.segment.bytes", "700"),
            ("index.interval.bytes", "100"),
            ("cleanup.policy", policy),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "0"),
        ]);
        let config = Arc::new(node.config.get().topic(&settings));
        node.store.log(&format!("{:?}", self.kind), Uuid::from_u128(self.topic_id), 0, config)
    }

    /// After a failed truncation the catalog may have the shorter log.
    fn is_in_doubt(&self, log: &Log) -> bool {
        log.failure().is_some() && log.offsets().written > self.written
    }

    fn cut(&mut self, end: i64) {
        self.batches.retain(|batch| parse(batch).next_offset() <= end);
        self.end = end;
        self.high_watermark = self.high_watermark.min(end);
    }

    fn last_of(&self, producer_id: i64, is_marker_too: bool) -> Option<&Bytes> {
        let matches = |batch: Batch<'_>| {
            batch.producer_id() == producer_id && (is_marker_too || !batch.is_control())
        };
        self.batches.iter().rfind(|batch| matches(parse(batch)))
    }

    fn next_batch(&self, count: i64, dice: i64) -> Bytes {
        let mut builder = BatchBuilder::new();
        let producer_id = dice / 7 % 3;
        if self.kind != Kind::Plain && producer_id > 0 {
            let is_open =
                self.last_of(producer_id, true).is_some_and(|batch| !parse(batch).is_control());
            if is_open && dice / 21 % 2 == 0 {
                return record::end_txn_marker(producer_id, 0, dice / 42 % 2 == 0, 0, NOW);
            }
            let sequence = self
                .last_of(producer_id, false)
                .map_or(0, |batch| parse(batch).last_sequence() + 1);
            builder = builder.producer(producer_id, 0, sequence).transactional();
        }
        for at in 0..=dice % 3 {
            let dice = dice >> (10 + 10 * at);
            let len = if dice % 41 == 0 { LARGE_BATCH_LEN } else { dice as usize % 90 };
            let value = format!("{count}{}", "x".repeat(len));
            let key = format!("{}", dice % 7);
            builder.push(
                NOW + count + dice % 9,
                Some(key.as_bytes()),
                (dice % 5 > 0).then_some(value.as_bytes()),
            );
        }
        builder.finish()
    }

    /// The records that are not aborted, and the first offset of any open transaction.
    fn expected(&self) -> (Vec<Stored>, Option<i64>) {
        let (mut records, mut open) = (Vec::new(), BTreeMap::<i64, Vec<Stored>>::new());
        for batch in self.batches.iter().map(parse) {
            if let Some(control_type) = batch.control_type() {
                let ended = open.remove(&batch.producer_id()).unwrap_or_default();
                records.extend(
                    ended.into_iter().filter(|_| control_type == record::ControlType::Commit),
                );
            } else if batch.is_transactional() {
                open.entry(batch.producer_id()).or_default().extend(records_of(&batch));
            } else {
                records.extend(records_of(&batch));
            }
        }
        let first_open = open.values().map(|records| records[0].0).min();
        records.extend(open.into_values().flatten());
        records.sort();
        (records, first_open)
    }

    fn verify(&self, log: &Arc<Log>, max_bytes: usize) {
        let (batches, records) = consume(log, max_bytes);
        let (mut expected, first_open) = self.expected();
        let start = log.offsets().start;
        expected.retain(|record| record.0 >= start);
        if self.kind == Kind::Compacted {
            assert!(
                records.iter().all(|record| expected.contains(record)),
                "an aborted record is back"
            );
            let latest = |records: &[Stored]| {
                let stable =
                    records.iter().filter(|record| first_open.is_none_or(|open| record.0 < open));
                let mut latest: BTreeMap<_, _> =
                    stable.map(|(_, k, v)| (k.clone(), v.clone())).collect();
                latest.retain(|_, value| value.is_some());
                latest
            };
            assert!(latest(&records) == latest(&expected), "compaction changed the latest values");
        } else {
            let readable = self
                .batches
                .iter()
                .filter(|batch| start < self.end && parse(batch).last_offset() >= start);
            assert!(batches.iter().eq(readable), "{:?} has other batches", self.kind);
            assert!(records == expected, "{:?} has other aborted transactions", self.kind);
            self.verify_search(log, &batches, start);
        }
        let open =
            log.producers().into_iter().filter_map(|producer| producer.current_txn_start_offset);
        assert_eq!(open.min(), first_open);
        for batch in (1..3).filter_map(|producer_id| self.last_of(producer_id, false)) {
            let retry = match try_append(log, batch) {
                Err(error) if error.code == ErrorCode::KafkaStorageError => continue,
                retry => retry.unwrap(),
            };
            assert_eq!(
                (retry.duplicate, retry.base_offset),
                (true, parse(batch).base_offset()),
                "{:?}",
                self.kind
            );
        }
    }

    fn verify_search(&self, log: &Log, batches: &[Bytes], start: i64) {
        let mut times = Vec::new();
        for batch in batches.iter().map(parse).filter(|batch| !batch.is_control()) {
            assert_eq!(log.epoch_at(batch.last_offset()), Some(batch.partition_leader_epoch()));
            batch.for_each_record(|record| times.push((record.offset, record.timestamp))).unwrap();
        }
        times.retain(|time| time.0 >= start);
        let found =
            |found: Option<TimestampOffset>| found.map(|found| (found.offset, found.timestamp));
        let wanted = times.get(times.len() / 2).map_or(0, |time| time.1);
        let first = times.iter().copied().find(|time| time.1 >= wanted);
        assert_eq!(found(log.offset_for_timestamp(wanted, self.end).unwrap()), first);
        let largest = times.iter().copied().rev().max_by_key(|time| time.1);
        assert_eq!(found(log.offset_of_max_timestamp(self.end).unwrap()), largest);
    }
}
