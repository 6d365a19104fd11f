use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, ApiVersionsRequest, DescribeConfigsRequest,
    DescribeUserScramCredentialsRequest, MetadataRequest,
};

use super::tls::replicates;
use super::*;
use crate::support::{Batch, librdkafka, wait_until};

const SHA_256: i8 = 1;
const SHA_512: i8 = 2;

fn with_scram() -> ClusterBuilder {
    with_protocols("SASL_PLAINTEXT", "PLAINTEXT")
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512")
        .set("sasl.scram.bootstrap.users", "admin=admin-secret, ann=a=b")
}

fn algorithms(mechanism: i8) -> (&'static str, hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        SHA_256 => ("SCRAM-SHA-256", hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => ("SCRAM-SHA-512", hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

fn salted(mechanism: i8, password: &str, salt: &[u8]) -> Vec<u8> {
    let (_, mac, derivation) = algorithms(mechanism);
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    pbkdf2::derive(derivation, 4096.try_into().unwrap(), salt, password.as_bytes(), &mut salted);
    salted
}

/// A SCRAM login whose final nonce is `prefix` and then the server's.
fn scram_with(
    address: String,
    mechanism: i8,
    user: &str,
    password: &str,
    prefix: &str,
) -> Option<Client> {
    let (name, mac, _) = algorithms(mechanism);
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let mut client = Client::connect(address);
    assert_eq!(client.handshake(name, 1), 0);
    let first = format!("n={user},r=CLIENT");
    let challenge =
        Some(client.authenticate(&format!("n,,{first}"))).filter(|c| c.error_code == 0)?;
    let challenge = str::from_utf8(&challenge.auth_bytes).unwrap();
    let fields: Vec<_> = challenge.split(',').map(|field| &field[2..]).collect();
    let salted = salted(mechanism, password, &BASE64.decode(fields[1]).unwrap());

    let last = format!("c=biws,r={prefix}{}", fields[0]);
    let transcript = format!("{first},{challenge},{last}");
    let key = sign(&salted, "Client Key");
    let signature =
        sign(digest::digest(mac.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
    let proof: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
    let reply = client.authenticate(&format!("{last},p={}", BASE64.encode(proof)));
    if reply.error_code != 0 {
        assert_eq!((reply.error_code, client.is_closed()), (58, true));
        return None;
    }
    let expected = BASE64.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript));
    assert_eq!(reply.auth_bytes, format!("v={expected}"));
    Some(client)
}

fn scram(address: String, mechanism: i8, user: &str, password: &str) -> Option<Client> {
    scram_with(address, mechanism, user, password, "")
}

fn upsertion(user: &str, mechanism: i8, password: &str) -> AlterUserScramCredentialsRequest {
    let mut request = AlterUserScramCredentialsRequest::default();
    let entry = add(&mut request.upsertions);
    (entry.name, entry.mechanism, entry.iterations) = (text(user), mechanism, 4096);
    (entry.salt, entry.salted_password) =
        ("salt".into(), salted(mechanism, password, b"salt").into());
    request
}

#[test]
fn nothing_is_served_before_a_login_or_after_a_failed_one() {
    let cluster = with_plain_logins().start().unwrap();
    let connect = || Client::connect(cluster.address(1));
    let mut client = connect();
    assert_eq!(client.call(&ApiVersionsRequest::default(), 0).error_code, 0);
    assert!(client.try_call(&MetadataRequest::default(), 1).is_err());

    let mut client = connect();
    assert_eq!(client.handshake("PLAIN", 1), 0);
    assert!(client.try_call(&MetadataRequest::default(), 1).is_err());

    let mut client = connect();
    let offer = client.call(&SaslHandshakeRequest::default().with_mechanism(text("GSSAPI")), 1);
    assert_eq!((offer.error_code, offer.mechanisms), (33, vec![text("PLAIN")]));
    assert!(client.is_closed());

    for token in ["\0ann\0wrong", "\0bob\0ann-secret", "admin\0ann\0ann-secret", "\0ann\0", ""] {
        let mut client = connect();
        assert_eq!(client.handshake("PLAIN", 1), 0);
        assert_eq!(client.authenticate(token).error_code, 58, "{token:?}");
        assert!(client.is_closed());
    }
}

#[test]
fn a_listener_without_sasl_refuses_the_handshake() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    assert_eq!(client.handshake("PLAIN", 1), 34);
    assert_eq!(client.authenticate("\0ann\0ann-secret").error_code, 34);
}

