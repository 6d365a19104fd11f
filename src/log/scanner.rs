//! Walks the batches in a segment file.

use std::ops::Range;

use super::fault::{Fault, Result};
use super::open_files::OpenFile;
use super::{KIB, MIB};
use crate::record::{Batch, Error, HEADER_LEN, Header, Marker};

/// Enough to get from an index entry to the batch that we look for.
pub const SHORT_READS: usize = 8 * KIB;
pub const LONG_READS: usize = MIB / 4;

pub struct Scanner<'f> {
    file: &'f OpenFile,
    rest: Range<u64>,
    read_ahead: usize,
    buffer: Vec<u8>,
    buffer_position: u64,
}

impl<'f> Scanner<'f> {
    pub fn new(file: &'f OpenFile, range: Range<u64>, read_ahead: usize) -> Self {
        Self { file, rest: range, read_ahead, buffer: Vec::new(), buffer_position: 0 }
    }

    /// Of the next batch. A fault leaves it at the batch that caused it.
    pub fn position(&self) -> u64 {
        self.rest.start
    }

    pub fn seek(&mut self, position: u64) {
        self.rest.start = position;
    }

    /// The next batch's position and header. Its records are not read.
    pub fn next_header(&mut self) -> Result<Option<(u64, Header<'_>)>> {
        let (position, Some(len)) = (self.position(), self.next_len()?) else { return Ok(None) };
        self.rest.start += len as u64;
        let header = Header::parse(&self.buffer[(position - self.buffer_position) as usize..]);
        Ok(Some((position, header.map_err(|error| damaged(self.file, position, error))?)))
    }

    /// The next batch and its position, once its checksum has passed.
    pub fn next_batch(&mut self) -> Result<Option<(u64, Batch<'_>)>> {
        let (position, Some(len)) = (self.position(), self.next_len()?) else { return Ok(None) };
        let at = self.load(len)?;
        let batch = Batch::parse(&self.buffer[at..])
            .and_then(|batch| batch.check_crc().map(|()| batch))
            .map_err(|error| damaged(self.file, position, error))?;
        self.rest.start += len as u64;
        Ok(Some((position, batch)))
    }

    /// Visits every header that is left, with the marker if the batch is one.
    pub fn replay(&mut self, mut visit: impl FnMut(&Header<'_>, Option<Marker>)) -> Result<()> {
        while let Some((position, header)) = self.next_header()? {
            if !header.is_control() {
                visit(&header, None);
                continue;
            }
            self.seek(position);
            if let Some((_, batch)) = self.next_batch()? {
                visit(&batch, batch.marker());
            }
        }
        Ok(())
    }

    fn next_len(&mut self) -> Result<Option<usize>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let at = self.load(HEADER_LEN)?;
        match Header::parse(&self.buffer[at..]).map(|header| header.len()) {
            Ok(len) if len as u64 <= self.rest.end - self.rest.start => Ok(Some(len)),
            Ok(_) => Err(damaged(self.file, self.position(), Error::Truncated)),
            Err(error) => Err(damaged(self.file, self.position(), error)),
        }
    }

    /// Buffers the next `len` bytes, or as many as are left. Returns where they begin.
    fn load(&mut self, len: usize) -> Result<usize> {
        let Range { start, end } = self.rest;
        let buffered = self.buffer_position..self.buffer_position + self.buffer.len() as u64;
        if !buffered.contains(&start) || buffered.end < end.min(start + len as u64) {
            self.buffer.resize((end - start).min(len.max(self.read_ahead) as u64) as usize, 0);
            self.buffer_position = start;
            self.file.read_at(&mut self.buffer, start)?;
        }
        Ok((start - self.buffer_position) as usize)
    }
}

fn damaged(file: &OpenFile, position: u64, error: Error) -> Fault {
    Fault::damaged(&file.path, position, error)
}
