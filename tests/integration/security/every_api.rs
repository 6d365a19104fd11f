//! Walks the APIs that the broker advertises, so that none can be added without its check.
//!
//! Each case names the rights that Kafka's protocol documentation and handlers ask for. With
//! exactly those the request must pass; with any one denied it must get that resource's refusal.
//! `compat/run refusals` makes the same walk beside a running Kafka.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::code::*;
use super::*;
use crate::support::{Batch, group_id, topic_name, wait_until};

/// These need no right. The lists among them are filtered, which `acls` tests.
const OPEN: [ApiKey; 6] = [
    ApiKey::ApiVersions,
    ApiKey::SaslHandshake,
    ApiKey::SaslAuthenticate,
    ApiKey::DescribeCluster,
    ApiKey::ListGroups,
    ApiKey::ListTransactions,
];

/// Any of these operations on the test's resource of this type.
type Right = (&'static [i8], i8);

struct Walk {
    admin: Client,
    ann: Client,
    covered: BTreeSet<i16>,
    faults: Vec<String>,
}

/// Checks a request of the given type and version, filled in by an optional block.
macro_rules! check {
    ($walk:ident, $type:ident, $version:literal, [$($($operation:ident)|+ on $resource:ident),+]
     $(, |$request:ident| $fill:expr)?) => {{
        let request = $type::default();
        $(let mut $request = request; $fill; let request = $request;)?
        $walk.check(&request, $version, &[$((&[$($operation),+], $resource)),+]);
    }};
}

/// Adds partition 0 of the topic `t` to a list of topics.
macro_rules! partition {
    ($topics:expr, $name:ident, $partitions:ident) => {{
        let topic = add(&mut $topics);
        topic.$name = topic_name("t");
        add(&mut topic.$partitions);
    }};
}

#[test]
fn every_api_asks_for_the_rights_that_kafka_does() {
    let cluster = with_acls().start().unwrap();
    let [admin, ann] = ["admin", "ann"].map(|user| Client::logged_in(cluster.address(1), user));
    let mut walk = Walk { admin, ann, covered: OPEN.map(|key| key as i16).into(), faults: vec![] };
    let topic_id = walk.admin.create_topic("t", 1);
    records(&mut walk, topic_id);
    groups(&mut walk, topic_id);
    transactions(&mut walk);
    settings(&mut walk);
    administration(&mut walk);
    topics(&mut walk, topic_id);

    assert!(walk.faults.is_empty(), "{}", walk.faults.join("\n"));
    let served = walk.admin.call(&ApiVersionsRequest::default(), 0).api_keys;
    let unchecked = served.iter().map(|api| api.api_key).filter(|key| !walk.covered.contains(key));
    assert_eq!(Vec::from_iter(unchecked.map(ApiKey::try_from)), [], "these APIs need a case here");
}

fn records(walk: &mut Walk, topic_id: uuid::Uuid) {
    let mut produce = Client::produce_request("t", 0, Batch::of(&["a"]));
    let mut fetch = Client::fetch_request("t", 0, 0);
    walk.check(&produce, 9, &[(&[WRITE], TOPIC)]);
    walk.check(&fetch, 12, &[(&[READ], TOPIC)]);
    (produce.topic_data[0].topic_id, fetch.topics[0].topic_id) = (topic_id, topic_id);
    walk.check(&produce, 13, &[(&[WRITE], TOPIC)]);
    walk.check(&fetch, 17, &[(&[READ], TOPIC)]);
    let in_transaction =
        Client::produce_request("t", 0, Batch::of(&["a"]).producer(7, 0, 0).transactional());
    let in_transaction = in_transaction.with_transactional_id(Some(text("x").into()));
    walk.check(&in_transaction, 9, &[(&[WRITE], TRANSACTIONAL_ID), (&[WRITE], TOPIC)]);

    walk.admin.set_acls([]);
    assert_eq!(walk.refusals(&in_transaction, 9), [53].into());

    // A reader that claims to be a replica gets the topic's refusal, not the cluster's.
    walk.admin.set_acls([acl(ALLOW, ALL, TOPIC, "t")]);
    assert_eq!(walk.refusals(&fetch.with_replica_id(2.into()), 12), [29].into());

    check!(walk, ListOffsetsRequest, 7, [DESCRIBE on TOPIC], |r| {
        r.replica_id = (-1).into();
        partition!(r.topics, name, partitions)
    });
    check!(walk, OffsetForLeaderEpochRequest, 4, [DESCRIBE on TOPIC], |r| partition!(r.topics, topic, partitions));
    check!(walk, DeleteRecordsRequest, 2, [DELETE on TOPIC], |r| partition!(r.topics, name, partitions));
    check!(walk, DescribeProducersRequest, 0, [READ on TOPIC], |r| partition!(r.topics, name, partition_indexes));
}

fn groups(walk: &mut Walk, topic_id: uuid::Uuid) {
    let g = || group_id("g");
    check!(walk, FindCoordinatorRequest, 3, [DESCRIBE on GROUP], |r| r.key = text("g"));
    check!(walk, FindCoordinatorRequest, 6, [DESCRIBE on GROUP], |r| r.coordinator_keys = vec![text("g")]);
    // The coordinator's own errors, such as an unknown group, come before a topic's refusal.
    let mut commit = OffsetCommitRequest::default().with_group_id(g());
    partition!(commit.topics, name, partitions);
    wait_until("the group", || walk.admin.call(&commit, 8).topics[0].partitions[0].error_code == 0);
    check!(walk, JoinGroupRequest, 9, [READ on GROUP], |r| r.group_id = g());
    check!(walk, SyncGroupRequest, 4, [READ on GROUP], |r| r.group_id = g());
    check!(walk, HeartbeatRequest, 4, [READ on GROUP], |r| r.group_id = g());
    check!(walk, LeaveGroupRequest, 5, [READ on GROUP], |r| r.group_id = g());
    check!(walk, DescribeGroupsRequest, 5, [DESCRIBE on GROUP], |r| r.groups = vec![g()]);
    check!(walk, ConsumerGroupDescribeRequest, 1, [DESCRIBE on GROUP], |r| r.group_ids = vec![g()]);
    check!(walk, OffsetCommitRequest, 8, [READ on GROUP, READ on TOPIC], |r| {
        r.group_id = g();
        partition!(r.topics, name, partitions)
    });
    check!(walk, OffsetCommitRequest, 10, [READ on GROUP, READ on TOPIC], |r| {
        partition!(r.topics, name, partitions);
        (r.group_id, r.topics[0].topic_id) = (g(), topic_id)
    });
    check!(walk, OffsetFetchRequest, 7, [DESCRIBE on GROUP, DESCRIBE on TOPIC], |r| {
        r.group_id = g();
        partition!(*r.topics.insert(vec![]), name, partition_indexes)
    });
    check!(walk, OffsetFetchRequest, 9, [DESCRIBE on GROUP, DESCRIBE on TOPIC], |r| {
        let group = add(&mut r.groups);
        group.group_id = g();
        partition!(*group.topics.insert(vec![]), name, partition_indexes)
    });
    check!(walk, OffsetDeleteRequest, 0, [DELETE on GROUP, READ on TOPIC], |r| {
        r.group_id = g();
        partition!(r.topics, name, partitions)
    });
    check!(walk, DeleteGroupsRequest, 2, [DELETE on GROUP], |r| r.groups_names = vec![g()]);
    check!(walk, ConsumerGroupHeartbeatRequest, 1, [READ on GROUP, DESCRIBE on TOPIC], |r| {
        (r.group_id, r.member_id, r.rebalance_timeout_ms) = (g(), text("m"), 10_000);
        (r.subscribed_topic_names, r.topic_partitions) = (Some(vec![topic_name("t")]), Some(vec![]))
    });
}

fn transactions(walk: &mut Walk) {
    let x = || TransactionalId::from(text("x"));
    check!(walk, FindCoordinatorRequest, 3, [DESCRIBE on TRANSACTIONAL_ID], |r| (r.key_type, r.key) = (1, text("x")));
    check!(walk, InitProducerIdRequest, 4, [IDEMPOTENT_WRITE on CLUSTER], |r| r.transactional_id = None);
    check!(walk, InitProducerIdRequest, 4, [WRITE on TRANSACTIONAL_ID], |r| r.transactional_id = Some(x()));
    walk.admin.set_acls([acl(ALLOW, WRITE, TOPIC, "t")]);
    let idempotent = InitProducerIdRequest::default().with_transactional_id(None);
    assert_eq!(walk.refusals(&idempotent, 4), [].into(), "writing to any topic is enough");

    check!(walk, AddPartitionsToTxnRequest, 3, [WRITE on TRANSACTIONAL_ID, WRITE on TOPIC], |r| {
        r.v3_and_below_transactional_id = x();
        partition!(r.v3_and_below_topics, name, partitions)
    });
    check!(walk, AddPartitionsToTxnRequest, 4, [CLUSTER_ACTION on CLUSTER]);
    check!(walk, AddOffsetsToTxnRequest, 3, [WRITE on TRANSACTIONAL_ID, READ on GROUP], |r| {
        (r.transactional_id, r.group_id) = (x(), group_id("g"))
    });
    check!(walk, TxnOffsetCommitRequest, 3, [WRITE on TRANSACTIONAL_ID, READ on GROUP, READ on TOPIC], |r| {
        (r.transactional_id, r.group_id) = (x(), group_id("g"));
        partition!(r.topics, name, partitions)
    });
    check!(walk, EndTxnRequest, 3, [WRITE on TRANSACTIONAL_ID], |r| r.transactional_id = x());
    check!(walk, DescribeTransactionsRequest, 0, [DESCRIBE on TRANSACTIONAL_ID], |r| r.transactional_ids = vec![x()]);
    check!(walk, WriteTxnMarkersRequest, 1, [CLUSTER_ACTION | ALTER on CLUSTER], |r| {
        partition!(add(&mut r.markers).topics, name, partition_indexes)
    });
}

fn settings(walk: &mut Walk) {
    for (code, name, resource) in [(2, "t", TOPIC), (4, "1", CLUSTER), (32, "g", GROUP)] {
        macro_rules! about {
            ($request:ident) => {{
                let entry = add(&mut $request.resources);
                (entry.resource_type, entry.resource_name) = (code, text(name));
            }};
        }
        check!(walk, DescribeConfigsRequest, 4, [DESCRIBE_CONFIGS on resource], |r| about!(r));
        check!(walk, AlterConfigsRequest, 2, [ALTER_CONFIGS on resource], |r| about!(r));
        check!(walk, IncrementalAlterConfigsRequest, 1, [ALTER_CONFIGS on resource], |r| about!(r));
    }
    check!(walk, ListConfigResourcesRequest, 1, [DESCRIBE_CONFIGS on CLUSTER]);
}

fn administration(walk: &mut Walk) {
    walk.check(&acls::describe(ANY, None), 3, &[(&[DESCRIBE], CLUSTER)]);
    check!(walk, CreateAclsRequest, 3, [ALTER on CLUSTER], |r| r.creations = vec![acl(ALLOW, READ, TOPIC, "u")]);
    check!(walk, DeleteAclsRequest, 3, [ALTER on CLUSTER], |r| r.filters = vec![acls::filter(ANY, Some("u"))]);
    check!(walk, DescribeUserScramCredentialsRequest, 0, [DESCRIBE on CLUSTER]);
    check!(walk, AlterUserScramCredentialsRequest, 0, [ALTER on CLUSTER], |r| add(&mut r.deletions));
    check!(walk, DescribeClientQuotasRequest, 1, [DESCRIBE_CONFIGS on CLUSTER]);
    check!(walk, AlterClientQuotasRequest, 1, [ALTER_CONFIGS on CLUSTER], |r| add(&mut r.entries));
    check!(walk, DescribeLogDirsRequest, 4, [DESCRIBE on CLUSTER]);
    check!(walk, AlterReplicaLogDirsRequest, 2, [ALTER on CLUSTER], |r| partition!(add(&mut r.dirs).topics, name, partitions));
    check!(walk, ElectLeadersRequest, 2, [ALTER on CLUSTER]);
    check!(walk, AlterPartitionReassignmentsRequest, 0, [ALTER on CLUSTER]);
    check!(walk, ListPartitionReassignmentsRequest, 0, [DESCRIBE on CLUSTER]);
    check!(walk, DescribeQuorumRequest, 2, [DESCRIBE on CLUSTER]);
    check!(walk, UnregisterControllerRequest, 0, [ALTER on CLUSTER], |r| r.controller_id = 99);
    check!(walk, UnregisterBrokerRequest, 0, [ALTER on CLUSTER], |r| r.broker_id = 99.into());
    check!(walk, AddRaftVoterRequest, 0, [ALTER on CLUSTER], |r| r.voter_id = 99);
    check!(walk, RemoveRaftVoterRequest, 0, [ALTER on CLUSTER], |r| r.voter_id = 99);
}

fn topics(walk: &mut Walk, topic_id: uuid::Uuid) {
    let t = || topic_name("t");
    check!(walk, MetadataRequest, 12, [DESCRIBE on TOPIC], |r| add(r.topics.insert(vec![])).name = Some(t()));
    check!(walk, MetadataRequest, 12, [DESCRIBE on TOPIC], |r| {
        let topic = add(r.topics.insert(vec![]));
        (topic.name, topic.topic_id) = (None, topic_id)
    });
    check!(walk, DescribeTopicPartitionsRequest, 0, [DESCRIBE on TOPIC], |r| add(&mut r.topics).name = t());
    check!(walk, CreatePartitionsRequest, 3, [ALTER on TOPIC], |r| add(&mut r.topics).name = t());
    check!(walk, CreateTopicsRequest, 4, [CREATE on TOPIC], |r| add(&mut r.topics).name = t());
    check!(walk, DeleteTopicsRequest, 6, [DELETE on TOPIC], |r| add(&mut r.topics).topic_id = topic_id);
    walk.admin.create_topic("t", 1);
    check!(walk, DeleteTopicsRequest, 5, [DELETE on TOPIC], |r| r.topic_names = vec![t()]);
    check!(walk, MetadataRequest, 12, [CREATE on TOPIC, DESCRIBE on TOPIC], |r| {
        r.allow_auto_topic_creation = true;
        add(r.topics.insert(vec![])).name = Some(t())
    });
}

/// The name of the test's resource of a type, and the code that refuses access to it.
fn resource(resource_type: i8) -> (&'static str, i16) {
    match resource_type {
        TOPIC => ("t", 29),
        GROUP => ("g", 30),
        CLUSTER => ("kafka-cluster", 31),
        _ => ("x", 53),
    }
}

impl Walk {
    fn check<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        request: &R,
        version: i16,
        rights: &[Right],
    ) {
        self.covered.insert(R::KEY);
        let rule = |permission, operation, kind| acl(permission, operation, kind, resource(kind).0);
        let mut attempt = |acls: Vec<_>, expected: BTreeSet<i16>| {
            self.admin.set_acls(acls);
            let refusals = self.refusals(request, version);
            if refusals != expected {
                let api = ApiKey::try_from(R::KEY).unwrap();
                self.faults.push(format!("{api:?} v{version}: {refusals:?}, not {expected:?}"));
            }
        };
        for &(operations, kind) in rights {
            let everything = rights.iter().map(|&(_, kind)| rule(ALLOW, ALL, kind));
            let denials = operations.iter().map(|&operation| rule(DENY, operation, kind));
            attempt(everything.chain(denials).collect(), [resource(kind).1].into());
        }
        let grants = rights.iter().map(|&(operations, kind)| rule(ALLOW, operations[0], kind));
        attempt(grants.collect(), [].into());
    }

    /// The authorization errors anywhere in the reply that `ann` gets.
    fn refusals<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        request: &R,
        version: i16,
    ) -> BTreeSet<i16> {
        let reply = format!("{:?}", self.ann.call(request, version));
        let has = |code: &i16| {
            [",", " "].iter().any(|end| reply.contains(&format!("error_code: {code}{end}")))
        };
        [29, 30, 31, 53].into_iter().filter(has).collect()
    }
}
