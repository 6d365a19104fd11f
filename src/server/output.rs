//! Sending replies: many pieces of memory in one write, and file ranges by `sendfile`.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::Buf;
use smallvec::SmallVec;
use tokio::io::AsyncWriteExt;

use crate::api::Reply;
use crate::host::{Chunk, Host, Socket};

/// Linux takes at most 1,024 pieces in one write.
const MAX_PIECES: usize = 1024;
/// Where `sendfile` cannot be used, as under TLS, a range goes through memory in steps of this.
const COPY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Output(VecDeque<Chunk>);

impl Output {
    pub fn push(&mut self, reply: Reply) {
        self.0.extend(reply);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.iter().filter(|chunk| matches!(chunk, Chunk::Memory(_))).map(Chunk::len).sum()
    }

    /// Sends what the socket takes in one call. Safe to cancel.
    pub async fn send_some(&mut self, socket: &mut Socket, host: &Host) -> io::Result<()> {
        let sent = match self.0.front() {
            None => return Ok(()),
            Some(Chunk::File { file, position, len }) => {
                match socket.send_file(&**file, *position, *len).await {
                    Some(sent) => sent?,
                    None => {
                        let step = Chunk::File {
                            file: file.clone(),
                            position: *position,
                            len: COPY_BYTES.min(*len),
                        };
                        let bytes = host.blocking(move || step.into_bytes()).await?;
                        self.advance(bytes.len());
                        self.0.push_front(Chunk::Memory(bytes));
                        return Ok(());
                    }
                }
            }
            Some(Chunk::Memory(_)) => {
                let pieces = self.0.iter().take(MAX_PIECES).map_while(|chunk| match chunk {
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

    fn advance(&mut self, mut sent: usize) {
        while let Some(whole) = self.0.pop_front_if(|chunk| chunk.len() <= sent) {
            sent -= whole.len();
        }
        match self.0.front_mut() {
            Some(Chunk::Memory(bytes)) => bytes.advance(sent),
            Some(Chunk::File { position, len, .. }) => {
                (*position, *len) = (*position + sent as u64, *len - sent)
            }
            None => {}
        }
    }
}