#[test]
fn tokens_follow_bare_after_the_first_handshake_version() {
    let cluster = with_plain_logins().start().unwrap();
    let send = |token: &str| {
        let mut client = Client::connect(cluster.address(1));
        assert_eq!(client.handshake("PLAIN", 0), 0);
        client.send_bytes(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat());
        client
    };
    let mut client = send("\0ann\0ann-secret");
    assert_eq!(client.read_frame().unwrap(), "");
    assert_eq!(client.metadata(&[]).brokers.len(), 1);
    assert!(send("\0ann\0wrong").is_closed());
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let cluster = with_plain_logins().set("connections.max.reauth.ms", 1500).start().unwrap();
    let login = || Client::logged_in(cluster.address(1), "ann");
    let (mut renewed, mut switched, mut lapsed) = (login(), login(), login());
    wait_until("the session to end", || lapsed.try_call(&MetadataRequest::default(), 1).is_err());

    let reply = renewed.log_in("ann", "ann-secret");
    assert_eq!((reply.error_code, reply.session_lifetime_ms), (0, 1500));
    assert_eq!(renewed.metadata(&[]).brokers.len(), 1);
    assert_eq!(switched.log_in("admin", "admin-secret").error_code, 58);
    assert!(switched.is_closed());
}

#[test]
fn nodes_log_in_by_scram_before_any_user_is_stored_and_renew_their_sessions() {
    let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required
        username="node" password="node-secret" user_stale="stale-secret";"#;
    let cluster = with_protocols("SASL_PLAINTEXT", "SASL_PLAINTEXT")
        .nodes(3)
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-512,SCRAM-SHA-256")
        .set("sasl.jaas.config", jaas)
        .set("connections.max.reauth.ms", 3000)
        .start()
        .unwrap();
    let connect = |address| scram(address, SHA_512, "node", "node-secret").unwrap();
    replicates(&cluster, connect);
    assert!(
        scram(cluster.address(1), SHA_256, "node", "node-secret").is_none(),
        "not the nodes' one"
    );
    assert!(scram(cluster.address(1), SHA_512, "stale", "stale-secret").is_none());

    let mut clock = connect(cluster.address(1));
    let before = clock.topic("t").partitions.remove(0);
    wait_until("a session's time", || clock.try_call(&ApiVersionsRequest::default(), 0).is_err());
    let mut leader = connect(cluster.address(*before.leader_id));
    assert_eq!(leader.produce("t", 0, Batch::of(&["later"])), 1);
    assert_eq!(leader.topic("t").partitions[0].leader_epoch, before.leader_epoch);
}

#[test]
fn a_node_that_has_not_caught_up_takes_no_password_that_may_be_outdated() {
    let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required
        username="node" password="node-secret" user_peer="peer-secret";"#;
    let mut cluster = with_scram()
        .nodes(3)
        .set("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT")
        .set("sasl.jaas.config", jaas)
        .start()
        .unwrap();
    let mut admin = scram(cluster.address(1), SHA_256, "admin", "admin-secret").unwrap();
    let nodes = admin.call(&crate::cluster::quorum_request(), 2).nodes;
    let controller = |id: usize| {
        let listener = &nodes[id - 1].listeners[0];
        format!("{}:{}", listener.host, listener.port)
    };
    let accepts = |id, user, password| scram(controller(id), SHA_256, user, password).is_some();
    assert_eq!(admin.call(&upsertion("admin", SHA_256, "stored"), 0).results[0].error_code, 0);
    wait_until("the credential", || accepts(2, "admin", "stored"));

    // Neither can catch up alone: 3 has an empty disk, and 2 cannot know what it has missed.
    cluster.ids().for_each(|id| cluster.kill(id));
    std::fs::remove_dir_all(cluster.data_dir(3)).unwrap();
    for id in [3, 2] {
        cluster.spawn(id as i32).unwrap();
        wait_until("the listener", || Client::try_connect(controller(id)).is_ok());
        assert!(accepts(id, "node", "node-secret") && accepts(id, "peer", "peer-secret"));
        assert!(!accepts(id, "admin", "admin-secret") && !accepts(id, "admin", "stored"));
    }
    cluster.spawn(1).unwrap();
    cluster.wait_ready(3).unwrap();
    assert!(accepts(3, "admin", "stored") && !accepts(3, "admin", "admin-secret"));
}

#[test]
fn scram_checks_the_proof_and_the_nonce() {
    let cluster = with_scram().start().unwrap();
    for mechanism in [SHA_256, SHA_512] {
        let accepts = |user, password, prefix| {
            scram_with(cluster.address(1), mechanism, user, password, prefix).is_some()
        };
        assert!(accepts("ann", "a=b", ""));
        assert!(accepts("ann", "a=b", "CLIENT"), "librdkafka before 2.6.1 repeats its nonce");
        assert!(!accepts("ann", "a=b", "OTHER"));
        assert!(!accepts("ann", "admin-secret", ""));
        assert!(!accepts("bob", "a=b", ""));
    }
}

