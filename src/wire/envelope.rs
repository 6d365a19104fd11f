//! Requests that one node sends to another on behalf of a user, for the web console.
//!
//! The frame is the key, a version and the correlation id, then who the user is, then a whole
//! request. The reply is that request's own.

use std::io;
use std::net::SocketAddr;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{ENVELOPE_API_KEY, REQUEST_PREFIX_BYTES, finish_frame};

#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub user: String,
    /// Where the user connected from, since ACLs can name hosts.
    pub peer: SocketAddr,
}

impl Envelope {
    /// Takes a frame with its length, and returns one.
    pub(super) fn wrap(&self, request: &[u8], correlation_id: i32) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; 4];
        frame.put_i16(ENVELOPE_API_KEY);
        frame.put_i16(0);
        frame.put_i32(correlation_id);
        frame.extend(postcard::to_stdvec(self).map_err(io::Error::other)?);
        frame.put_slice(&request[4..]);
        finish_frame(&mut frame, 0)?;
        Ok(frame)
    }

    /// Leaves `frame` at the request inside.
    pub fn open(frame: &mut Bytes) -> io::Result<Self> {
        let body = frame.get(REQUEST_PREFIX_BYTES..).unwrap_or_default();
        let (envelope, request) = postcard::take_from_bytes(body).map_err(io::Error::other)?;
        frame.advance(frame.len() - request.len());
        Ok(envelope)
    }
}
