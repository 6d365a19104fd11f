//! Cutting a connection's bytes into frames, without copying them.
//!
//! Small frames are slices of one reused buffer, so a single read can bring many. A large frame
//! gets a buffer of its own from the budget. Memory follows what has arrived, not what a length
//! announces.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::lease::{Buffers, Lease};
use crate::host::Socket;

const MIN_READ: usize = 4 << 10;
const MAX_READ: usize = 256 << 10;
const LARGE_FRAME: usize = 96 << 10;

pub struct Input {
    buffer: BytesMut,
    /// Follows how much each read brings, so that quiet connections stay small.
    read_size: usize,
    large: Option<Large>,
    next: Option<Bytes>,
    buffers: Arc<Buffers>,
    pub limit: FrameLimit,
}

/// The lengths that a frame may announce.
#[derive(Clone, Copy)]
pub struct FrameLimit {
    pub min: usize,
    pub max: usize,
    /// The setting behind `max`.
    pub key: &'static str,
    pub logged_in: bool,
}

struct Large {
    lease: Lease,
    len: usize,
}

impl Input {
    pub fn new(buffers: Arc<Buffers>, limit: FrameLimit, first: &[u8]) -> Self {
        Self { buffer: first.into(), read_size: MIN_READ, large: None, next: None, buffers, limit }
    }

    /// The next frame, without its length, if all of it has arrived.
    pub fn peek(&mut self) -> io::Result<Option<&Bytes>> {
        if self.next.is_none()
            && self.large.is_none()
            && let Some(len) = self.announced()?
            && self.buffer.len() >= 4 + len
        {
            self.buffer.advance(4);
            self.next = Some(self.buffer.split_to(len).freeze());
        }
        Ok(self.next.as_ref())
    }

    pub fn take(&mut self) -> Option<Bytes> {
        self.next.take()
    }

    /// False once a frame and a little more are waiting their turn.
    pub fn wants_more(&mut self) -> bool {
        match self.peek() {
            Ok(None) => true,
            Ok(Some(_)) => self.buffer.len() < MIN_READ / 2,
            Err(_) => false,
        }
    }

    /// Also true of one that the next read will begin.
    pub fn is_reading_large_frame(&self) -> bool {
        self.large.is_some() || matches!(self.announced(), Ok(Some(LARGE_FRAME..)))
    }

    /// Since when a half-sent frame has been holding part of the budget.
    pub fn holding_since(&self) -> Option<Instant> {
        self.large.as_ref().and_then(|large| large.lease.charged_at)
    }

    /// Reads some more, if [`Input::wants_more`]. Returns false at the end of the stream. Safe to cancel.
    pub async fn fill(&mut self, socket: &mut Socket) -> io::Result<bool> {
        let len = if self.next.is_none() && self.large.is_none() {
            self.announced()?.unwrap_or(0)
        } else {
            0
        };
        if len >= LARGE_FRAME && self.buffer.len() >= MIN_READ / 2 {
            self.buffer.advance(4);
            self.large = Some(Large { lease: self.buffers.lease(), len });
            // The next frame is likely large too, and what is read ahead of it has to be copied.
            self.read_size = MIN_READ;
        }
        if self.large.is_some() {
            return self.fill_large(socket).await;
        }

        let rest_of_frame = if len < LARGE_FRAME && self.buffer.len() >= MIN_READ / 2 {
            (4 + len).saturating_sub(self.buffer.len())
        } else {
            0
        };
        let size = self.read_size.max(rest_of_frame);
        if !self.buffer.try_reclaim(size)
            || (self.buffer.is_empty() && self.buffer.capacity() > 8 * size)
        {
            let mut buffer = BytesMut::with_capacity(self.buffer.len() + size);
            buffer.extend_from_slice(&self.buffer);
            self.buffer = buffer;
        }
        let read = socket.read_buf(&mut (&mut self.buffer).limit(size)).await?;
        if read == size {
            self.read_size = (2 * size).min(MAX_READ);
        } else if read < size / 16 {
            self.read_size = (size / 2).max(MIN_READ);
        }
        Ok(read > 0)
    }

    async fn fill_large(&mut self, socket: &mut Socket) -> io::Result<bool> {
        let Some(Large { lease, len }) = &mut self.large else { return Ok(true) };
        if lease.buffer.len() == lease.size {
            match self.limit.logged_in {
                true => lease.grow(*len, lease.size + self.buffer.len()).await,
                false => lease.grow_if_free(*len)?,
            }
            lease.buffer.extend_from_slice(&self.buffer);
            self.buffer.clear();
        }
        let room = lease.size - lease.buffer.len();
        let read = socket.read_buf(&mut (&mut lease.buffer).limit(room)).await?;
        if lease.buffer.len() == *len {
            self.next = self.large.take().map(|large| Bytes::from_owner(large.lease));
        }
        Ok(read > 0)
    }

    fn announced(&self) -> io::Result<Option<usize>> {
        let Some(&prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let len = u32::from_be_bytes(prefix) as usize;
        let FrameLimit { min, max, key, .. } = self.limit;
        if (min..=max).contains(&len) {
            return Ok(Some(len));
        }
        let cause = match prefix {
            [0x16, 0x03, ..] => "the client speaks TLS, but this listener does not".to_owned(),
            _ => format!("a request of {len} bytes is outside the limits, {min} to {max} ({key})"),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}
