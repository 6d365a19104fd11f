//! Fetch: limits, long polls and sessions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest, FetchResponse};
use klamm::Cluster;
use uuid::Uuid;

use crate::support::{Batch, Client, PATIENCE, decode_records, topic_name, versions};

/// A broker with topic `t` of three partitions.
struct Setup {
    cluster: Cluster,
    client: Client,
    topic_id: Uuid,
}

impl Setup {
    fn new() -> Self {
        Self::on(Cluster::start(1).unwrap())
    }

    fn on(cluster: Cluster) -> Self {
        let mut client = Client::connect(cluster.address(1));
        let topic_id = client.create_topic("t", 3);
        Self { cluster, client, topic_id }
    }

    /// Names the topic both ways, so that it fits every version.
    fn request(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(topic_name("t")).with_topic_id(self.topic_id);
        let topics = (!positions.is_empty()).then(|| topic.with_partitions(partitions.collect()));
        FetchRequest::default().with_topics(topics.into_iter().collect())
    }

    fn open_session(&mut self, max_bytes: i32) -> (i32, FetchResponse) {
        let request =
            self.request(&[(0, 0), (1, 0), (2, 0)]).with_session_epoch(0).with_max_bytes(max_bytes);
        let response = self.client.call(&request, 16);
        assert_ne!(response.session_id, 0);
        (response.session_id, response)
    }

    fn incremental(&self, session_id: i32, epoch: i32, positions: &[(i32, i64)]) -> FetchRequest {
        self.request(positions).with_session_id(session_id).with_session_epoch(epoch)
    }
}

fn parked(request: FetchRequest) -> FetchRequest {
    request.with_min_bytes(1).with_max_wait_ms(2 * PATIENCE.as_millis() as i32)
}

fn partitions(response: &FetchResponse) -> impl Iterator<Item = &PartitionData> {
    response.responses.iter().flat_map(|topic| &topic.partitions)
}

/// Each partition in the response, with the offsets of its records.
fn contents(response: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let offsets = |data: &PartitionData| {
        decode_records(data.records.as_ref().unwrap())
            .0
            .iter()
            .map(|record| record.offset)
            .collect()
    };
    partitions(response).map(|data| (data.partition_index, offsets(data))).collect()
}

#[test]
fn every_version_returns_the_whole_batch_that_holds_the_offset() {
    let mut setup = Setup::new();
    setup.client.produce("t", 0, Batch::of(&["a"]));
    setup.client.produce("t", 0, Batch::of(&[vec![1; 9000], vec![2; 9000]]));
    for version in versions::<FetchRequest>() {
        let response = setup.client.call(&setup.request(&[(0, 2), (1, 0)]), version);
        assert_eq!(contents(&response), [(0, vec![1, 2]), (1, vec![])], "v{version}");
        let offsets: Vec<_> =
            partitions(&response).map(|p| (p.high_watermark, p.last_stable_offset)).collect();
        assert_eq!(offsets, [(3, 3), (0, 0)]);
    }
}

#[test]
fn a_failed_partition_has_empty_records_and_no_offsets() {
    let mut setup = Setup::new();
    for version in versions::<FetchRequest>() {
        let response =
            setup.client.call(&parked(setup.request(&[(0, 1), (1, -1), (9, 0)])), version);
        let errors: Vec<_> = partitions(&response)
            .map(|p| ResponseError::try_from_code(p.error_code).unwrap())
            .collect();
        use ResponseError::{OffsetOutOfRange, UnknownTopicOrPartition};
        assert_eq!(errors, [OffsetOutOfRange, OffsetOutOfRange, UnknownTopicOrPartition]);
        for data in partitions(&response) {
            assert_eq!(data.records.as_deref(), Some(&[][..]));
            assert_eq!(
                [data.high_watermark, data.last_stable_offset, data.log_start_offset],
                [-1; 3]
            );
            assert_eq!(*data.preferred_read_replica, -1);
        }
    }
}

#[test]
fn only_the_first_partition_with_data_may_exceed_the_limits() {
    let mut setup = Setup::on(Cluster::builder().set("fetch.max.bytes", 5000).start().unwrap());
    for index in [1, 1, 2] {
        setup.client.produce("t", index, Batch::of(&[[0; 3000]]));
    }
    for from_disk in [false, true] {
        if from_disk {
            setup.cluster.restart(1).unwrap();
            setup.client = Client::connect(setup.cluster.address(1));
        }
        for max_bytes in [1, i32::MAX] {
            let request = setup.request(&[(0, 0), (1, 0), (2, 0)]).with_max_bytes(max_bytes);
            assert_eq!(
                contents(&setup.client.call(&request, 12)),
                [(0, vec![]), (1, vec![0]), (2, vec![])]
            );
        }
    }
}

