//! Access to a log's directory. Every call here blocks.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};

use super::fault::{At, Fault, Result, allow};
use super::index::{Entry, Index};
use super::open_files::OpenFile;
use super::partition_log::{Log, Status};
use super::segment::{Indexes, Kind};
use super::volume::Volume;
use crate::host::{Disk, Mode};

pub const PARTITION_METADATA: &str = "partition.metadata";
pub const EPOCH_CHECKPOINT: &str = "leader-epoch-checkpoint";

/// The contents of [`PARTITION_METADATA`].
pub fn partition_metadata(topic_id: uuid::Uuid) -> String {
    format!("version: 0\ntopic_id: {}", super::encode_id(topic_id))
}

/// While this lives, nobody else cuts, replaces or removes the log's files.
pub struct Files<'a> {
    pub log: &'a Log,
    pub volume: Arc<Volume>,
    pub dir: PathBuf,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _exclusive: Option<RwLockWriteGuard<'a, ()>>,
}

impl Log {
    pub(super) fn files(&self) -> Result<Files<'_>> {
        self.register()?;
        self.files_to_read()
    }

    /// A log that the catalog does not have yet is all in memory, so a reader opens nothing.
    pub(super) fn files_to_read(&self) -> Result<Files<'_>> {
        Files::new(self, Some(self.layout.read()), None)
    }

    /// Keeps out readers and writers too.
    pub(super) fn files_alone(&self) -> Result<Files<'_>> {
        self.register()?;
        Files::new(self, None, Some(self.layout.write()))
    }

    /// Until the catalog has this log, its directory may still be a deleted namesake's.
    pub(super) fn register(&self) -> Result<()> {
        let state = self.state.lock();
        if state.registered || state.status == Status::Deleted {
            return Ok(());
        }
        let volume = state.volume.clone();
        drop(state);
        volume.settle()
    }
}

impl<'a> Files<'a> {
    fn new(
        log: &'a Log,
        _shared: Option<RwLockReadGuard<'a, ()>>,
        _exclusive: Option<RwLockWriteGuard<'a, ()>>,
    ) -> Result<Self> {
        log.state.lock().check_files()?;
        let volume = log.volume();
        Ok(Self { log, dir: log.dir(&volume), volume, _shared, _exclusive })
    }

    pub fn disk(&self) -> &dyn Disk {
        self.volume.host.disk()
    }

    pub fn path(&self, base: i64, kind: Kind) -> PathBuf {
        self.dir.join(kind.file_name(base))
    }

    pub fn open(&self, base: i64, kind: Kind) -> Result<OpenFile> {
        self.volume.open_files.open(self.disk(), self.path(base, kind), Mode::Existing)
    }

    pub fn create(&self, base: i64, kind: Kind) -> Result<OpenFile> {
        self.volume.open_files.open(self.disk(), self.path(base, kind), Mode::Create)
    }

    /// Writes a small file that recovery does not rely on, so without a sync.
    pub fn export(&self, name: &str, contents: &[u8]) -> Result<()> {
        // Not `Mode::Truncate`, after which ext4 starts writing to the device on close.
        let file = OpenFile::open(self.disk(), self.dir.join(name), Mode::Create)?;
        let old_size = file.size()?;
        file.write_at(contents, 0)?;
        if old_size > contents.len() as u64 { file.set_size(contents.len() as u64) } else { Ok(()) }
    }

    pub fn remove(&self, base: i64, kind: Kind) -> Result<()> {
        let path = self.path(base, kind);
        self.volume.open_files.forget(&path);
        allow(self.disk().remove_file(&path).at(&path), Fault::is_not_found).map(drop)
    }

    pub fn rename(&self, base: i64, from: Kind, to: Kind) -> Result<()> {
        let (from, to) = (self.path(base, from), self.path(base, to));
        self.volume.open_files.forget(&from);
        self.volume.open_files.forget(&to);
        self.disk().rename(&from, &to).at(&from)
    }

    /// The files that are named by an offset, in its order.
    pub fn list(&self) -> Result<Vec<(i64, Kind)>> {
        let entries = allow(self.disk().list(&self.dir).at(&self.dir), Fault::is_not_found)?;
        Ok(entries.iter().flatten().filter_map(|entry| Kind::parse(&entry.name)).collect())
    }

    pub fn sync_dir(&self) -> Result<()> {
        self.disk().sync_dir(&self.dir).syncing(&self.dir)
    }

    /// Writes the entries that wait in memory, if there are more than `above` bytes of them.
    pub fn write_index<E: Entry>(
        &self,
        base: i64,
        index: &mut Index<E>,
        above: usize,
    ) -> Result<()> {
        if index.pending_len() > above {
            index.write_pending(&self.create(base, E::KIND)?)?;
        }
        Ok(())
    }

    /// Makes an index that is all in memory the contents of its file.
    pub fn replace_index<E: Entry>(&self, base: i64, index: &mut Index<E>) -> Result<()> {
        if index.count() == 0 && E::KIND == Kind::TxnIndex {
            return self.remove(base, E::KIND);
        }
        let written = self.create(base, E::KIND).and_then(|file| {
            file.set_size(0)?;
            index.write_pending(&file)
        });
        // It also serves from memory.
        allow(written, Fault::is_passing).map(drop)
    }

    pub fn replace_indexes(&self, base: i64, indexes: &mut Indexes) -> Result<()> {
        self.replace_index(base, &mut indexes.offsets)?;
        self.replace_index(base, &mut indexes.times)?;
        self.replace_index(base, &mut indexes.aborts)
    }
}
