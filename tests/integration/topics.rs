//! Metadata, and creating, growing, describing and deleting topics.

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use klamm::Cluster;
use uuid::Uuid;

use crate::support::{Batch, Client, text, topic_name, versions, wait_for};

fn one_node() -> (Cluster, Client) {
    let cluster = Cluster::start(1).unwrap();
    let client = Client::connect(cluster.address(1));
    (cluster, client)
}

fn creatable(name: &str, partitions: i32, factor: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(factor)
}

fn assigned(name: &str, partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignment = |&(index, ids): &(i32, &[i32])| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(ids.iter().map(|&id| BrokerId(id)).collect())
    };
    creatable(name, -1, -1).with_assignments(partitions.iter().map(assignment).collect())
}

fn create(
    client: &mut Client,
    topics: Vec<CreatableTopic>,
    validate_only: bool,
) -> Vec<CreatableTopicResult> {
    client
        .call(
            &CreateTopicsRequest::default().with_topics(topics).with_validate_only(validate_only),
            7,
        )
        .topics
}

fn asking_for(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

#[test]
fn a_null_list_means_all_topics_and_an_empty_one_none_except_in_version_0() {
    let (cluster, mut client) = one_node();
    client.create_topic("a", 2);
    for version in versions::<MetadataRequest>() {
        let empty = client.call(&asking_for(&[]), version);
        assert_eq!(empty.topics.len(), usize::from(version == 0), "v{version}");
        assert_eq!(
            format!("{}:{}", empty.brokers[0].host, empty.brokers[0].port),
            cluster.address(1)
        );
        if version > 0 {
            let all = client.call(&MetadataRequest::default().with_topics(None), version);
            assert_eq!((all.controller_id.0, all.topics[0].partitions.len()), (1, 2), "v{version}");
        }
    }
}

#[test]
fn asking_for_a_missing_topic_creates_it_and_never_calls_it_unknown() {
    let cluster = Cluster::builder().set("num.partitions", 3).start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    for version in versions::<MetadataRequest>() {
        let name = format!("made-by-v{version}");
        let topic = wait_for("the topic", || {
            let topic = client.call(&asking_for(&[&name, &name]), version).topics.remove(0);
            (topic.error_code != Error::LeaderNotAvailable.code()).then_some(topic)
        });
        assert_eq!((topic.error_code, topic.partitions.len()), (0, 3), "v{version}");
    }
    assert_eq!(client.topic("not-asked").error_code, Error::UnknownTopicOrPartition.code());
    assert_eq!(
        client.call(&asking_for(&["a/b"]), 12).topics[0].error_code,
        Error::InvalidTopicException.code()
    );
}

#[test]
fn auto_creation_and_deletion_can_be_turned_off() {
    let settings = Cluster::builder()
        .set("auto.create.topics.enable", false)
        .set("delete.topic.enable", false);
    let cluster = settings.start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    assert_eq!(
        client.call(&asking_for(&["t"]), 12).topics[0].error_code,
        Error::UnknownTopicOrPartition.code()
    );
    client.create_topic("t", 1);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]);
    assert_eq!(client.call(&delete, 2).responses[0].error_code, Error::InvalidRequest.code());
    assert_eq!(
        client.call(&delete, 3).responses[0].error_code,
        Error::TopicDeletionDisabled.code()
    );
}

#[test]
fn topic_ids_select_from_version_12() {
    let (_cluster, mut client) = one_node();
    let by_id = |id| MetadataRequestTopic::default().with_name(None).with_topic_id(id);
    let ids = vec![by_id(client.create_topic("t", 1)), by_id(Uuid::max())];
    let request = MetadataRequest::default().with_topics(Some(ids));
    let topics = client.call(&request, 12).topics;
    assert_eq!(topics[0].name, Some(topic_name("t")));
    assert_eq!((topics[1].error_code, &topics[1].name), (Error::UnknownTopicId.code(), &None));
    assert_eq!(client.call(&request, 11).topics[0].error_code, Error::InvalidRequest.code());
}

#[test]
fn every_broker_serves_a_topic_when_its_creation_returns() {
    let cluster = Cluster::start(3).unwrap();
    let mut clients: Vec<_> =
        cluster.ids().map(|id| Client::connect(cluster.address(id))).collect();
    for round in 0..9 {
        let name = format!("t{round}");
        clients[round % 3].create_topic(&name, 1);
        for client in &mut clients {
            assert_eq!(client.topic(&name).partitions[0].isr_nodes.len(), 3);
        }
        let leader = clients[0].topic(&name).partitions[0].leader_id.0;
        assert_eq!(clients[leader as usize - 1].produce(&name, 0, Batch::of(&["first"])), 0);
    }
}

#[test]
fn topics_are_created_grown_and_deleted_at_every_version() {
    let (_cluster, mut client) = one_node();
    for (round, version) in (0..).zip(versions::<CreateTopicsRequest>()) {
        let request = CreateTopicsRequest::default().with_topics(vec![creatable("t", 2, -1)]);
        assert_eq!(client.call(&request, version).topics[0].error_code, 0);
        assert_eq!(client.produce("t", 1, Batch::of(&["only in this incarnation"])), 0);

        let more = CreatePartitionsTopic::default()
            .with_name(topic_name("t"))
            .with_count(5)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![more]);
        assert_eq!(client.call(&request, round % 4).results[0].error_code, 0);
        assert_eq!(client.topic("t").partitions.len(), 5);

        let request = match round + 1 {
            6 => DeleteTopicsRequest::default().with_topics(vec![
                DeleteTopicState::default().with_topic_id(client.topic("t").topic_id),
            ]),
            _ => DeleteTopicsRequest::default().with_topic_names(vec![topic_name("t")]),
        };
        let deleted = client.call(&request, round + 1).responses.remove(0);
        assert_eq!((deleted.error_code, deleted.name), (0, Some(topic_name("t"))));
        let gone =
            if round + 1 == 6 { Error::UnknownTopicId } else { Error::UnknownTopicOrPartition };
        assert_eq!(client.call(&request, round + 1).responses[0].error_code, gone.code());
    }
}

