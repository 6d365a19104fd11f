//! Decoding with a bound on what a frame can make us allocate.
//!
//! A two-byte array element becomes a hundred bytes of structs, and kafka-protocol checks a count
//! only against the bytes left. So we cap the fields that a message may have, and report no more
//! bytes left than fields. Strings and records are slices of the frame and count as one field.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

/// Enough to fetch or commit 100,000 partitions in one request.
const MAX_FIELDS: usize = 1 << 20;

/// Decodes what a client sent.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> io::Result<T> {
    decode_counting(bytes, version).map(|(message, _)| message)
}

/// Like [`decode`], and tells how many fields the message has.
pub fn decode_counting<T: Decodable>(bytes: &mut Bytes, version: i16) -> io::Result<(T, usize)> {
    decode_within(bytes, version, MAX_FIELDS)
}

/// Decodes the answer to our own request, which may describe a whole cluster.
pub(super) fn decode_response<T: Decodable>(bytes: &mut Bytes, version: i16) -> io::Result<T> {
    decode_within(bytes, version, 16 * MAX_FIELDS).map(|(message, _)| message)
}

fn decode_within<T: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    limit: usize,
) -> io::Result<(T, usize)> {
    let mut bounded = Bounded { bytes, fields_left: limit };
    let message = T::decode(&mut bounded, version).map_err(|error| {
        let cause = if bounded.fields_left < bounded.bytes.len() {
            format!("{error:#}, or the message has more than {limit} fields")
        } else {
            format!("{error:#}")
        };
        io::Error::new(io::ErrorKind::InvalidData, cause)
    })?;
    Ok((message, limit - bounded.fields_left))
}

struct Bounded<'a> {
    bytes: &'a mut Bytes,
    fields_left: usize,
}

impl Buf for Bounded<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Bounded<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    #[inline]
    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    #[inline]
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn a_message_with_too_many_fields_is_refused() {
        let topics = 2 * MAX_FIELDS;
        let mut frame = (topics as i32).to_be_bytes().to_vec();
        frame.resize(4 + 2 * topics, 0);
        let error = decode::<MetadataRequest>(&mut frame.into(), 1).unwrap_err();
        assert!(error.to_string().contains("more than 1048576 fields"), "{error}");
    }

    #[test]
    fn record_bytes_count_as_one_field() {
        let records = Bytes::from(vec![7; 3 * MAX_FIELDS]);
        let partition = PartitionProduceData::default().with_records(Some(records));
        let topic = TopicProduceData::default().with_partition_data(vec![partition; 2]);
        let request = ProduceRequest::default().with_topic_data(vec![topic]);
        for version in [3, 9] {
            let mut frame = Vec::new();
            request.encode(&mut frame, version).unwrap();
            assert!(decode::<ProduceRequest>(&mut frame.into(), version).unwrap() == request);
        }
    }
}
