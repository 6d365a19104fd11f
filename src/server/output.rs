//! Sending replies: many pieces of memory in one write, and file ranges by `sendfile`.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;

use bytes::Buf;
use smallvec::SmallVec;
use tokio::io::AsyncWriteExt;

use crate::api::Reply;
use crate::host::{Chunk, File, Host, Socket};
use crate::memory::{Budget, Charge, UNCHARGED_BYTES, Use};

/// Linux takes at most 1,024 pieces in one write.
const MAX_PIECES: usize = 1024;
/// Where `sendfile` cannot be used, as under TLS, a range goes through memory in steps of this.
/// Without room in the budget, the steps are [`UNCHARGED_BYTES`].
const COPY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Chunk>,
    /// Set while the first chunk is a charged step.
    copy: Option<Copied>,
}

/// Where a step came from, so that it can be dropped and read again.
struct Copied {
    file: Arc<dyn File>,
    end: u64,
    _charge: Charge,
}

impl Output {
    pub fn push(&mut self, reply: Reply) {
        self.chunks.extend(reply);
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::memory_len).sum()
    }

    /// Sends what the socket takes in one call. Safe to cancel.
    pub async fn send_some(
        &mut self,
        socket: &mut Socket,
        host: &Host,
        budget: &Arc<Budget>,
    ) -> io::Result<()> {
        let sent = match self.chunks.front() {
            None => return Ok(()),
            Some(Chunk::File { file, position, len }) => {
                match socket.send_file(&**file, *position, *len).await {
                    Some(sent) => sent?,
                    None => {
                        return self.copy(file.clone(), *position, *len, host, budget).await;
                    }
                }
            }
            Some(Chunk::Memory(_)) => {
                let pieces = self.chunks.iter().take(MAX_PIECES).map_while(|chunk| match chunk {
                    Chunk::Memory(bytes) => Some(IoSlice::new(bytes)),
                    Chunk::File { .. } => None,
                });
                socket.write_vectored(&pieces.collect::<SmallVec<[_; 16]>>()).await?
            }
        };
        if sent == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.advance(sent);
        Ok(())
    }

    /// Loads the start of the first chunk, which is this range.
    async fn copy(
        &mut self,
        file: Arc<dyn File>,
        position: u64,
        len: usize,
        host: &Host,
        budget: &Arc<Budget>,
    ) -> io::Result<()> {
        let charge = (len > UNCHARGED_BYTES)
            .then(|| budget.try_charge(len.min(COPY_BYTES), Use::Advance))
            .flatten();
        let len = charge.as_ref().map_or(len.min(UNCHARGED_BYTES), Charge::bytes);
        let step = Chunk::File { file: file.clone(), position, len };
        let bytes = host.blocking(move || step.into_bytes()).await?;
        self.advance(len);
        self.chunks.push_front(Chunk::Memory(bytes));
        self.copy = charge.map(|_charge| Copied { file, end: position + len as u64, _charge });
        Ok(())
    }

    /// Turns what is left of a charged step back into a range.
    pub fn release_copy(&mut self) {
        if let (Some(Copied { file, end, .. }), Some(first)) =
            (self.copy.take(), self.chunks.front_mut())
        {
            *first = Chunk::File { file, position: end - first.len() as u64, len: first.len() };
        }
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(whole) = self.chunks.pop_front_if(|chunk| chunk.len() <= sent) {
            sent -= whole.len();
            self.copy = None;
        }
        match self.chunks.front_mut() {
            Some(Chunk::Memory(bytes)) => bytes.advance(sent),
            Some(Chunk::File { position, len, .. }) => {
                (*position, *len) = (*position + sent as u64, *len - sent)
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;
    use crate::config::Config;
    use crate::host::Mode;

    #[tokio::test]
    async fn a_copy_is_charged_or_small_and_can_be_released_half_sent() {
        let (host, folder) = (Host::system(), tempfile::tempdir().unwrap());
        let content: Vec<_> = (0..3 * COPY_BYTES).map(|at| (at % 251) as u8).collect();
        let file = host.disk().open(&folder.path().join("f"), Mode::Truncate).unwrap();
        file.write_at(&content, 0).unwrap();
        let budget = Budget::new(&Config::default());
        let take_all = || budget.try_charge(budget.finishing_bytes(), Use::Advance);
        let (mut client, socket) = duplex(1000);
        let mut socket = Socket::Stream(Box::new(socket));
        let mut output = Output::default();
        output.push(smallvec![Chunk::File { file, position: 0, len: content.len() }]);

        for _load_then_send in 0..2 {
            output.send_some(&mut socket, &host, &budget).await.unwrap();
        }
        assert_eq!(output.memory_bytes(), COPY_BYTES - 1000);
        assert!(take_all().is_none());
        output.release_copy();
        let all = take_all().unwrap();
        output.send_some(&mut socket, &host, &budget).await.unwrap();
        assert_eq!(output.memory_bytes(), UNCHARGED_BYTES);
        drop(all);

        let send = async {
            while !output.is_empty() {
                output.send_some(&mut socket, &host, &budget).await.unwrap();
            }
        };
        let mut received = vec![0; content.len()];
        tokio::join!(send, client.read_exact(&mut received)).1.unwrap();
        assert!(received == content && take_all().is_some());
    }
}
