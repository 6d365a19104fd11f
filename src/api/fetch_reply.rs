//! The Fetch response. It is encoded here because kafka-protocol would copy the records, which
//! should go from the log's memory or files straight to the socket.

use std::collections::BTreeMap;
use std::io;

use bytes::{BufMut, Bytes};

use super::context::CurrentLeader;
use super::dispatch::Respond;
use super::{Context, Reply};
use crate::error::ErrorCode;
use crate::host::Chunk;
use crate::record::varint;
use crate::replica::{Fetched, Isolation, REPLICATED_EVERYWHERE_TAG, Reader, TopicKey, View};
use crate::wire;

/// Below this, copying costs less than one more piece in the vectored write.
const COPY_BELOW: usize = 512;

pub struct FetchReply {
    pub error: Option<ErrorCode>,
    pub session_id: i32,
    pub partitions: Vec<Fetched>,
    pub reader: Reader,
    pub throttle_time_ms: i32,
}

impl FetchReply {
    pub fn new(reader: Reader, session_id: i32, partitions: Vec<Fetched>) -> Self {
        Self { error: None, session_id, partitions, reader, throttle_time_ms: 0 }
    }

    pub fn failed(error: ErrorCode) -> Self {
        Self { error: Some(error), ..Self::new(Reader::Debugger, 0, Vec::new()) }
    }

    pub fn with_throttle_time_ms(self, throttle_time_ms: i32) -> Self {
        Self { throttle_time_ms, ..self }
    }
}

impl Respond for FetchReply {
    fn into_reply(self, cx: &Context) -> io::Result<Reply> {
        let version = cx.version;
        let mut out = Encoder { bytes: Vec::with_capacity(256), splices: Vec::new(), version };
        wire::start_response(&mut out.bytes, cx.correlation_id, version >= 12);
        out.bytes.put_i32(self.throttle_time_ms);
        if version >= 7 {
            out.bytes.put_i16(self.error.map_or(0, |error| error.code()));
            out.bytes.put_i32(self.session_id);
        }

        let mut leaders = BTreeMap::new();
        let topics = self.partitions.chunk_by(|a, b| a.topic == b.topic);
        out.length(Some(topics.clone().count()));
        for partitions in topics {
            match &partitions[0].topic {
                TopicKey::Name(name) => out.string(Some(name)),
                TopicKey::Id(id) => out.bytes.put_slice(id.as_bytes()),
            }
            out.length(Some(partitions.len()));
            for fetched in partitions {
                let leader = current_leader(cx, fetched);
                out.partition(fetched, self.reader, leader.as_ref());
                leaders.extend(leader.map(|leader| (leader.id, leader)));
            }
            out.tagged([]);
        }

        let endpoints = (!leaders.is_empty()).then(|| out.field(|out| out.endpoints(&leaders)));
        out.tagged([(0, endpoints)]);
        out.finish()
    }
}

fn current_leader(cx: &Context, fetched: &Fetched) -> Option<CurrentLeader> {
    match (&fetched.topic, fetched.error?) {
        (&TopicKey::Id(id), ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch)
            if cx.version >= 16 =>
        {
            cx.current_leader(&cx.node.replicas.topic_by_id(id).ok()?.name, fetched.index)
        }
        _ => None,
    }
}

struct Encoder {
    bytes: Vec<u8>,
    /// Records, each with the place in `bytes` that it goes before.
    splices: Vec<(usize, Chunk)>,
    version: i16,
}

