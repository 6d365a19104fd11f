use std::fs;

use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, IncrementalAlterConfigsRequest};

use super::code::*;
use super::pki::Authority;
use super::*;
use crate::memory::{of_size, room_for};
use crate::support::{Batch, wait_until};

fn is_served(mut client: Client) -> bool {
    client.try_call(&ApiVersionsRequest::default(), 0).is_ok()
}

/// Creates a topic on all three nodes, and has them acknowledge a write that is larger than any
/// TLS record or read buffer.
pub fn replicates(cluster: &Cluster, connect: impl Fn(String) -> Client) {
    let mut admin = connect(cluster.address(1));
    admin.create_topic_with("t", 1, 3, &[("min.insync.replicas", "3")]);
    let mut leader = connect(cluster.address(*admin.topic("t").partitions[0].leader_id));
    let value = "0123456789".repeat(50_000);
    assert_eq!(leader.produce("t", 0, Batch::of(&[&value])), 0);
    let records = leader.fetch("t", 0, 0).records.unwrap();
    assert!(records.windows(value.len()).any(|window| window == value.as_bytes()));
}

#[test]
fn three_nodes_know_each_other_by_their_certificates() {
    let authority = Authority::new("root");
    let builder = authority.secure(with_protocols("SSL", "SSL")).nodes(3);
    let builder =
        builder.set("ssl.client.auth", "required").set("authorizer.class.name", AUTHORIZER);
    let cluster = builder.set("super.users", "User:CN=node,O=Test").start().unwrap();
    replicates(&cluster, |address| authority.connect(address, Some(&authority.node())));
}

#[test]
fn three_nodes_log_in_over_tls() {
    let authority = Authority::new("root");
    let builder = authority.secure(with_acls()).nodes(3);
    let map = "PLAINTEXT:SASL_SSL,CONTROLLER:SASL_SSL";
    // Without the listener's prefix this does not apply to SASL listeners.
    let builder = builder.set("ssl.client.auth", "required");
    let cluster = builder.set("listener.security.protocol.map", map).start().unwrap();
    replicates(&cluster, |address| {
        let mut client = authority.connect(address, None);
        assert_eq!(client.log_in("admin", "admin-secret").error_code, 0);
        client
    });
}

#[test]
fn a_required_certificate_must_come_from_a_trusted_authority_or_be_listed() {
    let (authority, other) = (Authority::new("root"), Authority::new("other"));
    let listed = other.issue("listed", &[]);
    let builder = authority.secure(with_protocols("SSL", "SSL")).set("ssl.client.auth", "required");
    let trusted = authority.pem() + &listed.certificate;
    let cluster = builder.set("ssl.truststore.certificates", trusted).start().unwrap();
    let served = |identity| is_served(authority.connect(cluster.address(1), identity));
    let (ann, stranger) = (authority.issue("ann", &[]), other.issue("ann", &[]));
    let same_name = Authority::new("root").issue("ann", &[]);
    assert!(served(Some(&ann)));
    assert!(served(Some(&listed)));
    assert!(!served(Some(&stranger)));
    assert!(!served(Some(&same_name)));
    assert!(!served(None));
    assert!(!is_served(Client::connect(cluster.address(1))));
}

#[test]
fn stalled_readers_give_up_their_copies_and_still_get_their_records() {
    let authority = Authority::new("root");
    let builder = room_for(authority.secure(with_protocols("SSL", "PLAINTEXT")), 4 << 20);
    let mut cluster = builder.start().unwrap();
    let mut client = authority.connect(cluster.address(1), None);
    client.create_topic("t", 1);
    client.produce("t", 0, of_size(4_000_000));
    // Now the records are only in their file.
    cluster.restart(1).unwrap();
    let connect = || authority.connect(cluster.address(1), None);
    let records = connect().fetch("t", 0, 0).records;
    let stalled = [(); 8].map(|()| {
        let mut reader = connect();
        reader.send(&Client::fetch_request("t", 0, 0), 12);
        reader
    });
    // With this the budget is full, and the next write waits until memory is recalled.
    let mut half_sent = connect();
    let frame = half_sent.frame(&Client::produce_request("t", 0, of_size(4_000_000)), 9);
    half_sent.send_bytes(&frame[..frame.len() - 1]);
    assert_eq!(connect().produce("t", 0, of_size(4_000_000)), 1);
    for mut reader in stalled {
        let (_, reply) = reader.receive::<FetchRequest>(12);
        assert!(reply.responses[0].partitions[0].records == records);
    }
}

