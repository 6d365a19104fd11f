use kafka_protocol::messages::ApiVersionsRequest;

use super::pki::Authority;
use super::*;
use crate::support::{Batch, wait_until};

fn try_connect(cluster: &Cluster) -> Option<Client> {
    let mut client = Client::connect(cluster.address(1));
    client.try_call(&ApiVersionsRequest::default(), 0).ok().map(|_| client)
}

#[test]
fn connections_beyond_a_limit_are_closed_until_one_ends() {
    let limits = [
        ("max.connections.per.ip", "2"),
        ("max.connections.per.ip.overrides", "192.0.2.1:1, 127.0.0.1:2"),
        ("listener.name.plaintext.max.connections", "2"),
    ];
    for (key, limit) in limits {
        let cluster = Cluster::builder().set(key, limit).start().unwrap();
        let held = [try_connect(&cluster).unwrap(), try_connect(&cluster).unwrap()];
        assert!(try_connect(&cluster).is_none(), "{key}");
        drop(held);
        wait_until("room for a connection", || try_connect(&cluster).is_some());
    }
}

#[test]
fn the_overall_limit_changes_live() {
    let cluster = Cluster::start(1).unwrap();
    let mut admin = Client::connect(cluster.address(1));
    admin.set_configs(4, "", &[("max.connections", "1")]);
    assert!(try_connect(&cluster).is_none());
    admin.set_configs(4, "", &[("max.connections", "2")]);
    assert!(try_connect(&cluster).is_some());
}

#[test]
fn a_client_that_does_not_log_in_is_dropped() {
    let authority = Authority::new("root");
    let cluster = (authority.secure(with_plain_logins()))
        .set("listener.security.protocol.map", "PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT")
        .set("connections.max.login.ms", 2000)
        .start()
        .unwrap();
    let mut ann = authority.connect(cluster.address(1), None);
    assert_eq!(ann.log_in("ann", "ann-secret").error_code, 0);
    let mut silent = Client::connect(cluster.address(1));
    let mut chatty = authority.connect(cluster.address(1), None);
    wait_until("the timeout", || chatty.try_call(&ApiVersionsRequest::default(), 0).is_err());
    assert!(silent.is_closed());
    assert_eq!(ann.metadata(&[]).brokers.len(), 1);
}

#[test]
fn only_small_frames_are_read_before_a_login() {
    let cluster = with_plain_logins().set("connections.max.login.ms", 600_000).start().unwrap();
    let mut stranger = Client::connect(cluster.address(1));
    stranger.send_bytes(&600_000_u32.to_be_bytes());
    assert!(stranger.is_closed());

    let mut ann = Client::logged_in(cluster.address(1), "ann");
    ann.create_topic("t", 1);
    assert_eq!(ann.produce("t", 0, Batch::of(&[&"x".repeat(600_000)])), 0);
}
