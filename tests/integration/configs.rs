//! Describing, altering and listing settings.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};
use klamm::Cluster;

use crate::support::{Batch, Client, text, versions};

type Resource<'a> = (i8, &'a str);
type Edit<'a> = (&'a str, i8, Option<&'a str>);

const TOPIC: Resource = (2, "t");
const BROKER: Resource = (4, "1");
const ALL_BROKERS: Resource = (4, "");
const GROUP: Resource = (32, "g");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

mod source {
    pub const TOPIC: i8 = 1;
    pub const BROKER: i8 = 2;
    pub const ALL_BROKERS: i8 = 3;
    pub const FILE: i8 = 4;
    pub const DEFAULT: i8 = 5;
    pub const GROUP: i8 = 8;
}

fn start(settings: &[(&str, &str)]) -> (Cluster, Client) {
    let builder =
        settings.iter().fold(Cluster::builder(), |builder, (key, value)| builder.set(key, value));
    let cluster = builder.start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    (cluster, client)
}

fn describe(
    client: &mut Client,
    (kind, name): Resource,
    keys: &[&str],
    version: i16,
) -> DescribeConfigsResult {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys.iter().map(|key| text(key)).collect()));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true)
        .with_include_documentation(version >= 3);
    client.call(&request, version).results.remove(0)
}

fn entry(client: &mut Client, resource: Resource, key: &str) -> DescribeConfigsResourceResult {
    describe(client, resource, &[key], 4).configs.remove(0)
}

#[track_caller]
fn assert_value(client: &mut Client, resource: Resource, key: &str, value: &str, source: i8) {
    let entry = entry(client, resource, key);
    assert_eq!((entry.value.as_deref(), entry.config_source), (Some(value), source));
}

fn edits((kind, name): Resource, edits: &[Edit]) -> incremental::AlterConfigsResource {
    let edit = |&(key, operation, value): &Edit| {
        incremental::AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(operation)
            .with_value(value.map(text))
    };
    incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(edit).collect())
}

fn alter(
    client: &mut Client,
    resource: Resource,
    changes: &[Edit],
) -> Result<(), (ResponseError, String)> {
    let request =
        IncrementalAlterConfigsRequest::default().with_resources(vec![edits(resource, changes)]);
    let response = client.call(&request, 1).responses.remove(0);
    response
        .error_code
        .err()
        .map_or(Ok(()), |code| Err((code, response.error_message.unwrap().to_string())))
}

#[test]
fn each_kind_of_resource_is_described_at_every_version() {
    let (_cluster, mut client) = start(&[]);
    for version in versions::<DescribeConfigsRequest>() {
        for (resource, key) in [
            (TOPIC, "remote.storage.enable"),
            (BROKER, "num.partitions"),
            (GROUP, "consumer.session.timeout.ms"),
        ] {
            let described = describe(&mut client, resource, &[], version);
            let entry = described.configs.iter().find(|entry| entry.name.as_str() == key).unwrap();
            assert_eq!(
                (entry.config_source, entry.read_only),
                (source::DEFAULT, resource == BROKER)
            );
            assert_eq!(entry.config_type != 0, version >= 3);
            assert_eq!(
                entry.documentation.as_ref().is_some_and(|doc| !doc.is_empty()),
                version >= 3
            );
        }
        let error = |client: &mut Client, resource| {
            describe(client, resource, &[], version).error_code.err()
        };
        assert_eq!(error(&mut client, (2, "missing")), Some(UnknownTopicOrPartition));
        assert_eq!(error(&mut client, (2, "no/such")), Some(InvalidTopicException));
        for resource in [(4, "2"), (4, "one"), (32, ""), (8, "1"), (99, "x")] {
            assert_eq!(error(&mut client, resource), Some(InvalidRequest));
        }
    }
}

#[test]
fn synonyms_list_every_layer_with_the_one_in_force_first() {
    let (_cluster, mut client) = start(&[("message.max.bytes", "4000")]);
    client.set_configs(4, "", &[("message.max.bytes", "3000")]);
    client.set_configs(4, "1", &[("message.max.bytes", "2000")]);
    client.set_configs(2, "t", &[("max.message.bytes", "1000")]);
    let synonyms = entry(&mut client, TOPIC, "max.message.bytes").synonyms;
    let seen: Vec<_> =
        synonyms.iter().map(|s| (s.name.as_str(), s.value.as_deref().unwrap(), s.source)).collect();
    assert_eq!(
        seen,
        [
            ("max.message.bytes", "1000", source::TOPIC),
            ("message.max.bytes", "2000", source::BROKER),
            ("message.max.bytes", "3000", source::ALL_BROKERS),
            ("message.max.bytes", "4000", source::FILE),
            ("message.max.bytes", "1048588", source::DEFAULT),
        ]
    );
    assert_value(&mut client, ALL_BROKERS, "message.max.bytes", "3000", source::ALL_BROKERS);
}

