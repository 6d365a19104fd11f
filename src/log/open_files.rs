//! Open files, and the bounded cache that keeps the number of partitions apart from `ulimit -n`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::MIB;
use super::fault::{At, Fault, Result, lacks_descriptors};
use crate::host::{Disk, File, Mode};

/// A file whose faults name it.
#[derive(Clone)]
pub struct OpenFile {
    pub file: Arc<dyn File>,
    pub path: PathBuf,
}

impl OpenFile {
    pub fn open(disk: &dyn Disk, path: PathBuf, mode: Mode) -> Result<Self> {
        Ok(Self { file: disk.open(&path, mode).at(&path)?, path })
    }

    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        self.was_read(self.file.read_at(buffer, position), position)
    }

    fn was_read<T>(&self, result: std::io::Result<T>, position: u64) -> Result<T> {
        match result {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Fault::damaged(&self.path, position, "the file ends too early"))
            }
            other => other.at(&self.path),
        }
    }

    pub fn read(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        self.was_read(self.file.read_range(position, len), position)
    }

    pub fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.file.write_at(bytes, position).at(&self.path)
    }

    pub fn write_vectored_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        self.file.write_vectored_at(parts, position).at(&self.path)
    }

    pub fn write_uncached_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        self.file.write_uncached_at(parts, position).at(&self.path)
    }

    /// Copies the bytes in `range` to the same place in `target`, which may be this file.
    pub fn copy_to(&self, target: &Self, range: Range<u64>) -> Result<()> {
        self.copy(range.clone(), target, range.start)
    }

    pub fn copy(&self, range: Range<u64>, target: &Self, to: u64) -> Result<()> {
        let mut buffer = Vec::new();
        for position in range.clone().step_by(MIB) {
            buffer.resize((range.end - position).min(MIB as u64) as usize, 0);
            self.read_at(&mut buffer, position)?;
            target.write_at(&buffer, to + position - range.start)?;
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().at(&self.path)
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.file.set_size(size).at(&self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().syncing(&self.path)
    }
}

pub struct FileCache {
    capacity: usize,
    files: Mutex<Cached>,
}

#[derive(Default)]
struct Cached {
    /// Each file with the `clock` of its last use.
    by_path: BTreeMap<OsString, (Arc<dyn File>, u64)>,
    clock: u64,
}

impl FileCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(2), files: Mutex::default() }
    }

    pub fn open(&self, disk: &dyn Disk, path: PathBuf, mode: Mode) -> Result<OpenFile> {
        let now = {
            let cached = &mut *self.files.lock();
            cached.clock += 1;
            if let Some((file, used)) = cached.by_path.get_mut(path.as_os_str()) {
                *used = cached.clock;
                return Ok(OpenFile { file: file.clone(), path });
            }
            cached.clock
        };
        let file = match disk.open(&path, mode) {
            Err(error) if lacks_descriptors(&error) => {
                self.close_unused_since(u64::MAX);
                disk.open(&path, mode)
            }
            other => other,
        };
        let file = file.at(&path)?;
        if self.files.lock().by_path.len() >= self.capacity {
            self.close_unused_since(now.saturating_sub(self.capacity as u64 / 2));
        }
        self.files.lock().by_path.insert(path.clone().into(), (file.clone(), now));
        Ok(OpenFile { file, path })
    }

    /// Call before renaming or removing a file, or a directory with all that it holds.
    pub fn forget(&self, path: &Path) {
        let prefix = path.as_os_str().as_encoded_bytes();
        let mut cached = self.files.lock();
        let doomed: Vec<OsString> = (cached.by_path.range(path.as_os_str().to_owned()..))
            .map(|(key, _)| key)
            .take_while(|key| key.as_encoded_bytes().starts_with(prefix))
            .filter(|key| Path::new(key).starts_with(path))
            .cloned()
            .collect();
        let _closing: Vec<_> = doomed.iter().map(|key| cached.by_path.remove(key)).collect();
        drop(cached);
    }

    /// Returns the time to pass next.
    pub fn close_unused_since(&self, time: u64) -> u64 {
        let mut cached = self.files.lock();
        let now = cached.clock;
        // Closing the last descriptor of a removed file can be slow, so it happens unlocked.
        let _closing: Vec<_> = cached.by_path.extract_if(.., |_, file| file.1 <= time).collect();
        drop(cached);
        now
    }
}
