use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::{fs, thread};

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

use super::tls::replicates;
use super::*;
use crate::support::{now_ms, wait_until};

struct Issuer {
    id: &'static str,
    key: EcdsaKeyPair,
}

impl Issuer {
    fn new(id: &'static str) -> Self {
        Self { id, key: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap() }
    }

    fn key_set(&self) -> String {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.id, "x": x, "y": y}]}).to_string()
    }

    /// A valid token for `ann`, except for `changes`.
    fn token(&self, changes: Value) -> String {
        let body = self.unsigned("ES256", changes);
        let signature = self.key.sign(&SystemRandom::new(), body.as_bytes()).unwrap();
        format!("{body}.{}", BASE64.encode(signature))
    }

    fn unsigned(&self, algorithm: &str, changes: Value) -> String {
        let now = now_ms() / 1000;
        let mut claims = json!({"sub": "ann", "iss": "us", "aud": ["other", "kafka"], "iat": now, "exp": now + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let header = json!({"alg": algorithm, "kid": self.id});
        [header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
    }
}

fn with_tokens(key_set_url: String) -> ClusterBuilder {
    with_protocols("SASL_PLAINTEXT", "PLAINTEXT")
        .set("sasl.enabled.mechanisms", "OAUTHBEARER")
        .set("sasl.oauthbearer.jwks.endpoint.url", key_set_url)
        .set("sasl.oauthbearer.expected.issuer", "us")
        .set("sasl.oauthbearer.expected.audience", "kafka")
        .set("connection.failed.authentication.delay.ms", 0)
}

/// The client and its session's lifetime.
fn log_in(address: String, token: &str) -> Option<(Client, i64)> {
    let mut client = Client::connect(address);
    assert_eq!(client.handshake("OAUTHBEARER", 1), 0);
    let reply = client.authenticate(&format!("n,,\x01auth=Bearer {token}\x01\x01"));
    if reply.auth_bytes.is_empty() {
        assert_eq!(reply.error_code, 0);
        return Some((client, reply.session_lifetime_ms));
    }
    assert_eq!(reply.auth_bytes, r#"{"status":"invalid_token"}"#);
    assert_eq!(client.authenticate("\x01").error_code, 58);
    None
}

#[test]
fn only_a_signed_current_token_for_this_cluster_logs_in() {
    let (issuer, file) = (Issuer::new("one"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, issuer.key_set()).unwrap();
    let cluster = with_tokens(format!("file:{}", file.path().display())).start().unwrap();
    let lifetime = |token: &str| log_in(cluster.address(1), token).map(|(_, lifetime)| lifetime);
    assert!((500_000..=600_000).contains(&lifetime(&issuer.token(json!({}))).unwrap()));

    let now = now_ms() / 1000;
    for changes in [
        json!({"exp": now - 60}),
        json!({"exp": null}),
        json!({"nbf": now + 600}),
        json!({"iss": "them"}),
        json!({"aud": "other"}),
        json!({"aud": null}),
        json!({"sub": ""}),
    ] {
        assert_eq!(lifetime(&issuer.token(changes.clone())), None, "{changes}");
    }
    let symmetric = issuer.unsigned("HS256", json!({}));
    let public_key = hmac::Key::new(hmac::HMAC_SHA256, issuer.key.public_key().as_ref());
    let mac = BASE64.encode(hmac::sign(&public_key, symmetric.as_bytes()));
    assert_eq!(lifetime(&format!("{symmetric}.{mac}")), None);
    assert_eq!(lifetime(&format!("{}.", issuer.unsigned("none", json!({})))), None);
    assert_eq!(lifetime(&Issuer::new("one").token(json!({}))), None, "signed by another key");

    let successor = Issuer::new("two");
    fs::write(&file, successor.key_set()).unwrap();
    wait_until("the new key to be read", || lifetime(&successor.token(json!({}))).is_some());
    assert_eq!(lifetime(&issuer.token(json!({}))), None);
}

/// Serves `/keys`, and `/token` to the client `node`. Returns its URL.
fn identity_provider(issuer: &Issuer) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (keys, token) = (issuer.key_set(), json!({"access_token": issuer.token(json!({}))}));
    let authorization = format!("Authorization: Basic {}", BASE64_STANDARD.encode("node:secret"));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let reply = match head.first().map(String::as_str) {
                Some("GET /keys HTTP/1.1") => format!("200 OK\r\n\r\n{keys}"),
                Some("POST /token HTTP/1.1") if head.contains(&authorization) => {
                    format!("200 OK\r\n\r\n{token}")
                }
                _ => "401 Unauthorized\r\n\r\n".into(),
            };
            let _ = write!(stream.get_mut(), "HTTP/1.1 {reply}");
        }
    });
    url
}

#[test]
fn three_nodes_get_their_tokens_from_an_identity_provider() {
    let issuer = Issuer::new("one");
    let provider = identity_provider(&issuer);
    let jaas = r#"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required
        clientId="node" clientSecret="secret";"#;
    let cluster = with_tokens(format!("{provider}/keys"))
        .nodes(3)
        .set("sasl.oauthbearer.token.endpoint.url", format!("{provider}/token"))
        .set("listener.name.plaintext.oauthbearer.sasl.jaas.config", jaas)
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:ann;User:ANONYMOUS")
        .start()
        .unwrap();
    replicates(&cluster, |address| log_in(address, &issuer.token(json!({}))).unwrap().0);
    assert!(refusal(with_tokens(format!("{provider}/nothing"))).contains("401"));
}
