//! Brings the catalog and the directories in line with the logs that were created and deleted.
//!
//! A deleted log's directory is first renamed after its id, which tells recovery that it is gone.
//! Only then does the catalog drop it, and take in a new log of the same name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::timeout;

use super::{Catalog, RETRY_PAUSE, Record, Volume};
use crate::log::fault::{At, Fault, Result, allow};
use crate::log::partition_log::{Log, Status};
use crate::log::summary::Summary;
use crate::log::tail::Tail;

pub const DELETE_SUFFIX: &str = "-delete";
pub const FUTURE_SUFFIX: &str = "-future";

#[derive(Default)]
pub struct Unsettled {
    created: Vec<Arc<Log>>,
    /// Each with its id here, and whether its directory has been renamed.
    deleted: Vec<(u64, Arc<Log>, bool)>,
    /// What to remove, and whether it is a directory.
    trash: Vec<(PathBuf, bool)>,
}

/// The id in a name that [`Volume::path_for`] made.
pub fn id_in(name: &str, suffix: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(suffix).filter(|id| id.len() == 16)?, 16).ok()
}

impl Volume {
    pub fn path_for(&self, id: u64, suffix: &str) -> PathBuf {
        self.path.join(format!("{id:016x}{suffix}"))
    }

    pub fn add(&self, id: u64, log: &Arc<Log>) {
        self.logs.lock().insert(id, log.clone());
        self.unsettled.lock().created.push(log.clone());
        self.tidy_wanted.notify_one();
    }

    pub fn delete(log: &Arc<Log>) {
        let mut state = log.state.lock();
        if state.status != Status::Deleted {
            (state.status, state.tail) = (Status::Deleted, Tail::default());
            state.volume.dismiss(state.id, log, false);
            state.volume.room_made.notify_waiters();
        }
    }

    /// Has the catalog forget `id`, and the directory that it had here removed.
    pub fn dismiss(&self, id: u64, log: &Arc<Log>, renamed: bool) {
        self.logs.lock().remove(&id);
        self.unsettled.lock().deleted.push((id, log.clone(), renamed));
        self.tidy_wanted.notify_one();
    }

    /// Appends to the catalog, which the caller has locked.
    pub fn append_to(&self, catalog: &mut Catalog, records: &[Record]) -> Result<()> {
        self.check_online()?;
        let mut append = || self.fail_on_sync_fault(catalog.append(self.host.disk(), records));
        match append() {
            // This record may be what frees the disk, and the reserve is there for it.
            Err(fault) if fault.is_disk_full() => {
                self.note_full();
                append()
            }
            other => other,
        }
    }

    pub fn record(&self, records: &[Record]) -> Result<()> {
        self.append_to(&mut self.catalog.lock(), records)
    }

    pub fn settle(&self) -> Result<()> {
        let mut catalog = self.catalog.lock();
        let (mut created, mut deleted) = {
            let unsettled = &mut *self.unsettled.lock();
            (std::mem::take(&mut unsettled.created), std::mem::take(&mut unsettled.deleted))
        };
        let settled = self.settle_these(&mut catalog, &created, &mut deleted);
        if settled.is_err() {
            let mut unsettled = self.unsettled.lock();
            unsettled.created.append(&mut created);
            unsettled.deleted.append(&mut deleted);
        }
        self.fail_on_sync_fault(settled)
    }

    fn settle_these(
        &self,
        catalog: &mut Catalog,
        created: &[Arc<Log>],
        deleted: &mut [(u64, Arc<Log>, bool)],
    ) -> Result<()> {
        let mut records = Vec::new();
        for (id, log, renamed) in deleted.iter_mut() {
            if !*renamed && log.state.lock().registered {
                let _alone = log.layout.write();
                self.bury(*id, &log.dir(self))?;
            }
            *renamed = true;
            records.push(Record::Removed { id: *id });
        }
        if !deleted.is_empty() {
            self.sync_dir()?;
        }
        let mut new = Vec::new();
        for log in created {
            let state = log.state.lock();
            // One that was deleted just now must not be the second of its name in the catalog.
            if state.status != Status::Deleted {
                let mut empty = Summary::empty(state.summary.journal_id, 0);
                empty.placement = state.summary.placement;
                empty.damage.clone_from(&state.summary.damage);
                records.push(Record::log(state.id, &log.name, &empty));
                new.push(log);
            }
        }
        let mut appended = self.append_to(catalog, &records);
        if appended.as_ref().is_err_and(Fault::is_disk_full) {
            deleted.iter().try_for_each(|(id, ..)| self.empty_grave(*id))?;
            appended = self.append_to(catalog, &records);
        }
        appended?;
        new.into_iter().for_each(|log| log.state.lock().registered = true);
        deleted.iter().for_each(|(id, ..)| self.discard(self.path_for(*id, DELETE_SUFFIX), true));
        Ok(())
    }

    /// Renames the directory of the log with `id`, if it has one.
    pub fn bury(&self, id: u64, dir: &Path) -> Result<()> {
        self.open_files.forget(dir);
        let renamed = self.host.disk().rename(dir, &self.path_for(id, DELETE_SUFFIX));
        let absent = |fault: &Fault| fault.is_not_found() || fault.is_bad_name();
        allow(renamed.at(dir), absent).map(drop)
    }

    /// Frees a deleted log's space, but leaves the directory that says it was deleted.
    fn empty_grave(&self, id: u64) -> Result<()> {
        let (disk, dir) = (self.host.disk(), self.path_for(id, DELETE_SUFFIX));
        let entries = allow(disk.list(&dir).at(&dir), Fault::is_not_found)?;
        entries.iter().flatten().try_for_each(|e| disk.remove_file(&dir.join(&e.name)).at(&dir))
    }

    /// Has a file or directory removed. Readers keep what they have open, so there is no delay.
    pub fn discard(&self, path: PathBuf, is_dir: bool) {
        self.unsettled.lock().trash.push((path, is_dir));
        self.tidy_wanted.notify_one();
    }

    pub fn empty_trash(&self) {
        let trash = std::mem::take(&mut self.unsettled.lock().trash);
        for (path, is_dir) in trash {
            let disk = self.host.disk();
            let removed = if is_dir { disk.remove_dir(&path) } else { disk.remove_file(&path) };
            if let Err(fault) = allow(removed.at(&path), Fault::is_not_found) {
                tracing::warn!("Cannot remove {fault}");
            }
        }
    }

    /// Settles, removes trash, and watches a disk that has run low.
    pub(super) async fn tidy(self: Arc<Self>) {
        while self.failure().is_none() {
            let woken = self.tidy_wanted.notified();
            if self.space.is_roomy() {
                woken.await;
            } else {
                let _ = timeout(RETRY_PAUSE, woken).await;
            }
            let tidied = self.run(|volume| {
                let settled = volume.settle();
                volume.empty_trash();
                if !volume.space.is_roomy() {
                    volume.check_space();
                }
                settled
            });
            if tidied.await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                self.tidy_wanted.notify_one();
            }
        }
    }
}
