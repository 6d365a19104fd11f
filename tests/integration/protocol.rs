//! Versions, framing and the order of replies.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;
use klamm::Cluster;

use crate::support::{Batch, Client, text, versions};

fn api_versions() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1.0"))
}

#[test]
fn a_too_new_api_versions_is_answered_at_version_0_and_the_connection_stays() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let mut frame = client.frame(&api_versions(), 3);
    frame[6..8].copy_from_slice(&99i16.to_be_bytes());
    client.send_bytes(&frame);
    let mut body = client.read_frame().unwrap().split_off(4);
    let response = ApiVersionsResponse::decode(&mut body, 0).unwrap();
    assert!(body.is_empty());
    assert_eq!(response.error_code, ResponseError::UnsupportedVersion.code());
    let range = &response.api_keys[0];
    assert_eq!((range.api_key, range.min_version, range.max_version), (18, 0, 5));
    assert_eq!(client.call(&api_versions(), 3).error_code, 0);
}

#[test]
fn the_versions_that_old_librdkafka_looks_for_are_advertised() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    for version in versions::<ApiVersionsRequest>() {
        let served = client.call(&api_versions(), version).api_keys;
        use ApiKey::*;
        for key in
            [Produce, FindCoordinator, JoinGroup, InitProducerId, SaslHandshake, SaslAuthenticate]
        {
            let api = served.iter().find(|api| api.api_key == key as i16);
            assert_eq!(api.map(|api| api.min_version), Some(0), "{key:?}");
        }
    }
}

#[test]
fn every_api_is_served_up_to_the_version_of_one_release() {
    let cluster = Cluster::start(1).unwrap();
    for api in Client::connect(cluster.address(1)).call(&api_versions(), 4).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        // Kafka itself keeps InitProducerId v6 back as unstable.
        let newest = key.valid_versions().max - i16::from(key == ApiKey::InitProducerId);
        assert_eq!(api.max_version, newest, "{key:?}");
    }
}

#[test]
fn a_client_that_meant_another_node_is_told_to_bootstrap_again() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let cluster_id = client.metadata(&[]).cluster_id;
    let mut ask = |cluster_id, node_id: i32| {
        client.call(&api_versions().with_cluster_id(cluster_id).with_node_id(node_id), 5).error_code
    };
    assert_eq!(ask(cluster_id.clone(), 1), 0);
    assert_eq!(ask(cluster_id.clone(), 2), ResponseError::RebootstrapRequired.code());
    assert_eq!(ask(Some(text("another")), 1), ResponseError::RebootstrapRequired.code());
    assert_eq!(ask(cluster_id, -1), ResponseError::InvalidRequest.code());
}

#[test]
fn replies_keep_request_order_and_later_requests_see_earlier_writes() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let mut frames = Vec::new();
    for round in 0..20 {
        for acks in [-1, 1] {
            frames.extend(
                client
                    .frame(&Client::produce_request("t", 0, Batch::of(&["v"])).with_acks(acks), 9),
            );
        }
        frames.extend(client.frame(&Client::fetch_request("t", 0, 2 * round), 12));
    }
    client.send_bytes(&frames);

    let mut ids = Vec::new();
    for round in 0..20 {
        for offset in 2 * round..2 * round + 2 {
            let (id, produced) = client.receive::<ProduceRequest>(9);
            assert_eq!(produced.responses[0].partition_responses[0].base_offset, offset);
            ids.push(id);
        }
        let (id, fetched) = client.receive::<FetchRequest>(12);
        assert_eq!(fetched.responses[0].partitions[0].high_watermark, 2 * round + 2);
        ids.push(id);
    }
    assert!(ids.is_sorted());
}

