//! Fetch (key 1), v4-18, for consumers and followers. Sessions from v7 (KIP-227), leader epochs
//! from v9 (KIP-320), the nearest replica from v11 (KIP-392), topic ids from v13 (KIP-516).

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use super::Context;
use super::fetch_reply::FetchReply;
use crate::error::ErrorCode;
use crate::replica::{
    FetchParams, Fetched, Partition, Position, Reader, Session, SessionKind, TopicKey,
};
use crate::security::{Operation, QuotaKind, Resource};

const FULL_WITHOUT_SESSION: i32 = -1;
const FULL_WITH_NEW_SESSION: i32 = 0;
/// The longest string that Kafka reads, and so the longest rack of a broker.
const MAX_RACK_BYTES: usize = i16::MAX as usize;

pub async fn handle(cx: &Context, request: FetchRequest) -> FetchReply {
    let replica_id =
        if cx.version >= 15 { request.replica_state.replica_id } else { request.replica_id };
    let reader =
        Reader::new(*replica_id, request.replica_state.replica_epoch, request.isolation_level);
    let follower = matches!(reader, Reader::Follower { .. });
    let (sessions, epoch) = (&cx.node.replicas.sessions, request.session_epoch);
    let budget = &cx.node.budget;
    let is_full = epoch == FULL_WITHOUT_SESSION || epoch == FULL_WITH_NEW_SESSION;
    // A follower's session outranks others in the cache, so only real followers get one.
    let cluster_rights =
        if follower { cx.authorize(Operation::ClusterAction, Resource::Cluster) } else { Ok(()) };
    let kind =
        SessionKind { follower: follower && cluster_rights.is_ok(), topic_ids: cx.version >= 13 };

    let mut session = if is_full {
        if request.session_id != 0 {
            sessions.close(request.session_id, kind);
        }
        Box::default()
    } else {
        match sessions.resume(request.session_id, epoch, kind) {
            Ok(session) => session,
            Err(error) => return FetchReply::failed(error),
        }
    };
    update(cx, &mut session, &request, is_full);
    // A parked fetch must hold neither the request's lists nor any slice of its frame.
    let FetchRequest { session_id, max_wait_ms, min_bytes, max_bytes, .. } = request;
    let rack =
        if request.rack_id.len() <= MAX_RACK_BYTES { &*request.rack_id } else { "" }.to_owned();
    drop(request);

    let allowance = if kind.follower {
        cx.exempt_as_node();
        i32::MAX
    } else {
        cx.fetch_allowance()
    };
    if allowance == 0 {
        // Clients that are throttled on a full fetch start over, and would leak its session.
        let id = if is_full { 0 } else { sessions.keep(session_id, epoch, kind, session, budget) };
        return FetchReply::new(reader, id, Vec::new());
    }
    let max_bytes = max_bytes.clamp(0, cx.node.config.get().fetch_max_bytes).min(allowance);
    let params = FetchParams {
        reader,
        max_wait: Duration::from_millis(if session.is_empty() {
            0
        } else {
            max_wait_ms.max(0) as u64
        }),
        min_bytes: min_bytes.clamp(0, max_bytes.max(1)) as usize,
        max_bytes: max_bytes as usize,
        memory: budget,
        rack: (cx.version >= 11).then_some(&rack),
    };
    let resolve = |topic: &TopicKey, index| {
        cluster_rights.map_err(|_| ErrorCode::TopicAuthorizationFailed)?;
        readable_partition(cx, topic, index, follower)
    };
    // A follower that has more partitions to ask for sends something behind its fetch.
    let hurry =
        async { if follower { cx.session.next_request.notified().await } else { pending().await } };
    let partitions = cx.node.replicas.fetch(&mut session, &params, resolve, hurry).await;
    if !kind.follower {
        cx.charge(QuotaKind::Fetch, partitions.iter().map(Fetched::len).sum::<usize>() as f64);
    }

    let session_id = match epoch {
        FULL_WITHOUT_SESSION => 0,
        _ => sessions.keep(session_id, epoch, kind, session, budget),
    };
    FetchReply::new(reader, session_id, partitions)
}

fn update(cx: &Context, session: &mut Session, request: &FetchRequest, is_full: bool) {
    let key = |name: &TopicName, id: Uuid| match cx.version {
        13.. => TopicKey::Id(id),
        // A copy, so that the session does not keep the request's buffer.
        _ => TopicKey::Name(name.to_string().into()),
    };
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            let position = Position {
                offset: partition.fetch_offset,
                current_leader_epoch: partition.current_leader_epoch.max(-1),
                last_fetched_epoch: partition.last_fetched_epoch,
                log_start_offset: partition.log_start_offset,
                max_bytes: partition.partition_max_bytes.max(0) as usize,
            };
            session.update(&key, partition.partition, position);
        }
    }
    for topic in request.forgotten_topics_data.iter().filter(|_| !is_full) {
        let key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().for_each(|&index| session.forget(&key, index));
    }
}

fn readable_partition(
    cx: &Context,
    topic: &TopicKey,
    index: i32,
    follower: bool,
) -> Result<Arc<Partition>, ErrorCode> {
    let authorize = |name: &str| {
        if follower { Ok(()) } else { cx.authorize(Operation::Read, Resource::Topic(name)) }
    };
    match topic {
        TopicKey::Name(name) => {
            authorize(name).and_then(|()| cx.node.replicas.partition(name, index))
        }
        TopicKey::Id(id) => {
            let topic = cx.node.replicas.topic_by_id(*id)?;
            authorize(&topic.name)?;
            topic.partition(index).cloned()
        }
    }
}
