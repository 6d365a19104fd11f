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
use crate::memory::{HOLD_LIMIT, WAIT_LIMIT};

const MIN_READ: usize = 4 << 10;
const MAX_READ: usize = 256 << 10;
const LARGE_FRAME: usize = 96 << 10;

pub struct Input {
    buffer: BytesMut,
    /// Follows how much each read brings, so that quiet connections stay small.
    read_size: usize,
    large: Option<Large>,
    next: Option<Bytes>,
    /// Set from a large frame's first charge until it is taken.
    hold: Option<Hold>,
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

/// How long a frame may keep memory that others wait for.
struct Hold {
    until: Instant,
    /// Bounds `until`, whoever causes the delay.
    latest: Instant,
}

impl Hold {
    fn restart(&mut self, clients_turn: Instant) {
        self.until = self.latest.min(clients_turn + HOLD_LIMIT);
    }
}

impl Input {
    pub fn new(buffers: Arc<Buffers>, limit: FrameLimit, first: &[u8]) -> Self {
        let (large, next, hold) = Default::default();
        Self { buffer: first.into(), read_size: MIN_READ, large, next, hold, buffers, limit }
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
        let frame = self.next.take()?;
        self.hold = None;
        Some(frame)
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
    pub fn has_large_frame(&self) -> bool {
        self.hold.is_some()
            || self.large.is_some()
            || matches!(self.announced(), Ok(Some(LARGE_FRAME..)))
    }

    /// If a frame holds part of the budget, whole or half-sent, when it has to give way to others.
    pub fn may_hold_until(&self) -> Option<Instant> {
        self.hold.as_ref().map(|hold| hold.until)
    }

    /// Says that the node will not read before `until`, which is not the client's delay.
    pub fn excuse(&mut self, until: Instant) {
        if let Some(hold) = &mut self.hold {
            hold.restart(until);
        }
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
            // The wait for room is not the client's delay.
            if let Some(hold) = &mut self.hold {
                hold.until = hold.latest;
            }
            match self.limit.logged_in {
                true => lease.grow(*len, lease.size + self.buffer.len()).await,
                false => lease.grow_if_free(*len)?,
            }
            if lease.is_charged() {
                let now = Instant::now();
                self.hold.get_or_insert(Hold { until: now, latest: now + WAIT_LIMIT }).restart(now);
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::advance;

    use super::*;
    use crate::config::Config;
    use crate::memory::{Budget, Use};

    #[tokio::test(start_paused = true)]
    async fn the_nodes_own_delays_count_against_a_frame_only_up_to_the_longer_limit() {
        const LEN: usize = 4 << 20;
        let budget = Budget::new(&Config::default());
        let limit = FrameLimit { min: 0, max: LEN, key: "", logged_in: true };
        let mut input = Input::new(Buffers::new(budget.clone()), limit, &[]);
        let (mut client, socket) = duplex(LEN);
        let mut socket = Socket::Stream(Box::new(socket));
        let start = Instant::now();
        let mut seconds_allowed = |input: &mut Input| {
            while input.wants_more() && input.fill(&mut socket).now_or_never().is_some() {}
            input.may_hold_until().map(|until| (until - start).as_secs())
        };
        client.write_u32(LEN as u32).await.unwrap();
        client.write_all(&vec![0; LEN / 4]).await.unwrap();
        assert_eq!(seconds_allowed(&mut input), Some(5));

        let all = std::iter::from_fn(|| budget.try_charge(1 << 20, Use::Finishing));
        let all: Vec<_> = all.collect();
        client.write_all(&vec![0; LEN / 4 * 3]).await.unwrap();
        assert_eq!(seconds_allowed(&mut input), Some(15));
        advance(Duration::from_secs(7)).await;
        drop(all);
        assert_eq!(seconds_allowed(&mut input), Some(12));

        input.excuse(start + Duration::from_secs(60));
        assert_eq!(seconds_allowed(&mut input), Some(15));
        assert_eq!(input.take().unwrap().len(), LEN);
        assert_eq!(seconds_allowed(&mut input), None);
    }
}