#[test]
fn stored_credentials_replace_configured_ones_and_survive_a_restart() {
    let mut cluster = with_scram().start().unwrap();
    let address = cluster.address(1);
    let login = |mechanism, user, password| scram(address.clone(), mechanism, user, password);
    let mut admin = login(SHA_256, "admin", "admin-secret").unwrap();
    assert_eq!(admin.call(&upsertion("ann", SHA_512, "new"), 0).results[0].error_code, 0);
    assert_eq!(admin.call(&upsertion("bob", SHA_256, "his"), 0).results[0].error_code, 0);
    cluster.kill(1);
    cluster.restart(1).unwrap();
    assert!(login(SHA_512, "ann", "new").is_some());
    assert!(login(SHA_512, "ann", "a=b").is_none());
    assert!(login(SHA_256, "ann", "a=b").is_none());

    let mut bob = login(SHA_256, "bob", "his").unwrap();
    let listed = bob.call(&DescribeUserScramCredentialsRequest::default(), 0).results;
    let listed: Vec<_> =
        listed.iter().map(|r| (&*r.user, r.credential_infos[0].mechanism)).collect();
    assert_eq!(listed, [("ann", SHA_512), ("bob", SHA_256)]);

    let mut deletion = AlterUserScramCredentialsRequest::default();
    let entry = add(&mut deletion.deletions);
    (entry.name, entry.mechanism) = (text("bob"), SHA_256);
    assert_eq!(bob.call(&deletion, 0).results[0].error_code, 0);
    assert_eq!(bob.call(&deletion, 0).results[0].error_code, 91);
    assert!(login(SHA_256, "bob", "his").is_none());
}

#[test]
fn unacceptable_credentials_are_refused() {
    let cluster = Cluster::start(1).unwrap();
    let mut request = AlterUserScramCredentialsRequest::default();
    for (user, mechanism, iterations) in [
        ("", 1, 4096),
        ("a", 3, 4096),
        ("b", 1, 4095),
        ("c", 1, 16385),
        ("d", 1, 4096),
        ("d", 2, 4096),
    ] {
        let entry = upsertion(user, mechanism, "secret").upsertions.remove(0);
        request.upsertions.push(entry.with_iterations(iterations));
    }
    let mut client = Client::connect(cluster.address(1));
    let codes: Vec<_> = client.call(&request, 0).results.iter().map(|r| r.error_code).collect();
    assert_eq!(codes, [93, 33, 93, 93, 92]);
    assert_eq!(client.call(&DescribeUserScramCredentialsRequest::default(), 0).results, []);
}

#[test]
fn librdkafka_logs_in_with_a_user_from_a_jaas_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let unused = PLAIN_USERS.replace("ann-secret", "other");
    let sections =
        format!("KafkaServer {{ {unused} }};\nplaintext.KafkaServer {{ {PLAIN_USERS} }};");
    std::fs::write(&file, sections).unwrap();
    let cluster = with_protocols("SASL_PLAINTEXT", "PLAINTEXT")
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("java.security.auth.login.config", file.path().display())
        .start()
        .unwrap();
    let login = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "ann"),
        ("sasl.password", "ann-secret"),
    ];
    Client::logged_in(cluster.address(1), "ann").create_topic("t", 1);
    let producer = librdkafka::producer(cluster.address(1), &login);
    assert_eq!(librdkafka::send(&producer, "t", &[("key", "value")]), [(0, 0)]);
}

#[test]
fn described_settings_hold_no_secret() {
    let cluster =
        with_plain_logins().set("sasl.scram.bootstrap.users", "a=a-secret").start().unwrap();
    let mut admin = Client::logged_in(cluster.address(1), "admin");
    admin.set_configs(4, "1", &[("listener.name.plaintext.ssl.key.password", "key-secret")]);
    let mut request = DescribeConfigsRequest::default().with_include_synonyms(true);
    let broker = add(&mut request.resources);
    (broker.resource_type, broker.resource_name, broker.configuration_keys) = (4, text("1"), None);
    let described = format!("{:?}", admin.call(&request, 4));
    assert!(described.contains("sasl.scram.bootstrap.users"));
    assert!(!described.contains("-secret"));
}

#[test]
fn logins_that_cannot_be_honoured_stop_the_start() {
    let mechanisms = |names| with_plain_logins().set("sasl.enabled.mechanisms", names);
    let jaas = |line: &str| {
        with_plain_logins().set("listener.name.plaintext.plain.sasl.jaas.config", line)
    };
    for (builder, cause) in [
        (with_protocols("SASL_PLAINTEXT", "PLAINTEXT"), "Kerberos"),
        (mechanisms("PLAIN,GSSAPI"), "Kerberos"),
        (mechanisms("PLAIN,OAUTHBEARER"), "unsigned tokens"),
        (mechanisms("PLAIN").set("sasl.mechanism.inter.broker.protocol", "GSSAPI"), "Kerberos"),
        (jaas(r#"com.example.Ldap required user_a="a-secret";"#), "Kafka's own login modules"),
        (jaas(PLAIN_USERS.trim_end_matches(';')), "';'"),
        (jaas(&PLAIN_USERS.replace("user_", "")), "no users"),
        (with_scram().set("sasl.scram.bootstrap.users", "a:a-secret"), "NAME=PASSWORD"),
        (with_acls().set("authorizer.class.name", "com.example.Mine"), "authorizer.class.name"),
        (with_acls().set("super.users", "admin"), "User:admin"),
    ] {
        let refusal = refusal(builder);
        assert!(refusal.contains(cause) && !refusal.contains("-secret"), "{refusal}");
    }
}
