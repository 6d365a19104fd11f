//! Whole frames: a length, a header and a message.

use std::io;

use bytes::BufMut;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: StrBytes,
) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(256);
    frame.put_i32(0);
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id))
        .encode(&mut frame, R::header_version(version))
        .and_then(|()| request.encode(&mut frame, version))
        .map_err(io::Error::other)?;
    finish_frame(&mut frame, 0)?;
    Ok(frame)
}

/// Appends a response's frame to `out`.
pub fn encode_response<R: Encodable + HeaderVersion>(
    out: &mut Vec<u8>,
    response: &R,
    version: i16,
    correlation_id: i32,
) -> io::Result<()> {
    let start = out.len();
    start_response(out, correlation_id, R::header_version(version) > 0);
    response.encode(out, version).map_err(io::Error::other)?;
    finish_frame(&mut out[start..], 0)
}

/// Appends room for the length, and a response header.
pub fn start_response(out: &mut Vec<u8>, correlation_id: i32, flexible: bool) {
    out.put_i32(0);
    out.put_i32(correlation_id);
    if flexible {
        out.put_u8(0);
    }
}

/// Fills in the length of a frame that has `spliced` more bytes than `frame` holds.
pub fn finish_frame(frame: &mut [u8], spliced: usize) -> io::Result<()> {
    let len = i32::try_from(frame.len() - 4 + spliced).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    Ok(())
}