#[test]
fn each_invalid_topic_fails_alone_with_its_cause_also_when_only_validating() {
    let (_cluster, mut client) = one_node();
    client.create_topic("taken.name", 1);
    let with_config = |name, key, value: Option<&str>| {
        let config =
            CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text));
        creatable(name, 1, 1).with_configs(vec![config])
    };
    let cases = [
        (creatable("taken.name", 1, 1), Error::TopicAlreadyExists),
        (creatable("taken_name", 1, 1), Error::InvalidTopicException),
        (creatable("..", 1, 1), Error::InvalidTopicException),
        (creatable(&"x".repeat(250), 1, 1), Error::InvalidTopicException),
        (creatable("__cluster_metadata", 1, 1), Error::InvalidRequest),
        (creatable("a", 0, 1), Error::InvalidPartitions),
        (creatable("b", 1, -2), Error::InvalidReplicationFactor),
        (creatable("c", 1, 2), Error::InvalidReplicationFactor),
        (assigned("d", &[(1, &[1])]), Error::InvalidReplicaAssignment),
        (assigned("e", &[(0, &[7])]), Error::InvalidReplicaAssignment),
        (assigned("f", &[(0, &[1])]).with_num_partitions(1), Error::InvalidRequest),
        (with_config("g", "retention.ms", Some("soon")), Error::InvalidConfig),
        (with_config("h", "retention.ms", None), Error::InvalidConfig),
        (with_config("i", "no.such.key", Some("1")), Error::InvalidConfig),
        (creatable("twice", 1, 1), Error::InvalidRequest),
    ];
    for validate_only in [true, false] {
        let rest = [
            creatable("twice", 1, 1),
            with_config("good", "retention.ms", Some("5")).with_num_partitions(-1),
        ];
        let topics = cases.iter().map(|case| case.0.clone()).chain(rest).collect();
        let mut results = create(&mut client, topics, validate_only);
        let good = results.pop().unwrap();
        assert_eq!((good.error_code, good.num_partitions, good.replication_factor), (0, 1, 1));
        let retention = good
            .configs
            .unwrap()
            .into_iter()
            .find(|config| &*config.name == "retention.ms")
            .unwrap();
        assert_eq!((retention.value, retention.config_source), (Some(text("5")), 1));
        assert_eq!(results.len(), cases.len());
        for (result, (topic, error)) in results.iter().zip(&cases) {
            assert_eq!((&result.name, result.error_code), (&topic.name, error.code()));
            assert!(result.error_message.as_ref().is_some_and(|message| !message.is_empty()));
        }
        assert_eq!(client.topic("good").error_code == 0, !validate_only);
    }
    let huge = create(&mut client, vec![creatable("huge", i32::MAX, 1)], false);
    assert_eq!(huge[0].error_code, Error::PolicyViolation.code());
}

#[test]
fn partitions_can_only_be_added_and_only_in_bounded_steps() {
    let (_cluster, mut client) = one_node();
    client.create_topic("t", 2);
    let on =
        |id| Some(vec![CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(id)])]);
    for (name, count, assignments, error) in [
        ("t", 2, None, Error::InvalidPartitions.code()),
        ("t", -1, None, Error::InvalidPartitions.code()),
        ("t", i32::MAX, None, Error::PolicyViolation.code()),
        ("t", 4, on(1), Error::InvalidReplicaAssignment.code()),
        ("t", 3, on(2), Error::InvalidReplicaAssignment.code()),
        ("u", 3, None, Error::UnknownTopicOrPartition.code()),
        ("t", 3, on(1), 0),
    ] {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(assignments)]);
        assert_eq!(
            client.call(&request.with_validate_only(true), 3).results[0].error_code,
            error,
            "{count}"
        );
    }
    assert_eq!(client.topic("t").partitions.len(), 2);
}

#[test]
fn partitions_are_described_page_by_page() {
    let (_cluster, mut client) = one_node();
    for (name, partitions) in [("c", 1), ("a", 3), ("b", 1)] {
        client.create_topic(name, partitions);
    }
    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let response = client.call(&request, 0);
        let page = response.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|p| format!("{}{}", topic.name.as_ref().unwrap().0, p.partition_index))
        });
        pages.push(page.collect::<Vec<_>>().join(" "));
        let Some(next) = response.next_cursor else { break };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
    assert_eq!(pages, ["a0 a1", "a2 b0", "c0"]);

    request.topics = vec![TopicRequest::default().with_name(topic_name("missing"))];
    assert_eq!(client.call(&request, 0).topics[0].error_code, Error::InvalidRequest.code());
    request.cursor = None;
    assert_eq!(
        client.call(&request, 0).topics[0].error_code,
        Error::UnknownTopicOrPartition.code()
    );
}
