//! Reading Kafka's files of batches.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::source::list;
use crate::record::{Batch, HEADER_LEN, Header};

const READ_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Segment {
    pub path: PathBuf,
    pub base: i64,
    pub len: u64,
}

/// Where a file stops being valid batches, and why.
pub struct Flaw {
    pub position: u64,
    pub cause: String,
}

/// The segments of a partition's directory, in order.
pub fn segments_in(dir: &Path) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for name in list(dir)? {
        if let Some(base) = name.strip_suffix(".log").and_then(|base| base.parse().ok()) {
            segments.push(Segment::at(dir.join(name), base)?);
        }
    }
    Ok(segments)
}

impl Segment {
    pub fn at(path: PathBuf, base: i64) -> Result<Self> {
        let len = fs::metadata(&path).with_context(|| format!("cannot read {path:?}"))?.len();
        Ok(Self { path, base, len })
    }

    pub fn name(&self) -> String {
        format!("{:020}.log", self.base)
    }

    /// Shows `visit` each batch, up to the first that is invalid or that it finds fault with.
    pub fn scan(
        &self,
        mut visit: impl FnMut(&Batch<'_>) -> Result<(), String>,
    ) -> Result<Option<Flaw>> {
        let unreadable = || format!("cannot read {:?}", self.path);
        let mut file =
            BufReader::with_capacity(READ_BYTES, File::open(&self.path).with_context(unreadable)?);
        let (mut position, mut bytes) = (0, Vec::new());
        while position < self.len {
            bytes.clear();
            (&mut file).take(HEADER_LEN as u64).read_to_end(&mut bytes).with_context(unreadable)?;
            let len = Header::parse(&bytes).map_or(0, |header| header.len() as u64);
            if len <= self.len - position {
                let rest = len.saturating_sub(bytes.len() as u64);
                (&mut file).take(rest).read_to_end(&mut bytes).with_context(unreadable)?;
            }
            let batch = Batch::parse(&bytes).and_then(|batch| batch.check_crc().map(|()| batch));
            if let Err(cause) =
                batch.map_err(|error| error.to_string()).and_then(|batch| visit(&batch))
            {
                return Ok(Some(Flaw { position, cause }));
            }
            position += len;
        }
        Ok(None)
    }
}