#[test]
fn a_value_equal_to_the_default_is_still_an_override() {
    let (_cluster, mut client) = start(&[]);
    client.set_configs(2, "t", &[("retention.ms", "604800000")]);
    assert_value(&mut client, TOPIC, "retention.ms", "604800000", source::TOPIC);
    alter(&mut client, TOPIC, &[("retention.ms", DELETE, None)]).unwrap();
    assert_value(&mut client, TOPIC, "retention.ms", "604800000", source::DEFAULT);
}

#[test]
fn lists_are_appended_to_and_subtracted_from() {
    let (_cluster, mut client) = start(&[]);
    for (operation, value, expected) in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact, delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
        (SUBTRACT, "compact", ""),
    ] {
        alter(&mut client, TOPIC, &[("cleanup.policy", operation, Some(value))]).unwrap();
        assert_value(&mut client, TOPIC, "cleanup.policy", expected, source::TOPIC);
    }
}

#[test]
fn a_bad_change_names_its_cause_and_changes_nothing() {
    let (_cluster, mut client) = start(&[]);
    for (resource, edit, code, cause) in [
        (TOPIC, ("retention.ms", SET, Some("soon")), InvalidConfig, "retention.ms"),
        (TOPIC, ("retension.ms", SET, Some("1")), InvalidConfig, "retension.ms"),
        (TOPIC, ("retention.ms", APPEND, Some("1")), InvalidConfig, "not a list"),
        (TOPIC, ("remote.storage.enable", SET, Some("true")), InvalidConfig, "tiered storage"),
        (TOPIC, ("max.compaction.lag.ms", SET, Some("1")), InvalidConfig, "must not exceed"),
        (TOPIC, ("retention.ms", SET, None), InvalidRequest, "null"),
        (TOPIC, ("retention.ms", 9, Some("1")), InvalidRequest, "operation"),
        (TOPIC, ("min.compaction.lag.ms", DELETE, None), InvalidRequest, "twice"),
        ((2, "missing"), ("retention.ms", SET, Some("1")), UnknownTopicOrPartition, "missing"),
        (BROKER, ("node.id", SET, Some("2")), InvalidRequest, "node.id"),
        (BROKER, ("min.insync.replicas", SET, Some("2")), InvalidConfig, "all brokers"),
        (ALL_BROKERS, ("log.retention.ms", SET, Some("-2")), InvalidRequest, "at least -1"),
    ] {
        let (error, message) =
            alter(&mut client, resource, &[("min.compaction.lag.ms", SET, Some("5")), edit])
                .unwrap_err();
        assert!(error == code && message.contains(cause), "{edit:?}: {error}: {message}");
    }
    assert_value(&mut client, TOPIC, "min.compaction.lag.ms", "0", source::DEFAULT);
}

#[test]
fn resources_of_one_request_succeed_or_fail_alone() {
    let (_cluster, mut client) = start(&[]);
    let retention = edits(TOPIC, &[("retention.ms", SET, Some("1"))]);
    let session = |ms| [("consumer.session.timeout.ms", SET, Some(ms))];
    let resources = vec![
        retention.clone(),
        edits(GROUP, &session("50000")),
        retention,
        edits((32, "h"), &session("1")),
    ];
    for (version, validate_only) in versions::<IncrementalAlterConfigsRequest>().zip([true, false])
    {
        assert_value(&mut client, GROUP, "consumer.session.timeout.ms", "45000", source::DEFAULT);
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.clone());
        let responses = client.call(&request.with_validate_only(validate_only), version).responses;
        let errors: Vec<_> = responses.iter().map(|response| response.error_code.err()).collect();
        assert_eq!(errors, [Some(InvalidRequest), None, Some(InvalidRequest), Some(InvalidConfig)]);
    }
    assert_value(&mut client, GROUP, "consumer.session.timeout.ms", "50000", source::GROUP);
}

