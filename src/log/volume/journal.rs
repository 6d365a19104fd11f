//! The journal: the small batches of all of a volume's logs, one frame for each group of appends.
//!
//! Two files take turns. A checkpoint moves on to the other file and the next generation, and then
//! frees the one it left. A file is overwritten in place, so its pages stay warm and a sync has no
//! metadata to write; the generation in each frame tells new from old.

use std::io::IoSlice;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::frames::{self, HEADER_LEN};
use crate::host::{Disk, Mode};
use crate::log::fault::{At, Fault, Result, allow};
use crate::log::open_files::OpenFile;
use crate::log::{KIB, MIB};
use crate::record::Batch;

/// A small frame that lengthens the file brings this many zeros along for the next ones.
const GROWTH: usize = 64 * KIB;
/// How far past a bad frame recovery looks for good ones. The rest of the file is old frames, and
/// appends wait long before a group is this large.
const REACH: u64 = 16 * MIB as u64;

pub struct JournalEntry<'a> {
    pub journal_id: u64,
    /// The end of the log before the batch. Replay applies it only there.
    pub offset: i64,
    pub begins_segment: bool,
    /// Its bytes, in two parts.
    pub batch: [&'a [u8]; 2],
}

impl<'a> JournalEntry<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.journal_id);
        out.put_i64(self.offset);
        out.put_u8(self.begins_segment.into());
        self.batch.iter().for_each(|part| out.extend_from_slice(part));
    }

    fn take(bytes: &mut &'a [u8]) -> Option<(Self, Batch<'a>)> {
        let (journal_id, offset) = (bytes.try_get_u64().ok()?, bytes.try_get_i64().ok()?);
        let begins_segment = bytes.try_get_u8().ok()? != 0;
        let batch = Batch::parse(bytes).ok()?;
        *bytes = &bytes[batch.len()..];
        Some((Self { journal_id, offset, begins_segment, batch: [batch.as_bytes(), &[]] }, batch))
    }
}

pub struct JournalFiles {
    dir: PathBuf,
    state: Mutex<Writing>,
}

#[derive(Default)]
struct Writing {
    generation: u64,
    /// The generation before is still needed.
    holds_previous: bool,
    files: [Option<JournalFile>; 2],
}

struct JournalFile {
    file: OpenFile,
    generation: u64,
    position: u64,
    synced: u64,
    size: u64,
    linked: bool,
    /// Where the seal is, if it has one.
    sealed: u64,
}

impl JournalFiles {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, state: Mutex::default() }
    }

    pub fn path(dir: &Path, generation: u64) -> PathBuf {
        dir.join(format!("journal.{}", generation % 2))
    }

    /// Makes sure that both files exist, durably.
    pub fn create(disk: &dyn Disk, dir: &Path) -> Result<()> {
        (0..2)
            .try_for_each(|at| OpenFile::open(disk, Self::path(dir, at), Mode::Create).map(drop))?;
        disk.sync_dir(dir).syncing(dir)
    }

    /// Visits the entries of `generation` and the next. Returns the files that had any, each with
    /// its torn tail.
    pub fn replay(
        disk: &dyn Disk,
        dir: &Path,
        generation: u64,
        created: bool,
        mut visit: impl FnMut(&JournalEntry<'_>, &Batch<'_>) -> Result<()>,
    ) -> Result<Vec<(OpenFile, Range<u64>)>> {
        let mut used = Vec::new();
        for generation in [generation, generation.wrapping_add(1)] {
            let path = Self::path(dir, generation);
            let file = OpenFile::open(disk, path.clone(), Mode::Existing);
            let file = match allow(file, Fault::is_not_found)? {
                Some(file) => file,
                None if created => return Err(Fault::damaged(&path, 0, "it is missing")),
                None => continue,
            };
            let torn = frames::read(&file, generation, REACH, |position, payload| {
                let mut rest = &payload[..];
                while !rest.is_empty() {
                    let (entry, batch) = JournalEntry::take(&mut rest)
                        .ok_or_else(|| Fault::damaged(&file.path, position, "unreadable entry"))?;
                    visit(&entry, &batch)?;
                }
                Ok(())
            })?;
            used.extend((torn.end > 0).then_some((file, torn)));
        }
        Ok(used)
    }

    /// Frames are written only once the catalog names `generation`.
    pub fn begin(&self, generation: u64) {
        self.state.lock().generation = generation;
    }

    /// Moves on to the other file, if that is free. Returns the generation now being written.
    pub fn rotate(&self) -> u64 {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.holds_previous, true) {
            state.generation = state.generation.wrapping_add(1);
        }
        state.generation
    }

    /// The catalog no longer needs the generation before the one being written.
    pub fn release_previous(&self) {
        let mut state = self.state.lock();
        state.holds_previous = false;
        let previous = (state.generation.wrapping_add(1) % 2) as usize;
        if let Some(file) = &mut state.files[previous] {
            file.synced = file.position;
        }
    }

    pub fn write(&self, disk: &dyn Disk, payload: &[u8]) -> Result<()> {
        let state = &mut *self.state.lock();
        let generation = state.generation;
        let current = match &mut state.files[(generation % 2) as usize] {
            Some(current) => current,
            unopened => {
                let file = OpenFile::open(disk, Self::path(&self.dir, generation), Mode::Create)?;
                let size = file.size()?;
                unopened.insert(JournalFile {
                    file,
                    generation,
                    position: 0,
                    synced: 0,
                    size,
                    linked: false,
                    sealed: 0,
                })
            }
        };
        if current.generation != generation {
            (current.generation, current.position) = (generation, 0);
            (current.synced, current.sealed) = (0, 0);
        }
        let header = frames::header(generation, current.synced, payload);
        let end = current.position + (HEADER_LEN + payload.len()) as u64;
        let zeros =
            vec![0; if end > current.size && payload.len() < GROWTH / 4 { GROWTH } else { 0 }];
        let mut parts = [&header[..], payload, &zeros].map(IoSlice::new);
        current.file.write_vectored_at(&mut parts, current.position)?;
        current.size = current.size.max(end + zeros.len() as u64);
        current.position = end;
        Ok(())
    }

    /// Seals the current file if all of it is synced. Under load the next frames do that job.
    pub fn seal(&self) {
        let state = &mut *self.state.lock();
        if let Some(current) = &mut state.files[(state.generation % 2) as usize]
            && current.generation == state.generation
            && current.synced == current.position
            && std::mem::replace(&mut current.sealed, current.position) != current.position
        {
            frames::seal(&current.file, current.generation, current.position);
        }
    }

    /// Syncs the frames written so far, while more are being written. One caller at a time.
    pub fn sync(&self, disk: &dyn Disk) -> Result<()> {
        for at in 0..2 {
            let unsynced = |f: &JournalFile| {
                (f.synced < f.position)
                    .then(|| (f.file.clone(), f.generation, f.position, f.linked))
            };
            let unsynced = self.state.lock().files[at].as_ref().and_then(unsynced);
            let Some((file, generation, position, linked)) = unsynced else { continue };
            file.sync()?;
            if !linked {
                disk.sync_dir(&self.dir).syncing(&self.dir)?;
            }
            if let Some(file) = &mut self.state.lock().files[at] {
                file.linked = true;
                if file.generation == generation {
                    file.synced = file.synced.max(position);
                }
            }
        }
        Ok(())
    }
}
