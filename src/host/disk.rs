//! Files and directories. Every call blocks, and nothing is durable until it is synced.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::os;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>>;
    /// Creates missing parents too.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Sorted by name.
    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>>;
    /// Moves a file or a directory, replacing a file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes what it holds too.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the directory's entries durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Syncs the whole file system that holds `dir`, or fails as [`io::ErrorKind::Unsupported`].
    fn sync_all(&self, dir: &Path) -> io::Result<()>;
    /// Fails as [`io::ErrorKind::WouldBlock`] while someone else holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    fn boot_id(&self) -> Option<String>;

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path, Mode::Existing)?;
        let mut contents = vec![0; file.size()? as usize];
        file.read_at(&mut contents, 0)?;
        Ok(contents)
    }

    /// Replaces a file durably: a crash leaves the old contents or the new.
    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        let file = self.open(&temporary, Mode::Truncate)?;
        file.write_at(contents, 0)?;
        file.sync()?;
        self.rename(&temporary, path)?;
        self.sync_dir(path.parent().unwrap_or(Path::new(".")))
    }
}

pub trait File: Send + Sync {
    /// Fills all of `buffer`, or fails as [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Writes all of `parts`, one after the other.
    fn write_vectored_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and the size durable, but not the directory entry.
    fn sync(&self) -> io::Result<()>;

    fn read_range(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_at(&mut bytes, position)?;
        Ok(bytes)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_vectored_at(&mut [IoSlice::new(bytes)], position)
    }

    /// A write whose pages leave the cache once they are on the device, where the system can.
    fn write_uncached_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        self.write_vectored_at(parts, position)
    }

    /// Brings a range into the page cache, so that sending it will not wait for the device.
    fn warm(&self, _position: u64, _len: usize) -> io::Result<()> {
        Ok(())
    }

    /// The system's file, if there is one to send from.
    fn as_system(&self) -> Option<&fs::File> {
        None
    }
}

/// How to open a file. All three read and write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Existing,
    /// Creates it if it is missing.
    Create,
    /// Creates it, or empties it.
    Truncate,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// Released when dropped.
pub type Lock = Box<dyn Send + Sync>;

/// Bytes on their way to a socket.
#[derive(Clone)]
pub enum Chunk {
    Memory(Bytes),
    File { file: Arc<dyn File>, position: u64, len: usize },
}

impl Chunk {
    /// What it holds in memory, which a range of a file does not.
    pub fn memory_len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { .. } => 0,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Blocks if it has to read the file.
    pub fn into_bytes(self) -> io::Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::File { file, position, len } => file.read_range(position, len).map(Bytes::from),
        }
    }
}

pub(super) struct SystemDisk;

fn open(path: &Path, mode: Mode) -> io::Result<fs::File> {
    os::private_file(&mut OpenOptions::new())
        .read(true)
        .write(true)
        .create(mode != Mode::Existing)
        .truncate(mode == Mode::Truncate)
        .open(path)
}

impl Disk for SystemDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, mode)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        os::private_dir(&mut fs::DirBuilder::new()).recursive(true).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            entries.push(Entry { name: entry.file_name().to_string_lossy().into_owned(), is_dir });
        }
        entries.sort();
        Ok(entries)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        os::sync_dir(if path.as_os_str().is_empty() { Path::new(".") } else { path })
    }

    fn sync_all(&self, dir: &Path) -> io::Result<()> {
        os::sync_file_system(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = open(path, Mode::Create)?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(FileLock(file))),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = fs4::statvfs(dir)?;
        Ok(Space { total_bytes: stats.total_space(), usable_bytes: stats.available_space() })
    }

    fn boot_id(&self) -> Option<String> {
        os::boot_id()
    }
}

struct FileLock(fs::File);

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        os::read_at(self, buffer, position)
    }

    #[cfg(unix)]
    fn read_range(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        os::read_range(self, position, len)
    }

    fn write_vectored_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        write_all(self, parts, position, os::write_at)
    }

    fn write_uncached_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        write_all(self, parts, position, os::write_uncached_at)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn warm(&self, position: u64, len: usize) -> io::Result<()> {
        os::warm(self, position, len)
    }

    fn as_system(&self) -> Option<&fs::File> {
        Some(self)
    }
}

fn write_all(
    file: &fs::File,
    mut parts: &mut [IoSlice<'_>],
    mut position: u64,
    write: fn(&fs::File, &[IoSlice<'_>], u64) -> io::Result<usize>,
) -> io::Result<()> {
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        match write(file, parts, position) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                position += written as u64;
                IoSlice::advance_slices(&mut parts, written);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncached_appends_of_any_alignment_and_number_of_parts_arrive_whole() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("segment");
        let file = SystemDisk.open(&path, Mode::Create).unwrap();
        let mut expected = Vec::new();
        // One system call takes 1,024 parts at most.
        for (count, len) in [(1, 100), (1, 3996), (2, 4096), (3, 5000), (2500, 7), (1, 1)] {
            let bytes: Vec<u8> = (0..count * len).map(|at| (at % 251) as u8).collect();
            let mut parts: Vec<_> = bytes.chunks(len).map(IoSlice::new).collect();
            file.write_uncached_at(&mut parts, expected.len() as u64).unwrap();
            expected.extend(bytes);
        }
        assert!(file.read_range(0, expected.len()).unwrap() == expected);
        let beyond = file.read_range(1, expected.len()).unwrap_err();
        assert_eq!(beyond.kind(), io::ErrorKind::UnexpectedEof);
    }
}