impl Encoder {
    fn partition(&mut self, fetched: &Fetched, reader: Reader, leader: Option<&CurrentLeader>) {
        let (error, view) = match fetched.error {
            None => (0, &fetched.view),
            // A follower that has fallen off the log needs to hear where it starts.
            Some(error) if matches!(reader, Reader::Follower { .. }) => {
                (error.code(), &fetched.view)
            }
            Some(ErrorCode::KafkaStorageError) if self.version <= 5 => {
                (ErrorCode::NotLeaderOrFollower.code(), &View::UNKNOWN)
            }
            Some(error) => (error.code(), &View::UNKNOWN),
        };
        self.bytes.put_i32(fetched.index);
        self.bytes.put_i16(error);
        self.bytes.put_i64(view.high_watermark);
        self.bytes.put_i64(view.last_stable_offset);
        if self.version >= 5 {
            self.bytes.put_i64(view.log_start_offset);
        }
        let lists_aborted = error == 0 && reader == Reader::Consumer(Isolation::ReadCommitted);
        self.length(lists_aborted.then_some(fetched.read.aborted.len()));
        for aborted in fetched.read.aborted.iter().filter(|_| lists_aborted) {
            self.bytes.put_i64(aborted.producer_id);
            self.bytes.put_i64(aborted.first_offset);
            self.tagged([]);
        }
        if self.version >= 11 {
            self.bytes.put_i32(view.preferred_replica.unwrap_or(-1));
        }

        // Never null: librdkafka takes that for a broken response.
        self.length(Some(fetched.len()));
        for chunk in &fetched.read.chunks {
            match chunk {
                Chunk::Memory(bytes) if bytes.len() < COPY_BELOW => self.bytes.put_slice(bytes),
                _ => self.splices.push((self.bytes.len(), chunk.clone())),
            }
        }

        let diverging = view.diverging_epoch.map(|(epoch, end_offset)| {
            self.field(|out| {
                out.bytes.put_i32(epoch);
                out.bytes.put_i64(end_offset);
                out.tagged([]);
            })
        });
        let leader = leader.map(|leader| {
            self.field(|out| {
                out.bytes.put_i32(leader.id);
                out.bytes.put_i32(leader.epoch);
                out.tagged([]);
            })
        });
        let everywhere = view.replicated_everywhere.map(|offset| offset.to_be_bytes().to_vec());
        self.tagged([
            (0, diverging),
            (1, leader),
            (REPLICATED_EVERYWHERE_TAG as usize, everywhere),
        ]);
    }

    fn endpoints(&mut self, leaders: &BTreeMap<i32, CurrentLeader>) {
        self.length(Some(leaders.len()));
        for leader in leaders.values() {
            self.bytes.put_i32(leader.id);
            self.string(Some(&leader.host));
            self.bytes.put_i32(leader.port);
            self.string(leader.rack.as_deref());
            self.tagged([]);
        }
    }

    fn is_flexible(&self) -> bool {
        self.version >= 12
    }

    /// Of an array or of bytes. `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if self.is_flexible() {
            self.varint(length.map_or(0, |length| length + 1));
        } else {
            self.bytes.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn string(&mut self, text: Option<&str>) {
        if self.is_flexible() {
            self.length(text.map(str::len));
        } else {
            self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn varint(&mut self, value: usize) {
        varint::put_unsigned(&mut self.bytes, value as u64);
    }

    /// The value of a tagged field.
    fn field(&self, encode: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut field = Self { bytes: Vec::new(), splices: Vec::new(), version: self.version };
        encode(&mut field);
        field.bytes
    }

    /// Ends a struct with those of its tagged fields that are set.
    fn tagged<const N: usize>(&mut self, fields: [(usize, Option<Vec<u8>>); N]) {
        if !self.is_flexible() {
            return;
        }
        self.varint(fields.iter().filter(|(_, value)| value.is_some()).count());
        for (tag, value) in fields.into_iter().filter_map(|(tag, value)| Some((tag, value?))) {
            self.varint(tag);
            self.varint(value.len());
            self.bytes.put_slice(&value);
        }
    }

    fn finish(mut self) -> io::Result<Reply> {
        wire::finish_frame(
            &mut self.bytes,
            self.splices.iter().map(|(_, chunk)| chunk.len()).sum(),
        )?;
        let (bytes, mut from) = (Bytes::from(self.bytes), 0);
        let mut reply = Reply::with_capacity(2 * self.splices.len() + 1);
        for (place, chunk) in self.splices {
            reply.extend([Chunk::Memory(bytes.slice(from..place)), chunk]);
            from = place;
        }
        reply.push(Chunk::Memory(bytes.slice(from..)));
        reply.retain(|chunk| !chunk.is_empty());
        Ok(reply)
    }
}
