//! The APIs that Klamm serves. Dispatch, ApiVersions and the compatibility page all read this.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{HeaderVersion, Message, VersionRange};

use super::dispatch::Respond;
use super::*;
use crate::config::Listener;
use crate::memory::{Budget, recalled};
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
            handler: apis!(@$kind $key, messages::$request, $handle),
        }),*];
    };
    // It becomes a session at once, and is charged as one.
    (@serial Fetch, $request:ty, $handle:path) => {
        Handler::Serial(|cx, mut body| Box::pin(async move {
            let request: $request = wire::decode(&mut body, cx.version)?;
            drop(body);
            let response = cx.timed(pin!($handle(&cx, request))).await;
            throttled!(Fetch, response, cx).into_reply(&cx)
        }))
    };
    (@serial $key:ident, $request:ty, $handle:path) => {
        Handler::Serial(|cx, body| Box::pin(async move {
            let (request, charge) = cx.decode::<$request>(body).await?;
            let handler = pin!($handle(&cx, request));
            let response = tokio::select! {
                biased;
                response = cx.timed(handler) => response,
                () = Budget::recalls(charge.as_ref()) => return Err(recalled("parked request")),
            };
            throttled!($key, response, cx).into_reply(&cx)
        }))
    };
    (@pipelined $key:ident, $request:ty, $handle:path) => {
        Handler::Pipelined(|cx, body| Box::pin(async move {
            let (request, charge) = cx.decode::<$request>(body).await?;
            let response = cx.timed(pin!($handle(&cx, request))).await;
            let reply = async move {
                let _charge = charge;
                throttled!($key, response.await, cx).into_reply(&cx)
            };
            Ok(Box::pin(reply) as Pending)
        }))
    };
}

