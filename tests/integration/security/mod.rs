//! TLS, logins, ACLs, quotas and limits on connections.

mod acls;
mod every_api;
mod http;
mod limits;
mod logins;
mod oauth;
mod pki;
mod quotas;
mod tls;
mod traces;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest,
};
use klamm::{Cluster, ClusterBuilder};

use crate::support::{Client, text};

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// Each user's password is the name followed by `-secret`.
const PLAIN_USERS: &str = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
    username="admin" password="admin-secret" user_admin="admin-secret" user_ann="ann-secret";"#;

/// The wire codes of ACLs.
mod code {
    pub const ANY: i8 = 1;

    pub const TOPIC: i8 = 2;
    pub const GROUP: i8 = 3;
    pub const CLUSTER: i8 = 4;
    pub const TRANSACTIONAL_ID: i8 = 5;

    pub const MATCH: i8 = 2;
    pub const LITERAL: i8 = 3;
    pub const PREFIXED: i8 = 4;

    pub const DENY: i8 = 2;
    pub const ALLOW: i8 = 3;

    pub const ALL: i8 = 2;
    pub const READ: i8 = 3;
    pub const WRITE: i8 = 4;
    pub const CREATE: i8 = 5;
    pub const DELETE: i8 = 6;
    pub const ALTER: i8 = 7;
    pub const DESCRIBE: i8 = 8;
    pub const CLUSTER_ACTION: i8 = 9;
    pub const DESCRIBE_CONFIGS: i8 = 10;
    pub const ALTER_CONFIGS: i8 = 11;
    pub const IDEMPOTENT_WRITE: i8 = 12;
}

/// The test cluster's client listener is named PLAINTEXT whatever its protocol.
fn with_protocols(clients: &str, controllers: &str) -> ClusterBuilder {
    let map = format!("PLAINTEXT:{clients},CONTROLLER:{controllers}");
    Cluster::builder().set("listener.security.protocol.map", map)
}

fn with_plain_logins() -> ClusterBuilder {
    with_protocols("SASL_PLAINTEXT", "SASL_PLAINTEXT")
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("listener.name.plaintext.plain.sasl.jaas.config", PLAIN_USERS)
        .set("listener.name.controller.plain.sasl.jaas.config", PLAIN_USERS)
}

fn with_acls() -> ClusterBuilder {
    with_plain_logins().set("authorizer.class.name", AUTHORIZER).set("super.users", "User:admin")
}

/// Why the nodes do not start.
#[track_caller]
fn refusal(builder: ClusterBuilder) -> String {
    format!("{:#}", builder.start().err().expect("the start must fail"))
}

/// A request's frame as one node's console forwards it to another.
fn on_behalf_of(user: &str, frame: &[u8]) -> Vec<u8> {
    // Key 20001, a version and a correlation id, then the user and the peer 127.0.0.1:1.
    let (head, peer) = (b"\x4e\x21\0\0\0\0\0\x01", b"\0\x7f\0\0\x01\x01");
    let envelope = [head, &[user.len() as u8][..], user.as_bytes(), peer, &frame[4..]].concat();
    [&(envelope.len() as u32).to_be_bytes(), &envelope[..]].concat()
}

/// Appends a default element to a request's list, and returns it.
fn add<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.push_mut(T::default())
}

/// An ACL for the user `ann` on any host.
fn acl(permission: i8, operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_resource_pattern_type(code::LITERAL)
        .with_principal(text("User:ann"))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(permission)
}

impl Client {
    #[track_caller]
    fn logged_in(address: impl ToString, user: &str) -> Self {
        let mut client = Self::connect(address);
        assert_eq!(client.log_in(user, &format!("{user}-secret")).error_code, 0);
        client
    }

    #[track_caller]
    fn log_in(&mut self, user: &str, password: &str) -> SaslAuthenticateResponse {
        assert_eq!(self.handshake("PLAIN", 1), 0);
        self.authenticate(&format!("\0{user}\0{password}"))
    }

    #[track_caller]
    fn handshake(&mut self, mechanism: &str, version: i16) -> i16 {
        let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
        self.call(&request, version).error_code
    }

    #[track_caller]
    fn authenticate(&mut self, token: &str) -> SaslAuthenticateResponse {
        self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into()), 2)
    }

    /// Replaces all ACLs.
    #[track_caller]
    fn set_acls(&mut self, acls: impl IntoIterator<Item = AclCreation>) {
        let everything =
            DeleteAclsRequest::default().with_filters(vec![acls::filter(code::ANY, None)]);
        assert_eq!(self.call(&everything, 3).filter_results[0].error_code, 0);
        let request = CreateAclsRequest::default().with_creations(Vec::from_iter(acls));
        for result in self.call(&request, 3).results {
            assert_eq!(result.error_code, 0, "{:?}", result.error_message);
        }
    }
}