#[test]
fn a_long_poll_ends_once_min_bytes_have_arrived() {
    let mut setup = Setup::new();
    let mut consumer = Client::connect(setup.cluster.address(1));
    consumer.send(&parked(setup.request(&[(0, 0), (1, 0)])).with_min_bytes(2500), 12);
    for index in [1, 0, 1] {
        setup.client.produce("t", index, Batch::of(&[[0; 1000]]));
    }
    assert_eq!(contents(&consumer.receive::<FetchRequest>(12).1), [(0, vec![0]), (1, vec![0, 1])]);
}

#[test]
fn an_incremental_fetch_that_lists_nothing_waits_and_returns_only_news() {
    let mut setup = Setup::new();
    let (id, _) = setup.open_session(i32::MAX);
    assert_eq!(contents(&setup.client.call(&setup.incremental(id, 1, &[]), 16)), []);

    let mut consumer = Client::connect(setup.cluster.address(1));
    consumer.send(&parked(setup.incremental(id, 2, &[])), 16);
    setup.client.produce("t", 2, Batch::of(&["v"]));
    assert_eq!(contents(&consumer.receive::<FetchRequest>(16).1), [(2, vec![0])]);

    // Until the client moves on, it is given the same records again.
    assert_eq!(contents(&consumer.call(&setup.incremental(id, 3, &[]), 16)), [(2, vec![0])]);
    assert_eq!(contents(&consumer.call(&setup.incremental(id, 4, &[(2, 1)]), 16)), []);

    let forgotten =
        ForgottenTopic::default().with_topic_id(setup.topic_id).with_partitions(vec![2]);
    setup.client.produce("t", 2, Batch::of(&["v"]));
    let request = setup.incremental(id, 5, &[]).with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(contents(&consumer.call(&request, 16)), []);
}

#[test]
fn served_partitions_go_to_the_back_and_moved_watermarks_are_reported() {
    let mut setup = Setup::new();
    for index in [0, 0, 1, 2] {
        setup.client.produce("t", index, Batch::of(&["v"]));
    }
    let (id, first) = setup.open_session(1);
    assert_eq!(contents(&first), [(0, vec![0]), (1, vec![]), (2, vec![])]);
    setup.client.produce("t", 2, Batch::of(&["v"]));
    let second = setup.client.call(&setup.incremental(id, 1, &[(0, 1)]).with_max_bytes(1), 16);
    assert_eq!(contents(&second), [(1, vec![0]), (2, vec![])]);
    assert_eq!(partitions(&second).last().unwrap().high_watermark, 2);
}

#[test]
fn a_wrong_session_is_named_as_such() {
    let mut setup = Setup::new();
    let (id, _) = setup.open_session(i32::MAX);
    let mut error = |id, epoch, version| {
        ResponseError::try_from_code(
            setup.client.call(&setup.incremental(id, epoch, &[]), version).error_code,
        )
    };
    assert_eq!(error(id, 2, 16), Some(ResponseError::InvalidFetchSessionEpoch));
    assert_eq!(error(id ^ 1, 1, 16), Some(ResponseError::FetchSessionIdNotFound));
    assert_eq!(error(id, 1, 12), Some(ResponseError::FetchSessionTopicIdError));
    assert_eq!(error(id, 1, 16), None);
    assert_eq!(error(id, -1, 16), None);
    assert_eq!(error(id, 2, 16), Some(ResponseError::FetchSessionIdNotFound));
}

#[test]
fn a_session_notices_that_its_topic_was_created_anew() {
    let mut setup = Setup::new();
    let (id, _) = setup.open_session(i32::MAX);
    let topic = DeleteTopicState::default().with_topic_id(setup.topic_id).with_name(None);
    setup
        .client
        .call(&DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000), 6);
    setup.client.create_topic("t", 3);
    let response = setup.client.call(&parked(setup.incremental(id, 1, &[])), 16);
    let errors: Vec<_> = partitions(&response).map(|data| data.error_code).collect();
    assert_eq!(errors, [ResponseError::UnknownTopicId.code(); 3]);
}

#[test]
fn leader_epochs_fence_and_a_stale_client_is_sent_to_the_leader() {
    let mut setup = Setup::new();
    setup.cluster.restart(1).unwrap();
    setup.client = Client::connect(setup.cluster.address(1));
    let epoch = setup.client.topic("t").partitions[0].leader_epoch;
    let mut fetch = |known_epoch| {
        let mut request = setup.request(&[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = known_epoch;
        setup.client.call(&request, 16)
    };
    assert_eq!(fetch(epoch).responses[0].partitions[0].error_code, 0);
    assert_eq!(
        fetch(epoch + 1).responses[0].partitions[0].error_code,
        ResponseError::UnknownLeaderEpoch.code()
    );
    let stale = fetch(epoch - 1);
    let data = &stale.responses[0].partitions[0];
    assert_eq!(data.error_code, ResponseError::FencedLeaderEpoch.code());
    assert_eq!((*data.current_leader.leader_id, data.current_leader.leader_epoch), (1, epoch));
    let endpoint = &stale.node_endpoints[0];
    assert_eq!(format!("{}:{}", endpoint.host, endpoint.port), setup.cluster.address(1));
}