#[test]
fn a_bad_frame_closes_its_connection_and_touches_nothing() {
    let cluster = Cluster::start(1).unwrap();
    let mut bystander = Client::connect(cluster.address(1));
    bystander.create_topic("t", 1);
    bystander.produce("t", 0, Batch::of(&["kept"]));

    let good = bystander.frame(&Client::produce_request("t", 0, Batch::of(&["lost"])), 9);
    let patched =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let cut_short =
        [&(good.len() as u32 - 24).to_be_bytes()[..], &good[4..good.len() - 20]].concat();
    let bad_frames = [
        ("an empty frame", vec![0; 4]),
        ("a frame shorter than a header", vec![0, 0, 0, 2, 0, 0]),
        ("a negative length", patched(0, &(-1i32).to_be_bytes())),
        ("a length past the limit", patched(0, &(200i32 << 20).to_be_bytes())),
        ("an unknown API", patched(4, &999i16.to_be_bytes())),
        ("quorum traffic on a client listener", patched(4, &20_000i16.to_be_bytes())),
        ("a version that is only advertised", patched(6, &2i16.to_be_bytes())),
        ("a version from the future", patched(6, &99i16.to_be_bytes())),
        ("a body that ends early", cut_short),
    ];
    for (what, frame) in bad_frames {
        let mut client = Client::connect(cluster.address(1));
        client.send_bytes(&frame);
        assert!(client.is_closed(), "{what}");
    }
    assert_eq!(bystander.read_all("t", 0).len(), 1);
}

#[test]
fn a_write_before_a_bad_frame_is_still_acknowledged() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let mut frames = client.frame(&Client::produce_request("t", 0, Batch::of(&["v"])), 9);
    frames.extend([0xff; 4]);
    client.send_bytes(&frames);
    assert_eq!(
        client.receive::<ProduceRequest>(9).1.responses[0].partition_responses[0].error_code,
        0
    );
    assert!(client.is_closed());
}

#[test]
fn frames_of_any_size_may_arrive_in_any_pieces() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic_with("t", 1, 1, &[("max.message.bytes", "8000000")]);
    let sizes = [1, 4000, 97_000, 99_000, 10, 300_000, 1_400_000, 5_000_000, 20_000, 1];
    let values: Vec<_> = sizes
        .iter()
        .map(|&size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>())
        .collect();
    let pieces = [997, 70_000, usize::MAX];
    for piece in pieces {
        let frames = values.iter().flat_map(|value| {
            client.frame(&Client::produce_request("t", 0, Batch::of(&[value])), 9)
        });
        let frames: Vec<u8> = frames.collect();
        frames.chunks(piece).for_each(|bytes| client.send_bytes(bytes));
        sizes.iter().for_each(|_| drop(client.receive::<ProduceRequest>(9)));
    }
    let stored = client.read_all("t", 0);
    assert_eq!(stored.len(), pieces.len() * sizes.len());
    assert!(
        stored
            .iter()
            .zip(values.iter().cycle())
            .all(|(record, value)| record.value.as_deref() == Some(value))
    );
}

#[test]
fn a_silent_connection_is_closed_but_a_long_poll_is_not() {
    let cluster = Cluster::builder().set("connections.max.idle.ms", 1000).start().unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let parked = Client::fetch_request("t", 0, 0).with_min_bytes(1).with_max_wait_ms(1500);
    assert_eq!(client.call(&parked, 12).error_code, 0);
    assert!(client.is_closed());
}

#[test]
fn requests_behind_a_full_pipeline_wait_their_turn() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    client.create_topic("t", 1);
    let sizes = (0..3000).map(|at| if at % 257 == 256 { 100_000 } else { 200 });
    let requests = sizes.map(|size| Client::produce_request("t", 0, Batch::of(&[vec![0; size]])));
    let frames: Vec<u8> = requests.flat_map(|request| client.frame(&request, 9)).collect();
    client.send_bytes(&frames);
    for offset in 0..3000 {
        let produced = client.receive::<ProduceRequest>(9).1;
        assert_eq!(produced.responses[0].partition_responses[0].base_offset, offset);
    }
}
