//! One of `log.dirs`: the journal and the catalog that its logs share, and the tasks that serve them.

mod catalog;
mod checkpoint;
mod commit;
mod frames;
mod group;
mod journal;
mod settle;
mod space;
mod write_behind;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use catalog::{Catalog, Record, Session};
pub use group::Slot;
pub use journal::{JournalEntry, JournalFiles};
use parking_lot::{Mutex, MutexGuard};
pub use settle::{DELETE_SUFFIX, FUTURE_SUFFIX, id_in};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::fault::{At, Fault, Result};
use super::open_files::FileCache;
use super::partition_log::{Log, State};
use super::tail::Memory;
use crate::config::LiveConfig;
use crate::host::{Host, open_file_limit};

/// How long to wait for space or descriptors before trying again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Volume {
    pub host: Host,
    pub config: LiveConfig,
    pub path: PathBuf,
    /// `log.sync.enable`.
    pub syncs: bool,
    pub memory: Memory,
    pub open_files: FileCache,
    pub catalog: Mutex<Catalog>,
    /// By their ids in the catalog.
    pub logs: Mutex<BTreeMap<u64, Arc<Log>>>,
    journal: JournalFiles,
    /// Held from the moment a summary is taken until the catalog has it.
    upkeep: Arc<tokio::sync::Mutex<()>>,
    /// How many volumes share the memory budget.
    share: usize,
    lists: [Mutex<Vec<Arc<Log>>>; List::COUNT],
    groups: group::Groups,
    commit: commit::Committers,
    checkpoints: checkpoint::Schedule,
    unsettled: Mutex<settle::Unsettled>,
    space: space::Space,
    flush_wanted: Notify,
    tidy_wanted: Notify,
    room_made: Notify,
    failure: OnceLock<String>,
    failed: Notify,
}

/// Logs that wait for one of the volume's tasks, so that none of them looks at idle logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    /// Since the last checkpoint.
    Changed,
    /// With a tail.
    Resident,
    /// With enough in the tail for a large write.
    Ripe,
    Unsynced,
}

impl List {
    pub const COUNT: usize = 4;
}

impl Volume {
    pub fn new(
        host: Host,
        config: LiveConfig,
        path: PathBuf,
        catalog: Catalog,
    ) -> Result<Arc<Self>> {
        let settings = config.get();
        let share = settings.log_dirs.len().max(1);
        let space = space::Space::new(host.disk().space(&path).at(&path)?.total_bytes);
        Ok(Arc::new(Self {
            syncs: settings.log_sync_enable,
            memory: Memory::default(),
            open_files: FileCache::new((open_file_limit() / 4).min(4096) as usize / share),
            catalog: Mutex::new(catalog),
            logs: Mutex::default(),
            journal: JournalFiles::new(path.clone()),
            upkeep: Arc::default(),
            lists: Default::default(),
            groups: group::Groups::default(),
            commit: commit::Committers::default(),
            checkpoints: checkpoint::Schedule::default(),
            unsettled: Mutex::default(),
            flush_wanted: Notify::new(),
            tidy_wanted: Notify::new(),
            room_made: Notify::new(),
            failure: OnceLock::new(),
            failed: Notify::new(),
            host,
            config,
            path,
            share,
            space,
        }))
    }

