//! The APIs that Klamm serves. Dispatch, ApiVersions and the compatibility page all read this.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{HeaderVersion, Message, VersionRange};

use super::dispatch::Respond;
use super::*;
use crate::config::Listener;
use crate::wire;

pub struct Api {
    pub key: ApiKey,
    pub versions: VersionRange,
    pub listeners: Listeners,
    pub header_version: fn(i16) -> i16,
    pub handler: Handler,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listeners {
    Broker,
    /// Controller listeners too, for the tools' `--bootstrap-controller`.
    Both,
}

pub enum Handler {
    /// Runs alone on its connection, as every request does in Kafka.
    Serial(fn(Context, Bytes) -> Pending),
    /// Takes effect in order, and returns a future that waits alongside later requests.
    Pipelined(fn(Context, Bytes) -> BoxFuture<'static, io::Result<Pending>>),
}

macro_rules! apis {
    ($($key:ident, $request:ident, $listeners:ident, $kind:ident($handle:path);)*) => {
        pub static APIS: &[Api] = &[$(Api {
            key: ApiKey::$key,
            versions: messages::$request::VERSIONS,
            listeners: Listeners::$listeners,
            header_version: messages::$request::header_version,
            handler: apis!(@$kind messages::$request, $handle),
        }),*];
    };
    (@serial $request:ty, $handle:path) => {
        Handler::Serial(|cx, mut body| Box::pin(async move {
            let request: $request = wire::decode(&mut body, cx.version)?;
            drop(body);
            $handle(&cx, request).await.into_reply(&cx)
        }))
    };
    (@pipelined $request:ty, $handle:path) => {
        Handler::Pipelined(|cx, mut body| Box::pin(async move {
            let request: $request = wire::decode(&mut body, cx.version)?;
            let response = $handle(&cx, request).await;
            Ok(Box::pin(async move { response.await.into_reply(&cx) }) as Pending)
        }))
    };
}

apis! {
    Produce, ProduceRequest, Broker, pipelined(produce::handle);
    Fetch, FetchRequest, Broker, serial(fetch::handle);
    ListOffsets, ListOffsetsRequest, Broker, serial(list_offsets::handle);
    OffsetForLeaderEpoch, OffsetForLeaderEpochRequest, Broker, serial(offset_for_leader_epoch::handle);
    DeleteRecords, DeleteRecordsRequest, Broker, serial(delete_records::handle);
    DescribeLogDirs, DescribeLogDirsRequest, Broker, serial(describe_log_dirs::handle);
    AlterReplicaLogDirs, AlterReplicaLogDirsRequest, Broker, serial(alter_replica_log_dirs::handle);
    ApiVersions, ApiVersionsRequest, Both, serial(api_versions::handle);

    // Topics and the cluster

    // Groups

    // Transactions

    // Settings

    // Security
}

pub fn served(listener: &Listener) -> impl Iterator<Item = &'static Api> {
    APIS.iter().filter(|api| !listener.controller || api.listeners == Listeners::Both)
}

pub fn find(key: i16, listener: &Listener) -> Option<&'static Api> {
    served(listener).find(|api| api.key as i16 == key)
}