/// Puts the client's pause into a response, unless it has no field for one.
#[rustfmt::skip]
macro_rules! throttled {
    (DescribeQuorum, $response:expr, $cx:ident) => { $response };
    (SaslAuthenticate, $response:expr, $cx:ident) => { $response };
    (SaslHandshake, $response:expr, $cx:ident) => { $response };
    (WriteTxnMarkers, $response:expr, $cx:ident) => { $response };
    ($key:ident, $response:expr, $cx:ident) => {
        $response.with_throttle_time_ms($cx.throttle_time_ms())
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
    AlterPartitionReassignments, AlterPartitionReassignmentsRequest, Both, serial(topics::alter_partition_reassignments::handle);
    CreatePartitions, CreatePartitionsRequest, Both, serial(topics::create_partitions::handle);
    CreateTopics, CreateTopicsRequest, Both, serial(topics::create_topics::handle);
    DeleteTopics, DeleteTopicsRequest, Both, serial(topics::delete_topics::handle);
    DescribeTopicPartitions, DescribeTopicPartitionsRequest, Broker, serial(topics::describe_topic_partitions::handle);
    ElectLeaders, ElectLeadersRequest, Both, serial(topics::elect_leaders::handle);
    ListPartitionReassignments, ListPartitionReassignmentsRequest, Both, serial(topics::list_partition_reassignments::handle);
    Metadata, MetadataRequest, Broker, serial(topics::metadata::handle);
    AddRaftVoter, AddRaftVoterRequest, Both, serial(cluster::add_raft_voter::handle);
    DescribeCluster, DescribeClusterRequest, Both, serial(cluster::describe_cluster::handle);
    DescribeQuorum, DescribeQuorumRequest, Both, serial(cluster::describe_quorum::handle);
    RemoveRaftVoter, RemoveRaftVoterRequest, Both, serial(cluster::remove_raft_voter::handle);
    UnregisterBroker, UnregisterBrokerRequest, Both, serial(cluster::unregister_broker::handle);
    UnregisterController, UnregisterControllerRequest, Both, serial(cluster::unregister_controller::handle);

    // Groups
    ConsumerGroupDescribe, ConsumerGroupDescribeRequest, Broker, serial(groups::consumer_group_describe::handle);
    ConsumerGroupHeartbeat, ConsumerGroupHeartbeatRequest, Broker, serial(groups::consumer_group_heartbeat::handle);
    DeleteGroups, DeleteGroupsRequest, Broker, serial(groups::delete_groups::handle);
    DescribeGroups, DescribeGroupsRequest, Broker, serial(groups::describe_groups::handle);
    FindCoordinator, FindCoordinatorRequest, Broker, serial(groups::find_coordinator::handle);
    Heartbeat, HeartbeatRequest, Broker, serial(groups::heartbeat::handle);
    JoinGroup, JoinGroupRequest, Broker, serial(groups::join_group::handle);
    LeaveGroup, LeaveGroupRequest, Broker, serial(groups::leave_group::handle);
    ListGroups, ListGroupsRequest, Broker, serial(groups::list_groups::handle);
    OffsetCommit, OffsetCommitRequest, Broker, pipelined(groups::offset_commit::handle);
    OffsetDelete, OffsetDeleteRequest, Broker, serial(groups::offset_delete::handle);
    OffsetFetch, OffsetFetchRequest, Broker, serial(groups::offset_fetch::handle);
    SyncGroup, SyncGroupRequest, Broker, serial(groups::sync_group::handle);
    TxnOffsetCommit, TxnOffsetCommitRequest, Broker, serial(groups::txn_offset_commit::handle);

    // Transactions
    AddOffsetsToTxn, AddOffsetsToTxnRequest, Broker, serial(transactions::add_offsets_to_txn::handle);
    AddPartitionsToTxn, AddPartitionsToTxnRequest, Broker, serial(transactions::add_partitions_to_txn::handle);
    DescribeProducers, DescribeProducersRequest, Broker, serial(transactions::describe_producers::handle);
    DescribeTransactions, DescribeTransactionsRequest, Broker, serial(transactions::describe_transactions::handle);
    EndTxn, EndTxnRequest, Broker, serial(transactions::end_txn::handle);
    InitProducerId, InitProducerIdRequest, Broker, serial(transactions::init_producer_id::handle);
    ListTransactions, ListTransactionsRequest, Broker, serial(transactions::list_transactions::handle);
    WriteTxnMarkers, WriteTxnMarkersRequest, Broker, serial(transactions::write_txn_markers::handle);

    // Settings
    AlterConfigs, AlterConfigsRequest, Both, serial(configs::alter_configs::handle);
    DescribeConfigs, DescribeConfigsRequest, Both, serial(configs::describe_configs::handle);
    IncrementalAlterConfigs, IncrementalAlterConfigsRequest, Both, serial(configs::incremental_alter_configs::handle);
    ListConfigResources, ListConfigResourcesRequest, Broker, serial(configs::list_config_resources::handle);

    // Security
    AlterClientQuotas, AlterClientQuotasRequest, Both, serial(security::alter_client_quotas::handle);
    AlterUserScramCredentials, AlterUserScramCredentialsRequest, Both, serial(security::alter_user_scram_credentials::handle);
    CreateAcls, CreateAclsRequest, Both, serial(security::create_acls::handle);
    DeleteAcls, DeleteAclsRequest, Both, serial(security::delete_acls::handle);
    DescribeAcls, DescribeAclsRequest, Both, serial(security::describe_acls::handle);
    DescribeClientQuotas, DescribeClientQuotasRequest, Both, serial(security::describe_client_quotas::handle);
    DescribeUserScramCredentials, DescribeUserScramCredentialsRequest, Both, serial(security::describe_user_scram_credentials::handle);
    SaslAuthenticate, SaslAuthenticateRequest, Both, serial(security::sasl_authenticate::handle);
    SaslHandshake, SaslHandshakeRequest, Both, serial(security::sasl_handshake::handle);
}

pub fn served(listener: &Listener) -> impl Iterator<Item = &'static Api> {
    APIS.iter().filter(|api| !listener.controller || api.listeners == Listeners::Both)
}

pub fn find(key: i16, listener: &Listener) -> Option<&'static Api> {
    served(listener).find(|api| api.key as i16 == key)
}

#[test]
fn the_compatibility_page_lists_what_is_served() {
    let mut apis: Vec<_> = APIS.iter().collect();
    apis.sort_by_key(|api| api.key as i16);
    let mut table =
        "| Key | Request | Versions | On controller listeners too |\n|---|---|---|---|\n"
            .to_owned();
    for Api { key, versions: VersionRange { min, max }, listeners, .. } in apis {
        let both = if *listeners == Listeners::Both { "yes" } else { "" };
        table += &format!("| {} | {key:?} | {min}-{max} | {both} |\n", *key as i16);
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/compatibility.md");
    let page = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (start, end) = ("<!-- api-table:start -->\n", "<!-- api-table:end -->");
    let (before, rest) = page.split_once(start).unwrap();
    let (listed, after) = rest.split_once(end).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, [before, start, &table, end, after].concat()).unwrap();
    }
    assert!(listed == table, "run UPDATE_DOCS=1 cargo test --lib page");
}
