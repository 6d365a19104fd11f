//! All of a node's logs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::data_dirs::DataDirs;
use super::partition_log::Log;
use super::recovery::recover;
use super::relocate::Move;
use super::summary::{Name, Summary};
use super::volume::Volume;
use crate::config::{Config, LiveConfig, TopicConfig};
use crate::error::{ApiError, ErrorCode};
use crate::host::{Host, Space};

/// The longest file name that common file systems take.
const MAX_NAME_LEN: usize = 255;

type Key = (Arc<str>, i32);

pub struct LogStore {
    host: Host,
    volumes: Vec<Arc<Volume>>,
    logs: Mutex<BTreeMap<Key, Arc<Log>>>,
    moves: Mutex<BTreeMap<Key, Arc<Move>>>,
    /// Logs move one at a time, so that no two wait for each other's volume.
    moving: Arc<tokio::sync::Mutex<()>>,
    /// The latest of any log.
    placement: AtomicU64,
    tasks: Mutex<JoinSet<()>>,
}

pub struct DirDescription {
    pub path: PathBuf,
    pub error: Option<ApiError>,
    pub space: Option<Space>,
    pub logs: Vec<LogDescription>,
}

pub struct LogDescription {
    pub log: Arc<Log>,
    pub size: u64,
    pub offset_lag: i64,
    /// The copy that a move is making.
    pub is_future: bool,
}

impl LogStore {
    /// Recovers every log, and starts the background tasks.
    pub async fn open(
        host: Host,
        config: LiveConfig,
        dirs: &DataDirs,
    ) -> anyhow::Result<Arc<Self>> {
        let settings = config.get();
        let defaults = Arc::new(settings.topic(&BTreeMap::new()));
        let (logs, moves, moving, placement, tasks) = Default::default();
        let mut store =
            Self { host: host.clone(), volumes: Vec::new(), logs, moves, moving, placement, tasks };
        let mut clean = true;
        for path in &settings.log_dirs {
            let (inner, config, defaults, dir) =
                (host.clone(), config.clone(), defaults.clone(), path.clone());
            let recovered = host.blocking(move || recover(&inner, &config, &defaults, dir)).await;
            let recovered = recovered.with_context(|| {
                format!("cannot recover the data directory {path:?}; `klamm check` finds and repairs damage")
            })?;
            clean &= recovered.clean;
            store.take_in(recovered.volume);
        }
        dirs.note_clean_shutdown(clean);

        let tasks = store.tasks.get_mut();
        for volume in &store.volumes {
            volume.spawn_tasks(tasks);
            let retain = async |volume: Arc<Volume>| drop(volume.enforce_retention().await);
            tasks.spawn(every(volume.clone(), |c| c.log_retention_check_interval_ms, retain));
            let expire = async |volume: Arc<Volume>| volume.expire_producers();
            tasks.spawn(every(
                volume.clone(),
                |c| c.producer_id_expiration_check_interval_ms.into(),
                expire,
            ));
        }
        if settings.log_cleaner_enable {
            tasks.spawn(super::cleaner::run(store.volumes.clone()));
        }
        Ok(Arc::new(store))
    }

    fn take_in(&mut self, volume: Arc<Volume>) {
        let placement = |log: &Log| log.state.lock().summary.placement;
        let logs = self.logs.get_mut();
        for log in volume.all_logs() {
            self.placement.fetch_max(placement(&log), Relaxed);
            // A crash came between a move, or a deletion and a creation, and the old one's removal.
            if logs.get(&key(&log)).is_some_and(|twin| placement(twin) > placement(&log)) {
                Volume::delete(&log);
            } else if let Some(twin) = logs.insert(key(&log), log) {
                Volume::delete(&twin);
            }
        }
        self.volumes.push(volume);
    }

    fn next_placement(&self) -> u64 {
        self.placement.fetch_add(1, Relaxed) + 1
    }

    /// The log of a partition, new if there is none. One of an earlier topic of that name is deleted.
    pub fn log(
        &self,
        topic: &str,
        topic_id: Uuid,
        partition: i32,
        config: Arc<TopicConfig>,
    ) -> Arc<Log> {
        let mut logs = self.logs.lock();
        let mut topic: Arc<str> = topic.into();
        let mut siblings = logs.range((topic.clone(), i32::MIN)..=(topic.clone(), i32::MAX));
        topic = siblings.next().map_or(topic, |(key, _)| key.0.clone());
        let known = logs.get(&(topic.clone(), partition)).cloned();
        if let Some(log) = known.as_ref().filter(|log| log.topic_id() == topic_id) {
            log.set_config(config);
            return log.clone();
        }
        known.iter().for_each(Volume::delete);
        let volume = self.emptiest_volume();
        let name = Name { topic, topic_id, partition };
        let mut summary = Summary::empty(self.host.random(), 0);
        summary.placement = self.next_placement();
        if name.to_string().len() > MAX_NAME_LEN {
            summary.damage =
                Some("The topic's name is too long for this partition's directory.".into());
        }
        let id = self.host.random();
        let log = Log::new(id, name, summary, volume.clone(), config.clone());
        log.set_config(config);
        volume.add(id, &log);
        logs.insert(key(&log), log.clone());
        log
    }