#[test]
fn mapping_rules_name_the_user_and_no_certificate_is_anonymous() {
    let authority = Authority::new("root");
    let cluster = (authority.secure(with_protocols("SSL", "SSL")))
        .set("ssl.client.auth", "requested")
        .set("ssl.principal.mapping.rules", "RULE:^CN=(Ann|node),O=Test$/$1/L")
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:node")
        .start()
        .unwrap();
    let connect = |name| authority.connect(cluster.address(1), Some(&authority.issue(name, &[])));
    let mut admin = connect("node");
    admin.create_topic("t", 1);
    admin.set_acls([acl(ALLOW, DESCRIBE, TOPIC, "t")]);
    assert_eq!(connect("Ann").topic("t").error_code, 0);
    assert_eq!(authority.connect(cluster.address(1), None).topic("t").error_code, 29);
    assert!(!is_served(connect("matches no rule")));
}

#[test]
fn nodes_may_skip_the_host_name_check() {
    let authority = Authority::new("root");
    let builder = authority.secure(with_protocols("PLAINTEXT", "SSL")).nodes(3);
    let builder = authority.issue("node", &["elsewhere.example"]).install(builder);
    let cluster = builder.set("ssl.endpoint.identification.algorithm", "").start().unwrap();
    replicates(&cluster, Client::connect);
}

#[test]
fn certificates_change_without_a_restart() {
    let [first, second, third] = ["first", "second", "third"].map(Authority::new);
    let folder = tempfile::tempdir().unwrap();
    let (path, other_path) = (folder.path().join("node.pem"), folder.path().join("other.pem"));
    fs::write(&path, first.node().pem()).unwrap();
    let builder = with_protocols("SSL", "PLAINTEXT").set("ssl.keystore.location", path.display());
    let cluster = builder.start().unwrap();
    let served = |authority: &Authority| is_served(authority.connect(cluster.address(1), None));
    let mut early = first.connect(cluster.address(1), None);
    early.metadata(&[]);

    fs::write(&path, second.node().pem()).unwrap();
    wait_until("the new file to be served", || served(&second));
    assert!(!served(&first));

    let mut alter = IncrementalAlterConfigsRequest::default();
    let broker = add(&mut alter.resources);
    (broker.resource_type, broker.resource_name) = (4, text("1"));
    let setting = add(&mut broker.configs);
    setting.name = text("listener.name.plaintext.ssl.keystore.location");
    setting.value = Some(text(other_path.to_str().unwrap()));
    fs::write(&other_path, third.node().key + &third.node().certificate).unwrap();
    assert_eq!(early.call(&alter, 1).responses[0].error_code, 40, "the key does not match");
    assert!(served(&second));
    fs::write(&other_path, third.node().pem()).unwrap();
    assert_eq!(early.call(&alter, 1).responses[0].error_code, 0);
    assert!(served(&third));

    // A changed setting makes the next connection read the file, which is now unusable.
    early.set_configs(4, "1", &[("max.connections", "100")]);
    fs::write(&other_path, "half written").unwrap();
    assert!(served(&third));
}

#[test]
fn unusable_settings_stop_the_start_and_say_why() {
    let tls = || with_protocols("SSL", "PLAINTEXT");
    let keyed = || Authority::new("root").node().install(tls());
    for (builder, cause) in [
        (tls(), "ssl.keystore.location"),
        (tls().set("ssl.keystore.location", "missing.jks"), "missing.jks"),
        (keyed().set("ssl.client.auth", "required"), "needs a trust store"),
        (keyed().set("ssl.keystore.location", "other.p12"), "is set too"),
        (keyed().set("ssl.enabled.protocols", "TLSv1.1"), "TLSv1.2 or TLSv1.3"),
        (
            keyed().set("ssl.cipher.suites", "TLS_RSA_WITH_AES_128_CBC_SHA"),
            "TLS_AES_256_GCM_SHA384",
        ),
        (keyed().set("ssl.principal.mapping.rules", "RULE:x"), "ssl.principal.mapping.rules"),
    ] {
        let refusal = refusal(builder);
        assert!(refusal.contains(cause), "{refusal}");
    }
}
