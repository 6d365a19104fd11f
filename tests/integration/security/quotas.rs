use std::time::{Duration, Instant};

use kafka_protocol::messages::{
    AlterClientQuotasRequest, ApiVersionsRequest, CreateTopicsRequest, DescribeClientQuotasRequest,
    MetadataRequest,
};
use serde_json::json;

use super::*;
use crate::support::http::post;
use crate::support::{Batch, topic_name, versions, wait_until};

/// Types and names. No name is the default.
type Entity<'a> = &'a [(&'a str, Option<&'a str>)];

const ANN: Entity = &[("user", Some("ann"))];

/// Sets a quota, or removes it. Returns the error code.
fn set(admin: &mut Client, entity: Entity, key: &str, limit: Option<f64>) -> i16 {
    let mut request = AlterClientQuotasRequest::default();
    let entry = add(&mut request.entries);
    for &(entity_type, name) in entity {
        let part = add(&mut entry.entity);
        (part.entity_type, part.entity_name) = (text(entity_type), name.map(text));
    }
    let op = add(&mut entry.ops);
    (op.key, op.value, op.remove) = (text(key), limit.unwrap_or(0.0), limit.is_none());
    admin.call(&request, 1).entries[0].error_code
}

/// A node on which `ann` has one quota, and both users' connections.
fn limited(key: &str, limit: f64) -> (Cluster, Client, Client) {
    let cluster = with_plain_logins().start().unwrap();
    let [mut admin, ann] = ["admin", "ann"].map(|user| Client::logged_in(cluster.address(1), user));
    admin.create_topic("t", 1);
    assert_eq!(set(&mut admin, ANN, key, Some(limit)), 0);
    (cluster, admin, ann)
}

fn batch(bytes: usize) -> Batch {
    Batch::of(&[&"x".repeat(bytes)])
}

#[test]
fn a_producer_over_its_quota_is_told_to_pause_and_made_to() {
    let (_cluster, mut admin, mut ann) = limited("producer_byte_rate", 10_000.0);
    let request = Client::produce_request("t", 0, batch(120_000));
    assert_eq!(admin.call(&request, 9).throttle_time_ms, 0);
    let started = Instant::now();
    let reply = ann.call(&request, 9);
    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    assert!((2000..2100).contains(&reply.throttle_time_ms), "{}", reply.throttle_time_ms);
    ann.metadata(&[]);
    assert!(started.elapsed() >= Duration::from_secs(2));

    assert_eq!(set(&mut admin, ANN, "producer_byte_rate", None), 0);
    assert_eq!(ann.call(&request, 9).throttle_time_ms, 0);
}

