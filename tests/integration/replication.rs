//! Replication: what a leader waits for, and what followers keep.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, ProduceRequest};
use klamm::{Cluster, ClusterBuilder};

use crate::support::{Batch, Client, decode_records, text, wait_until};

/// Topic `t` has one partition on three of seven nodes, so that the quorum outlives all replicas.
struct Setup {
    cluster: Cluster,
    /// The first leader, then its followers.
    replicas: Vec<i32>,
}

impl Setup {
    fn new(builder: ClusterBuilder, configs: &[(&str, &str)]) -> Self {
        let cluster = builder.nodes(7).set("auto.leader.rebalance.enable", false).start().unwrap();
        let mut admin = Client::connect(cluster.address(1));
        admin.create_topic_with("t", 1, 3, configs);
        let replicas = admin.topic("t").partitions[0].replica_nodes.iter().map(|id| **id).collect();
        Self { cluster, replicas }
    }

    /// A connection to a node that holds no replica.
    fn admin(&self) -> Client {
        self.node(self.cluster.ids().find(|id| !self.replicas.contains(id)).unwrap())
    }

    fn node(&self, id: i32) -> Client {
        Client::connect(self.cluster.address(id))
    }

    fn wait_for_isr(&self, size: usize) {
        let leader = *self.admin().topic("t").partitions[0].leader_id;
        let mut client =
            if self.replicas.contains(&leader) { self.node(leader) } else { self.admin() };
        wait_until("the ISR", || client.topic("t").partitions[0].isr_nodes.len() == size);
    }

    /// The values below one replica's own high watermark, once there are `count` of them.
    fn values_on(&self, id: i32, count: usize) -> Vec<String> {
        let (mut client, mut records) = (self.node(id), Vec::new());
        wait_until("the replica to catch up", || {
            records = decode_records(&client.fetch("t", 0, 0).records.unwrap()).0;
            records.len() >= count
        });
        records
            .into_iter()
            .map(|record| String::from_utf8(record.value.unwrap().into()).unwrap())
            .collect()
    }
}

fn acks_1(client: &mut Client, value: &str) {
    let response =
        client.call(&Client::produce_request("t", 0, Batch::of(&[value])).with_acks(1), 9);
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
}

#[test]
fn a_follower_refuses_writes_and_names_the_leader() {
    let setup = Setup::new(Cluster::builder(), &[]);
    let request = Client::produce_request("t", 0, Batch::of(&["v"]));
    let response = setup.node(setup.replicas[1]).call::<ProduceRequest>(&request, 10);
    let refused = &response.responses[0].partition_responses[0];
    assert_eq!(refused.error_code, ResponseError::NotLeaderOrFollower.code());
    assert_eq!(refused.current_leader.leader_id, BrokerId(setup.replicas[0]));
    let endpoint = &response.node_endpoints[0];
    assert_eq!(
        format!("{}:{}", endpoint.host, endpoint.port),
        setup.cluster.address(setup.replicas[0])
    );
}

#[test]
fn the_watermark_stands_still_below_min_insync_replicas() {
    let mut setup = Setup::new(Cluster::builder(), &[("min.insync.replicas", "3")]);
    let mut leader = setup.node(setup.replicas[0]);
    leader.produce("t", 0, Batch::of(&["committed"]));
    setup.cluster.stop(setup.replicas[2]).unwrap();
    setup.wait_for_isr(2);

    let refused = leader.try_produce("t", 0, Batch::of(&["refused"]));
    assert_eq!(refused.error_code, ResponseError::NotEnoughReplicas.code());
    acks_1(&mut leader, "waiting");
    // Between the watermark and the log's end there is nothing to read, but nothing is wrong.
    for offset in [1, 2] {
        let fetched = leader.fetch("t", 0, offset);
        assert_eq!(
            (fetched.error_code, fetched.high_watermark, fetched.records.unwrap().len()),
            (0, 1, 0)
        );
    }
    assert_eq!(leader.fetch("t", 0, 3).error_code, ResponseError::OffsetOutOfRange.code());

    setup.cluster.restart(setup.replicas[2]).unwrap();
    assert_eq!(setup.values_on(setup.replicas[2], 2), ["committed", "waiting"]);
}

