//! The log store on a disk in memory, with a paused clock.

mod commit;
mod compaction;
mod disks;
mod model;
mod power_loss;
mod producers;
mod reading;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::{Builder, UnhandledPanic};
use uuid::Uuid;

use super::partition_log::Offsets;
use super::*;
use crate::config::{Config, LiveConfig};
use crate::error::{ApiError, ErrorCode};
use crate::host::{Disk, Host, MemoryDisk, Mode};
use crate::record::{self, BatchBuilder};

const NOW: i64 = Host::SEEDED_START_MS;
const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "1000");

/// A machine, which runs one broker process after another.
struct Machine {
    disk: MemoryDisk,
    settings: BTreeMap<String, String>,
    seed: u64,
}

struct Node {
    host: Host,
    config: LiveConfig,
    store: Arc<LogStore>,
    dirs: DataDirs,
}

/// An offset, a key and a value.
type Stored = (i64, String, Option<String>);

fn properties(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

impl Machine {
    fn new(seed: u64, settings: &[(&str, &str)]) -> Self {
        let settings = properties(&[&[("log.dirs", "/a")], settings].concat());
        Self { disk: MemoryDisk::new(seed), settings, seed: seed << 16 }
    }

    /// Starts a process, and kills it when `life` is over.
    fn try_run<T>(&mut self, life: impl AsyncFnOnce(&Node) -> T) -> anyhow::Result<T> {
        let outcome = self.with_host(async |host, config| {
            let dirs = DataDirs::open(host.clone(), &config.get())?;
            let store = LogStore::open(host.clone(), config.clone(), &dirs).await?;
            Ok(life(&Node { host, config, store, dirs }).await)
        });
        self.disk.kill();
        outcome
    }

    fn run<T>(&mut self, life: impl AsyncFnOnce(&Node) -> T) -> T {
        self.try_run(life).unwrap()
    }

    fn check(&mut self, dir: &str, repair: bool) -> check::Report {
        self.with_host(async |host, _| {
            check(&host, Path::new(dir), repair.then_some(Remedy::Repair)).unwrap()
        })
    }

    fn with_host<T>(&mut self, work: impl AsyncFnOnce(Host, LiveConfig) -> T) -> T {
        self.seed += 1;
        let mut runtime = Builder::new_current_thread();
        runtime.enable_time().start_paused(true).unhandled_panic(UnhandledPanic::ShutdownRuntime);
        runtime.build().unwrap().block_on(async {
            let host = Host::seeded(Arc::new(self.disk.clone()), self.seed);
            let work = work(host, LiveConfig::new(Config::new(self.settings.clone()).unwrap()));
            tokio::time::timeout(Duration::from_secs(100_000), work).await.expect("stuck")
        })
    }

    fn names(&self, dir: &str) -> Vec<String> {
        self.disk.list(Path::new(dir)).unwrap().into_iter().map(|entry| entry.name).collect()
    }

    fn flip_byte(&self, path: &str, position: u64) {
        let file = self.disk.open(Path::new(path), Mode::Existing).unwrap();
        let mut byte = [0];
        file.read_at(&mut byte, position).unwrap();
        file.write_at(&[!byte[0]], position).unwrap();
    }
}

impl Node {
    fn log(&self, settings: &[(&str, &str)]) -> Arc<Log> {
        self.partition("t", 0, settings)
    }

    fn partition(&self, topic: &str, partition: i32, settings: &[(&str, &str)]) -> Arc<Log> {
        let config = Arc::new(self.config.get().topic(&properties(settings)));
        self.store.log(topic, Uuid::from_u128(1), partition, config)
    }

    /// The first checkpoint of an empty directory runs in the background, and syncs all it finds.
    async fn settle(&self) {
        pause(100).await;
    }

    async fn stop(&self) {
        self.store.shutdown().await.unwrap();
    }
}

async fn pause(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

async fn until(condition: impl Fn() -> bool) {
    for _ in 0..100_000 {
        if condition() {
            return;
        }
        pause(1).await;
    }
    panic!("the condition never held");
}

/// Waits for the sync, and raises the high watermark as a lone replica would.
async fn commit(log: &Arc<Log>) {
    log.request_sync();
    until(|| log.offsets().synced == log.offsets().end).await;
    log.set_high_watermark(log.offsets().end);
    log.set_replicated_everywhere(log.offsets().end);
}

fn fill(mut builder: BatchBuilder, timestamp: i64, records: &[(&str, Option<&str>)]) -> Bytes {
    for (key, value) in records {
        builder.push(timestamp, Some(key.as_bytes()), value.map(str::as_bytes));
    }
    builder.finish()
}

fn plain(key: &str, value: &str) -> Bytes {
    fill(BatchBuilder::new(), NOW, &[(key, Some(value))])
}

fn sized(len: usize) -> Bytes {
    plain("k", &"x".repeat(len))
}

fn transactional(producer_id: i64, sequence: i32, key: &str, value: &str) -> Bytes {
    fill(
        BatchBuilder::new().producer(producer_id, 0, sequence).transactional(),
        NOW,
        &[(key, Some(value))],
    )
}

fn try_append(log: &Arc<Log>, batch: &Bytes) -> Result<Appended, ApiError> {
    try_append_for(log, batch, Wait::Written)
}

fn try_append_for(log: &Arc<Log>, batch: &Bytes, wait: Wait) -> Result<Appended, ApiError> {
    let is_marker = record::Header::parse(batch).unwrap().is_control();
    let origin = if is_marker { Origin::Coordinator } else { Origin::Client };
    log.append_as_leader(batch, log.latest_epoch().unwrap_or(0), origin, NOW, wait)
}

fn append(log: &Arc<Log>, batch: &Bytes) -> i64 {
    try_append(log, batch).unwrap().base_offset
}

fn end_transaction(log: &Arc<Log>, producer_id: i64, commit: bool) -> i64 {
    append(log, &record::end_txn_marker(producer_id, 0, commit, 0, NOW))
}

fn request(offset: i64, limit_offset: i64, max_bytes: usize) -> ReadRequest {
    ReadRequest { offset, limit_offset, max_bytes, at_least_one: true, with_aborted: true }
}

fn bytes_of(read: &Read) -> Vec<u8> {
    let chunks = read.chunks.iter().map(|chunk| chunk.clone().into_bytes().unwrap());
    chunks.collect::<Vec<_>>().concat()
}

/// Reads to the end, `max_bytes` at a time. Returns every batch, and the records that a
/// `read_committed` consumer would not skip as aborted.
fn consume(log: &Log, max_bytes: usize) -> (Vec<Bytes>, Vec<Stored>) {
    let Offsets { start, end, .. } = log.offsets();
    let (mut offset, mut batches, mut records) = (start, Vec::new(), Vec::new());
    while offset < end {
        let mut read = log.read(request(offset, end, max_bytes)).unwrap();
        let bytes = Bytes::from(bytes_of(&read));
        let before = batches.len();
        for batch in record::batches(&bytes).map(Result::unwrap) {
            batch.check_crc().unwrap();
            assert!(batch.last_offset() >= offset);
            offset = batch.next_offset();
            batches.push(bytes.slice_ref(batch.as_bytes()));
            let covers = |txn: &AbortedTxn| {
                txn.producer_id == batch.producer_id() && txn.first_offset < offset
            };
            if batch.is_control() {
                read.aborted.retain(|txn| !covers(txn));
            } else if !read.aborted.iter().any(covers) {
                records.extend(records_of(&batch).into_iter().filter(|record| record.0 >= start));
            }
        }
        assert!(batches.len() > before, "a read at {offset} gave nothing before the end, {end}");
        assert!(bytes.len() <= max_bytes || batches.len() == before + 1);
    }
    (batches, records)
}

fn records_of(batch: &record::Batch<'_>) -> Vec<Stored> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).unwrap().to_owned();
    let mut records = Vec::new();
    let visit = |record: record::Record<'_>| {
        records.push((record.offset, text(record.key.unwrap()), record.value.map(text)));
    };
    batch.for_each_record(visit).unwrap();
    records
}

fn offsets_in(log: &Log) -> Vec<i64> {
    consume(log, MIB).1.into_iter().map(|record| record.0).collect()
}