#[test]
fn a_request_that_is_forwarded_for_a_user_pauses_its_connection() {
    let (_cluster, mut admin, _ann) = limited("producer_byte_rate", 10_000.0);
    let request = admin.frame(&Client::produce_request("t", 0, batch(110_000)), 9);
    let started = Instant::now();
    for _ in 0..2 {
        admin.send_bytes(&on_behalf_of("ann", &request));
        admin.read_frame().unwrap();
    }
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_consumer_over_its_quota_gets_no_records_on_any_connection() {
    let (cluster, mut admin, mut ann) = limited("consumer_byte_rate", 1000.0);
    (0..4).for_each(|_| _ = admin.produce("t", 0, batch(30_000)));
    let request = Client::fetch_request("t", 0, 0);
    let fetch = |client: &mut Client| {
        let reply = client.call(&request, 12);
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let bytes: usize = partitions.flat_map(|p| &p.records).map(|records| records.len()).sum();
        (bytes / 30_000, reply.throttle_time_ms > 10_000)
    };
    assert_eq!(fetch(&mut ann), (1, true));
    assert_eq!(fetch(&mut Client::logged_in(cluster.address(1), "ann")), (0, true));
    assert_eq!(fetch(&mut admin), (4, false));
}

#[test]
fn http_is_told_when_to_try_again_whichever_node_leads() {
    let cluster = Cluster::start(3).unwrap();
    let (address, mut admin) = (cluster.address(1), Client::connect(cluster.address(1)));
    admin.create_topic("t", 3);
    for key in ["producer_byte_rate", "consumer_byte_rate", "controller_mutation_rate"] {
        let limit = if key.contains("byte") { 1000.0 } else { 0.1 };
        assert_eq!(set(&mut admin, &[("user", None)], key, Some(limit)), 0);
    }
    // Each node that knows of this topic knows of the quotas.
    post(&address, "/api/create", &[], json!({ "name": "burst", "partitions": 9 })).json();
    let assert_throttled = |path, body| {
        let page = post(&address, path, &[], body);
        assert!(page.status == 429 && page.head.contains("retry-after: "), "{}", page.body);
    };
    assert_throttled("/api/create", json!({ "name": "refused" }));
    for partition in 0..3 {
        let record = json!({ "partition": partition, "value": "x".repeat(50_000) });
        let send = json!({ "topic": "t", "record": record });
        post(&address, "/api/send", &[], send.clone()).json();
        assert_throttled("/api/send", send);
        let browse = json!({ "topic": "t", "partition": partition, "from": "start" });
        let page = post(&address, "/api/browse", &[], browse.clone()).json();
        assert_eq!(page["records"].as_array().unwrap().len(), 1);
        assert_throttled("/api/browse", browse);
    }
}

#[test]
fn time_spent_on_requests_is_throttled_for_at_most_a_window() {
    let (_cluster, mut admin, mut ann) = limited("request_percentage", 0.000_001);
    assert_eq!(ann.call(&MetadataRequest::default(), 12).throttle_time_ms, 1000);
    assert_eq!(admin.call(&MetadataRequest::default(), 12).throttle_time_ms, 0);
}

#[test]
fn creating_partitions_over_the_quota_is_refused() {
    let (cluster, mut admin, mut ann) = limited("controller_mutation_rate", 0.1);
    let create = |client: &mut Client, name, version| {
        let mut request = CreateTopicsRequest::default().with_timeout_ms(30_000);
        let topic = add(&mut request.topics);
        (topic.name, topic.num_partitions, topic.replication_factor) = (topic_name(name), 20, 1);
        let reply = client.call(&request, version);
        (reply.topics[0].error_code, reply.throttle_time_ms > 100_000)
    };
    assert_eq!(create(&mut ann, "burst", 7), (0, true));
    let again = || Client::logged_in(cluster.address(1), "ann");
    assert_eq!(create(&mut again(), "refused", 7), (89, true));
    assert_eq!(create(&mut again(), "old-client", 5), (0, true), "v5 does not know the error");
    assert_eq!(create(&mut admin, "unlimited", 7), (0, false));
}

#[test]
fn an_address_may_open_only_so_many_connections_a_second() {
    let cluster = Cluster::start(1).unwrap();
    let mut admin = Client::connect(cluster.address(1));
    let (entity, key) = (&[("ip", Some("127.0.0.1"))], "connection_creation_rate");
    assert_eq!(set(&mut admin, entity, key, Some(1.0)), 0);
    let served =
        || Client::connect(cluster.address(1)).try_call(&ApiVersionsRequest::default(), 0).is_ok();
    assert!(served());
    wait_until("a refusal", || !served());
    assert_eq!(set(&mut admin, entity, key, None), 0);
    assert!((0..20).all(|_| served()));
}

#[test]
fn quotas_are_checked_stored_and_found_by_filters() {
    let mut cluster = Cluster::start(1).unwrap();
    let mut admin = Client::connect(cluster.address(1));
    let (bytes, connections) = ("producer_byte_rate", "connection_creation_rate");
    let invalid: [(Entity, _, _); 9] = [
        (&[], bytes, 1.0),
        (&[("group", None)], bytes, 1.0),
        (&[("user", Some(""))], bytes, 1.0),
        (&[("user", None), ("ip", None)], connections, 1.0),
        (&[("ip", Some("not an address"))], connections, 1.0),
        (ANN, connections, 1.0),
        (ANN, bytes, 0.0),
        (ANN, bytes, 1.5),
        (ANN, "request_percentage", f64::NAN),
    ];
    for (entity, key, limit) in invalid {
        assert_eq!(set(&mut admin, entity, key, Some(limit)), 42, "{entity:?} {key} {limit}");
    }
    let valid: [Entity; 4] = [
        ANN,
        &[("user", None)],
        &[("user", Some("ann")), ("client-id", None)],
        &[("client-id", Some("app"))],
    ];
    for (entity, limit) in valid.into_iter().zip(1..) {
        assert_eq!(set(&mut admin, entity, bytes, Some(limit.into())), 0);
    }
    cluster.restart(1).unwrap();

    let mut admin = Client::connect(cluster.address(1));
    for version in versions::<DescribeClientQuotasRequest>() {
        let mut limits = |match_type, name: Option<&str>, strict| {
            let mut request = DescribeClientQuotasRequest::default().with_strict(strict);
            let user = add(&mut request.components);
            (user.entity_type, user.match_type, user._match) =
                (text("user"), match_type, name.map(text));
            let entries = admin.call(&request, version).entries?;
            Some(entries.iter().map(|entry| entry.values[0].value as i32).collect::<Vec<_>>())
        };
        assert_eq!(limits(0, Some("ann"), false), Some(vec![1, 3]));
        assert_eq!(limits(0, Some("ann"), true), Some(vec![1]));
        assert_eq!(limits(1, None, false), Some(vec![2]));
        assert_eq!(limits(2, None, false), Some(vec![2, 1, 3]));
        assert_eq!(limits(0, None, false), None);
    }
}