    /// Of those that take writes, the one with the fewest logs.
    fn emptiest_volume(&self) -> &Arc<Volume> {
        let rank = |volume: &&Arc<Volume>| {
            (volume.failure().is_some(), volume.admit(|| false).is_err(), volume.logs.lock().len())
        };
        self.volumes.iter().min_by_key(rank).expect("log.dirs is not empty")
    }

    /// The log takes no more reads or writes, and its files go in the background.
    pub fn delete(&self, log: &Log) {
        let mut logs = self.logs.lock();
        if logs.get(&key(log)).is_some_and(|known| std::ptr::eq(&**known, log)) {
            logs.remove(&key(log)).iter().for_each(Volume::delete);
        }
    }

    pub fn logs(&self) -> Vec<Arc<Log>> {
        self.logs.lock().values().cloned().collect()
    }

    /// Waits while the disks are too far behind the appends.
    pub async fn room(&self) {
        for volume in &self.volumes {
            volume.room().await;
        }
    }

    /// The cluster has heard of every [`Log::lost_from`], so the next start need not repeat them.
    pub fn losses_reported(&self) {
        self.volumes.iter().for_each(|volume| volume.set_unreported_loss(false));
    }

    /// Begins to move a log to `dir`, in place of any move that it is in.
    pub fn move_log(self: &Arc<Self>, log: &Arc<Log>, dir: &Path) -> Result<(), ApiError> {
        let is_dir = |volume: &&Arc<Volume>| {
            volume.path == dir || std::path::absolute(&volume.path).is_ok_and(|path| path == dir)
        };
        let target = self.volumes.iter().find(is_dir).ok_or_else(|| {
            ApiError::new(ErrorCode::LogDirNotFound, format!("{dir:?} is not in log.dirs."))
        })?;
        target.check_online()?;
        log.state.lock().check_online()?;
        let mut moves = self.moves.lock();
        if let Some(earlier) = moves.get(&key(log)) {
            if Arc::ptr_eq(&earlier.target, target) && Arc::ptr_eq(&earlier.log, log) {
                return Ok(());
            }
            earlier.cancelled.store(true, Relaxed);
        }
        let new = Move::new(log.clone(), target.clone(), self.next_placement());
        moves.insert(key(log), new.clone());
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(Self::carry_out(Arc::downgrade(self), self.moving.clone(), new));
        Ok(())
    }

    async fn carry_out(store: Weak<Self>, moving: Arc<tokio::sync::Mutex<()>>, this: Arc<Move>) {
        let _turn = moving.lock().await;
        if !Arc::ptr_eq(&this.log.volume(), &this.target) {
            this.run().await;
        }
        if let Some(store) = store.upgrade() {
            store.moves.lock().retain(|_, other| !Arc::ptr_eq(other, &this));
        }
    }

    pub fn has_online_dir(&self) -> bool {
        self.volumes.iter().any(|volume| volume.check_online().is_ok())
    }

    /// Blocks.
    pub fn describe(&self) -> Vec<DirDescription> {
        let moves: Vec<_> = self.moves.lock().values().cloned().collect();
        let describe = |volume: &Arc<Volume>| {
            let mut current = volume.all_logs();
            current.sort_by_key(|log| key(log));
            let current = current.into_iter().map(|log| LogDescription {
                size: log.size(),
                offset_lag: 0,
                is_future: false,
                log,
            });
            let arriving = |m: &&Arc<Move>| {
                Arc::ptr_eq(&m.target, volume) && !Arc::ptr_eq(&m.log.volume(), volume)
            };
            let future = moves.iter().filter(arriving).map(|m| LogDescription {
                log: m.log.clone(),
                size: m.copied_bytes.load(Relaxed),
                offset_lag: m.log.offsets().end - m.copied_to.load(Relaxed),
                is_future: true,
            });
            DirDescription {
                path: std::path::absolute(&volume.path).unwrap_or_else(|_| volume.path.clone()),
                error: volume.check_online().err().map(ApiError::from),
                space: self.host.disk().space(&volume.path).ok(),
                logs: current.chain(future).collect(),
            }
        };
        self.volumes.iter().map(describe).collect()
    }

    /// Refuses further appends, and leaves everything synced in the segments.
    pub async fn shutdown(&self) -> anyhow::Result<()> {
        self.tasks.lock().abort_all();
        let mut outcome = Ok(());
        for volume in &self.volumes {
            let stopped = volume.checkpoint(true).await;
            outcome =
                outcome.and(stopped.with_context(|| {
                    format!("the next start will have to recover {:?}", volume.path)
                }));
            let volume = volume.clone();
            self.host.blocking(move || volume.empty_trash()).await;
        }
        outcome
    }
}

impl Drop for LogStore {
    fn drop(&mut self) {
        self.volumes.iter().for_each(|volume| volume.release());
    }
}

fn key(log: &Log) -> Key {
    (log.name.topic.clone(), log.name.partition)
}

async fn every<F: Future<Output = ()>>(
    volume: Arc<Volume>,
    interval_ms: fn(&Config) -> i64,
    work: impl Fn(Arc<Volume>) -> F,
) {
    loop {
        let interval_ms = interval_ms(&volume.config.get());
        tokio::time::sleep(Duration::from_millis(interval_ms.max(1) as u64)).await;
        work(volume.clone()).await;
    }
}