    pub fn spawn_tasks(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().write_groups());
        tasks.spawn(self.clone().sync_groups());
        tasks.spawn(self.clone().sync_unawaited());
        tasks.spawn(self.clone().write_behind());
        tasks.spawn(self.clone().take_checkpoints());
        tasks.spawn(self.clone().tidy());
        tasks.spawn(self.clone().announce_failure());
    }

    /// Runs `work` off the reactor. A fault that will not pass takes the volume offline.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let volume = self.clone();
        let run = move || {
            volume.check_online()?;
            work(&volume).inspect_err(|fault| volume.report(fault))
        };
        self.host.blocking(run).await
    }

    /// Like [`Self::run`], for work that takes summaries to the catalog.
    pub async fn run_upkeep<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.upkeep.clone().lock_owned().await;
        self.run(move |volume| {
            let _turn = turn;
            work(volume)
        })
        .await
    }

    /// Waits after a fault until it is worth trying again. On a failed volume it never is.
    async fn await_retry(&self) {
        loop {
            if self.failure().is_some() {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            if !self.space.is_full() {
                return;
            }
        }
    }

    pub fn all_logs(&self) -> Vec<Arc<Log>> {
        self.logs.lock().values().cloned().collect()
    }

    pub fn list(&self, list: List) -> MutexGuard<'_, Vec<Arc<Log>>> {
        self.lists[list as usize].lock()
    }

    /// Wakes the task that serves `list`, which a log has just joined.
    pub fn wake(&self, list: List, is_first: bool) {
        match list {
            List::Ripe => self.flush_wanted.notify_one(),
            List::Resident if is_first => self.flush_wanted.notify_one(),
            List::Changed if is_first => self.checkpoints.wake(),
            List::Unsynced if is_first => self.commit.wake_syncer(),
            _ => {}
        }
    }

    /// Empties a list. `visit` sees each log that is still here, and may list it again.
    fn drain(self: &Arc<Self>, list: List, mut visit: impl FnMut(&Arc<Log>, &mut State)) {
        let logs = std::mem::take(&mut *self.list(list));
        for log in &logs {
            let mut state = log.state.lock();
            if Arc::ptr_eq(&state.volume, self) {
                state.listed[list as usize] = false;
                visit(log, &mut state);
            }
        }
    }

    fn take(self: &Arc<Self>, list: List) -> Vec<Arc<Log>> {
        let mut logs = Vec::new();
        self.drain(list, |log, _| logs.push(log.clone()));
        logs
    }

    pub fn sync_dir(&self) -> Result<()> {
        self.host.disk().sync_dir(&self.path).syncing(&self.path)
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub fn check_online(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |reason| Err(Fault::Offline(reason.to_owned())))
    }

    /// Decides what a fault in writing means for the volume.
    pub fn report(&self, fault: &Fault) {
        match fault {
            Fault::Deleted | Fault::Offline(_) => {}
            Fault::Damaged { .. } => self.report_read_fault(fault),
            _ if fault.is_disk_full() => self.note_full(),
            _ if fault.is_passing() => tracing::warn!("{fault}; raise `ulimit -n`"),
            _ => {
                let reason = format!(
                    "The data directory {:?} is offline until a restart: {fault}",
                    self.path
                );
                if self.failure.set(reason.clone()).is_ok() {
                    tracing::error!("{reason}");
                    self.failed.notify_one();
                    self.room_made.notify_waiters();
                }
            }
        }
    }

    pub fn report_read_fault(&self, fault: &Fault) {
        tracing::error!("Cannot read a log: {fault}. `klamm check` finds and repairs damage");
    }

    /// Call before letting go of whatever keeps a second sync from succeeding in this one's place.
    pub fn fail_on_sync_fault<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(fault @ Fault::Sync { .. }) = &result {
            self.report(fault);
        }
        result
    }

    async fn announce_failure(self: Arc<Self>) {
        self.failed.notified().await;
        let logs = self.all_logs();
        for log in logs {
            let observer = log.state.lock().observer();
            observer.inspect(|observer| observer.failed());
        }
    }

    /// Logs and their volume point at each other, and would otherwise never be freed.
    pub fn release(&self) {
        self.end();
        let _logs = std::mem::take(&mut *self.logs.lock());
        let _lists = self.lists.each_ref().map(|list| std::mem::take(&mut *list.lock()));
        let _unsettled = std::mem::take(&mut *self.unsettled.lock());
        self.groups.clear();
        self.commit.clear();
        self.open_files.close_unused_since(u64::MAX);
    }
}