#[test]
fn the_older_request_replaces_all_overrides() {
    let (_cluster, mut client) = start(&[]);
    for version in versions::<AlterConfigsRequest>() {
        client.set_configs(2, "t", &[("retention.ms", "1"), ("flush.ms", "1")]);
        let config = whole::AlterableConfig::default()
            .with_name(text("flush.ms"))
            .with_value(Some(text("2")));
        let resource = whole::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text("t"));
        let request = AlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![config])]);
        assert_eq!(client.call(&request, version).responses[0].error_code, 0);
        assert_value(&mut client, TOPIC, "flush.ms", "2", source::TOPIC);
        assert_value(&mut client, TOPIC, "retention.ms", "604800000", source::DEFAULT);
    }
}

#[test]
fn changes_apply_at_once_on_every_node_and_survive_a_restart() {
    let mut cluster = Cluster::start(3).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 3);
    let errors = |client: &mut Client| {
        let large = Batch::of(&[[0; 2000]]);
        [0, 1, 2].map(|n| client.leader("t", n).try_produce("t", n, large.clone()).error_code.err())
    };
    assert_eq!(errors(&mut client), [None; 3]);
    client.set_configs(4, "", &[("message.max.bytes", "1000")]);
    assert_eq!(errors(&mut client), [Some(MessageTooLarge); 3]);
    client.set_configs(2, "t", &[("max.message.bytes", "3000")]);
    assert_eq!(errors(&mut client), [None; 3]);

    cluster.restart(2).unwrap();
    let mut client = Client::connect(cluster.address(2));
    assert_value(&mut client, (4, "2"), "message.max.bytes", "1000", source::ALL_BROKERS);
    assert_value(&mut client, TOPIC, "max.message.bytes", "3000", source::TOPIC);
    assert_value(&mut client, TOPIC, "min.insync.replicas", "2", source::DEFAULT);
    assert_value(&mut client, (4, "2"), "default.replication.factor", "3", source::DEFAULT);
}

#[test]
fn passwords_and_unknown_values_are_withheld() {
    let (_cluster, mut client) = start(&[("ssl.key.password", "hunter2")]);
    client.set_configs(4, "1", &[("plugin.token", "hunter2")]);
    assert!(entry(&mut client, BROKER, "ssl.key.password").is_sensitive);
    assert!(entry(&mut client, BROKER, "plugin.token").is_sensitive);
    assert!(!format!("{:?}", describe(&mut client, BROKER, &[], 4)).contains("hunter2"));
}

#[test]
fn resources_are_listed_by_type() {
    let (_cluster, mut client) = start(&[]);
    client.set_configs(32, "g", &[("consumer.session.timeout.ms", "50000")]);
    let mut list = |types: &[i8], version| {
        let request = ListConfigResourcesRequest::default().with_resource_types(types.to_vec());
        let response = client.call(&request, version);
        let names: Vec<_> =
            response.config_resources.iter().map(|r| r.resource_name.to_string()).collect();
        (response.error_code.err(), names.join(" "))
    };
    assert_eq!(list(&[], 1), (None, "1 t g".to_owned()));
    assert_eq!(list(&[32], 1), (None, "g".to_owned()));
    assert_eq!(list(&[], 0), (None, String::new()));
    assert_eq!(list(&[99], 1), (Some(UnsupportedVersion), String::new()));
}

#[test]
fn a_compressed_record_is_limited_by_its_decompressed_size() {
    let (_cluster, mut client) = start(&[("max.decompressed.message.bytes", "1000")]);
    let mut produce = |size: usize, attributes| {
        let batch = Batch { attributes, ..Batch::of(&[vec![0; size], vec![0; size]]) };
        client.try_produce("t", 0, batch).error_code.err()
    };
    assert_eq!(
        [produce(900, 4), produce(1100, 4), produce(1100, 0)],
        [None, Some(InvalidRecord), None]
    );
}

#[test]
fn appends_at_the_same_moment_are_all_kept() {
    const KEY: &str = "leader.replication.throttled.replicas";
    let (cluster, mut client) = start(&[]);
    let appending = (0..8).map(|partition| {
        let mut client = Client::connect(cluster.address(1));
        let resource = edits(TOPIC, &[(KEY, APPEND, Some(&format!("{partition}:1")))]);
        client.send(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]), 1);
        client
    });
    for mut client in appending.collect::<Vec<_>>() {
        assert_eq!(
            client.receive::<IncrementalAlterConfigsRequest>(1).1.responses[0].error_code,
            0
        );
    }
    assert_eq!(entry(&mut client, TOPIC, KEY).value.unwrap().split(',').count(), 8);
}