#[test]
fn a_former_leader_drops_what_only_it_had() {
    let mut setup = Setup::new(Cluster::builder(), &[]);
    let [first, second, third] = setup.replicas[..] else { panic!("three replicas") };
    let mut leader = setup.node(first);
    leader.produce("t", 0, Batch::of(&["shared"]));
    setup.cluster.stop(third).unwrap();
    setup.cluster.stop(second).unwrap();
    setup.wait_for_isr(1);
    acks_1(&mut leader, "lost");
    acks_1(&mut leader, "lost too");

    // The second replica left when the ISR fell below its minimum, so it is eligible to lead.
    setup.cluster.stop(first).unwrap();
    setup.cluster.restart(second).unwrap();
    wait_until("an eligible leader", || {
        *setup.admin().topic("t").partitions[0].leader_id == second
    });
    acks_1(&mut setup.node(second), "new");

    setup.cluster.restart(first).unwrap();
    setup.cluster.restart(third).unwrap();
    for id in [first, second, third] {
        assert_eq!(setup.values_on(id, 2), ["shared", "new"], "on broker {id}");
    }
}

#[test]
fn a_new_leader_withholds_its_latest_offset_until_its_watermark_is_current() {
    let mut setup = Setup::new(Cluster::builder(), &[("min.insync.replicas", "3")]);
    let [first, second, third] = setup.replicas[..] else { panic!("three replicas") };
    setup.cluster.stop(third).unwrap();
    setup.cluster.stop(second).unwrap();
    setup.wait_for_isr(1);
    acks_1(&mut setup.node(first), "uncommitted");
    setup.cluster.restart(first).unwrap();

    let mut leader = setup.node(first);
    wait_until("the new epoch", || leader.list_offset("t", 0, -2).error_code == 0);
    assert_eq!(leader.list_offset("t", 0, -1).error_code, ResponseError::OffsetNotAvailable.code());
    setup.cluster.restart(second).unwrap();
    setup.cluster.restart(third).unwrap();
    assert_eq!(setup.admin().leader("t", 0).list_offset("t", 0, -1).offset, 1);
}

#[test]
fn a_retry_after_a_failover_is_not_written_twice() {
    let mut setup = Setup::new(Cluster::builder(), &[]);
    let batch = |sequence| Batch::of(&["v"]).producer(7, 0, sequence);
    let mut leader = setup.node(setup.replicas[0]);
    (0..5).for_each(|sequence| {
        assert_eq!(leader.produce("t", 0, batch(sequence)), i64::from(sequence))
    });
    setup.cluster.kill(setup.replicas[0]);
    let mut successor = setup.admin().leader("t", 0);
    (0..6).for_each(|sequence| {
        assert_eq!(successor.produce("t", 0, batch(sequence)), i64::from(sequence))
    });
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let builder = Cluster::builder().set("replica.selector.class", selector);
    let setup = Setup::new(
        (1..=7).fold(builder, |builder, id| builder.set_on(id, "broker.rack", format!("rack{id}"))),
        &[],
    );
    let [leader, follower, _] = setup.replicas[..] else { panic!("three replicas") };
    setup.node(leader).produce("t", 0, Batch::of(&["v"]));
    let fetch = |rack_of| {
        let request =
            Client::fetch_request("t", 0, 0).with_rack_id(text(&format!("rack{rack_of}")));
        let data = setup.node(leader).call(&request, 11).responses.remove(0).partitions.remove(0);
        (*data.preferred_read_replica, data.records.unwrap().is_empty())
    };
    assert_eq!(fetch(follower), (follower, true));
    assert_eq!(fetch(leader), (-1, false));
    assert_eq!(setup.values_on(follower, 1), ["v"]);

    let too_old = setup.node(follower).call(&Client::fetch_request("t", 0, 0), 10);
    assert_eq!(
        too_old.responses[0].partitions[0].error_code,
        ResponseError::NotLeaderOrFollower.code()
    );
}

#[test]
fn a_damaged_replica_is_refilled_from_the_leader() {
    let mut setup = Setup::new(Cluster::builder(), &[]);
    let damaged = setup.replicas[0];
    for value in ["a", "b", "c"] {
        setup.node(damaged).produce("t", 0, Batch::of(&[value]));
    }
    setup.cluster.stop(damaged).unwrap();
    let segment = setup.cluster.data_dir(damaged).join("t-0/00000000000000000000.log");
    std::fs::File::options().write(true).open(segment).unwrap().set_len(100).unwrap();
    setup.cluster.restart(damaged).unwrap();
    assert_eq!(setup.values_on(damaged, 3), ["a", "b", "c"]);
    setup.wait_for_isr(3);
}
