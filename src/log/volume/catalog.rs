//! The catalog: which logs a volume holds, and a summary of as much of each as is on the device.
//!
//! It is a file of records, each append one synced frame, and is rewritten when most are outdated.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frames::{self, HEADER_LEN};
use crate::host::{Disk, Mode};
use crate::log::MIB;
use crate::log::cut::keep_cut;
use crate::log::fault::{At, Fault, Result, allow};
use crate::log::open_files::OpenFile;
use crate::log::summary::{Name, Summary};

const GENERATION: u64 = u64::from_be_bytes(*b"catalog1");
const MIN_REWRITE_LEN: u64 = MIB as u64 / 4;

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// `encoded` is a [`Name`] and a [`Summary`].
    Log {
        id: u64,
        encoded: Bytes,
    },
    /// Unlike a new summary this needs no flush, so it works on a full disk.
    Trim {
        id: u64,
        start: i64,
        first_segment: i64,
    },
    Removed {
        id: u64,
    },
    Session(Session),
    /// Both journal files exist, so one that is missing after a crash was lost.
    JournalCreated,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    /// Journal entries of earlier generations are all in the segments.
    pub generation: u64,
    pub boot_id: Option<String>,
    /// The broker stopped after this record.
    pub clean: bool,
    /// Unsynced records may have been lost, and the cluster has yet to hear of it.
    pub unreported_loss: bool,
}

#[derive(Default)]
pub struct Contents {
    logs: BTreeMap<u64, (Bytes, Option<(i64, i64)>)>,
    pub session: Option<Session>,
    pub has_journal: bool,
    last_frame: u64,
    torn: Range<u64>,
}

pub struct Catalog {
    path: PathBuf,
    /// `None` until the first append, and after a rewrite.
    file: Option<OpenFile>,
    len: u64,
    /// Roughly what a rewrite would leave.
    live_len: u64,
}

impl Record {
    pub fn log(id: u64, name: &Name, summary: &Summary) -> Self {
        Self::Log { id, encoded: encode(&(name, summary), Vec::new()).into() }
    }
}

fn encode(value: &impl Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("a vector has room for anything")
}

impl Catalog {
    pub const FILE_NAME: &str = "catalog";

    /// Changes nothing on the disk.
    pub fn read(disk: &dyn Disk, dir: &Path) -> Result<(Self, Contents)> {
        let path = dir.join(Self::FILE_NAME);
        let file = allow(OpenFile::open(disk, path.clone(), Mode::Existing), Fault::is_not_found)?;
        let mut contents = Contents::default();
        if let Some(file) = &file {
            contents.torn = frames::read(file, GENERATION, u64::MAX, |position, payload| {
                contents.last_frame = position;
                contents.apply(&payload).map_err(|error| Fault::damaged(&path, position, error))
            })?;
        }
        let live_len = contents.logs.values().map(|log| log.0.len() as u64).sum();
        Ok((Self { path, file, len: contents.torn.start, live_len }, contents))
    }

    /// Reads it, and makes what was read durable before anything is done on its word.
    pub fn open(disk: &dyn Disk, dir: &Path) -> Result<(Self, Contents)> {
        let (catalog, contents) = Self::read(disk, dir)?;
        if let Some(file) = &catalog.file {
            // If its sync failed, the last frame is in the page cache and looks clean.
            allow(file.copy_to(file, contents.last_frame..catalog.len), Fault::is_disk_full)?;
            if !contents.torn.is_empty() {
                keep_cut(disk, dir, file, contents.torn.clone(), "a frame is torn")?;
            }
            file.set_size(catalog.len)?;
            file.sync()?;
            disk.sync_dir(dir).syncing(dir)?;
        }
        Ok((catalog, contents))
    }

    /// A crash keeps all of `records` or none.
    pub fn append(&mut self, disk: &dyn Disk, records: &[Record]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let file = match self.file.clone() {
            Some(file) => file,
            None => {
                let file = OpenFile::open(disk, self.path.clone(), Mode::Create)?;
                disk.sync_dir(self.dir()).syncing(self.dir())?;
                self.file.insert(file).clone()
            }
        };
        let payload = records.iter().fold(Vec::new(), |buffer, record| encode(record, buffer));
        let header = frames::header(GENERATION, self.len, &payload);
        file.write_vectored_at(&mut [IoSlice::new(&header), IoSlice::new(&payload)], self.len)?;
        file.sync()?;
        self.len += (HEADER_LEN + payload.len()) as u64;
        frames::seal(&file, GENERATION, self.len);
        Ok(())
    }

    pub fn rewrite_if_due(&mut self, disk: &dyn Disk) -> Result<()> {
        if self.len < 3 * self.live_len + MIN_REWRITE_LEN {
            return Ok(());
        }
        let (_, contents) = Self::read(disk, self.dir())?;
        let mut payload = Vec::new();
        for (id, (encoded, trim)) in contents.logs {
            payload = encode(&Record::Log { id, encoded }, payload);
            if let Some((start, first_segment)) = trim {
                payload = encode(&Record::Trim { id, start, first_segment }, payload);
            }
        }
        if let Some(session) = contents.session {
            payload = encode(&Record::Session(session), payload);
        }
        if contents.has_journal {
            payload = encode(&Record::JournalCreated, payload);
        }
        let len = (HEADER_LEN + payload.len()) as u64;
        // The file comes whole or not at all, so it can have its seal already.
        let headers =
            [frames::header(GENERATION, 0, &payload), frames::header(GENERATION, len, &[])];
        let temporary = OpenFile::open(disk, self.path.with_extension("tmp"), Mode::Truncate)?;
        let mut parts = [&headers[0][..], &payload, &headers[1]].map(IoSlice::new);
        temporary.write_vectored_at(&mut parts, 0).inspect_err(|_| drop(temporary.set_size(0)))?;
        temporary.sync()?;
        disk.rename(&temporary.path, &self.path).at(&self.path)?;
        // The next append syncs the directory first. Until then either file will do.
        (self.file, self.len, self.live_len) = (None, len + HEADER_LEN as u64, len);
        Ok(())
    }

    fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}

impl Contents {
    fn apply(&mut self, mut payload: &[u8]) -> postcard::Result<()> {
        while !payload.is_empty() {
            let record;
            (record, payload) = postcard::take_from_bytes(payload)?;
            match record {
                Record::Log { id, encoded } => drop(self.logs.insert(id, (encoded, None))),
                Record::Trim { id, start, first_segment } => {
                    self.logs.entry(id).and_modify(|log| log.1 = Some((start, first_segment)));
                }
                Record::Removed { id } => drop(self.logs.remove(&id)),
                Record::Session(session) => self.session = Some(session),
                Record::JournalCreated => self.has_journal = true,
            }
        }
        Ok(())
    }

    pub fn into_logs(self, dir: &Path) -> impl Iterator<Item = Result<(u64, Name, Summary)>> {
        self.logs.into_iter().map(move |(id, (encoded, trim))| {
            let decoded = postcard::from_bytes::<(Name, Summary)>(&encoded).ok();
            let (name, mut summary) = (decoded.filter(|log| !log.1.segments.is_empty()))
                .ok_or_else(|| {
                    Fault::damaged(&dir.join(Catalog::FILE_NAME), 0, "unreadable summary")
                })?;
            summary.segments.shrink_to_fit();
            if let Some((start, first_segment)) = trim {
                summary.trim(start, first_segment);
            }
            Ok((id, name, summary))
        })
    }
}
