//! Broker settings: TLS, logins and ACLs. Most take a `listener.name.NAME.` prefix.

macro_rules! security { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// The file with this node's private key and certificates.
    ssl_keystore_location: Option<String>, live();
    /// The format of the key store. Klamm goes by the file's content.
    ssl_keystore_type: String = "JKS", one_of(&["JKS", "PKCS12", "PEM"]), live();
    /// The password of the key store.
    ssl_keystore_password: Option<Secret>, live();
    /// The password of the private key.
    ssl_key_password: Option<Secret>, live();
    /// The private key as PEM text, in place of a file.
    ssl_keystore_key: Option<Secret>, live();
    /// The certificate chain as PEM text, in place of a file.
    ssl_keystore_certificate_chain: Option<Secret>, live();
    /// The file with the certificates that peers and clients are checked against.
    ssl_truststore_location: Option<String>, live();
    /// The format of the trust store. Klamm goes by the file's content.
    ssl_truststore_type: String = "JKS", one_of(&["JKS", "PKCS12", "PEM"]), live();
    /// The password of the trust store.
    ssl_truststore_password: Option<Secret>, live();
    /// The trusted certificates as PEM text, in place of a file.
    ssl_truststore_certificates: Option<Secret>, live();
    /// Whether clients must, may or do not present a certificate.
    ssl_client_auth: String = "none", one_of(&["required", "requested", "none"]);
    /// The TLS versions offered.
    ssl_enabled_protocols: Vec<String> = "TLSv1.2,TLSv1.3";
    /// The cipher suites offered. Empty: all that Klamm has.
    ssl_cipher_suites: Vec<String> = "";
    /// `https` checks a peer's host name against its certificate. Empty skips that check.
    ssl_endpoint_identification_algorithm: String = "https", one_of(&["https", ""]);
    /// The rules that turn a certificate's subject into a user name.
    ssl_principal_mapping_rules: String = "DEFAULT";
    /// The mechanisms that a SASL listener offers.
    sasl_enabled_mechanisms: Vec<String>;
    /// The JAAS line of a mechanism, under the prefix `listener.name.NAME.MECHANISM.`.
    sasl_jaas_config: Option<Secret>;
    /// A JAAS file with a `KafkaServer` section. Also read from this option in `KAFKA_OPTS`.
    java_security_auth_login_config: Option<String>;
    /// SCRAM users that exist until the cluster stores a credential for them, as
    /// `NAME=PASSWORD,NAME=PASSWORD`.
    sasl_scram_bootstrap_users: Option<Secret>;
    /// The mechanism by which brokers log in to each other. Unset: the listener's first.
    sasl_mechanism_inter_broker_protocol: Option<String>;
    /// The mechanism by which nodes log in to controllers. Unset: the listener's first.
    sasl_mechanism_controller_protocol: Option<String>;
    /// The largest request before a login.
    sasl_server_max_receive_size: i32 = "524288", at_least(1);
    /// How long a new connection may take over its TLS handshake and its login.
    connections_max_login_ms: i32 = "10000", at_least(1);
    /// The longest that a login lasts before the client must log in again. 0: no limit.
    connections_max_reauth_ms: i64 = "0", at_least(0);
    /// The pause before a failed login's connection is closed.
    connection_failed_authentication_delay_ms: i32 = "100", at_least(0);
    /// Kafka's own handlers are built in. Any other stops the start.
    sasl_server_callback_handler_class: Option<String>, one_of(&[
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
        "org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler"
    ]);
    /// Kafka's own handler is built in. Any other stops the start.
    sasl_login_callback_handler_class: Option<String>, one_of(&[
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler"
    ]);
    /// Kafka's own validators are built in. Any other stops the start.
    sasl_oauthbearer_jwt_validator_class: Option<String>, one_of(&[
        "org.apache.kafka.common.security.oauthbearer.BrokerJwtValidator",
        "org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator"
    ]);
    /// Where the keys that sign OAUTHBEARER tokens are published.
    sasl_oauthbearer_jwks_endpoint_url: Option<String>;
    /// How often the signing keys are read again.
    sasl_oauthbearer_jwks_endpoint_refresh_ms: i64 = "3600000", at_least(1);
    /// The audiences of which a token must name one.
    sasl_oauthbearer_expected_audience: Vec<String>;
    /// The issuer that a token must name.
    sasl_oauthbearer_expected_issuer: Option<String>;
    /// Accepts tokens for any audience when none is expected.
    sasl_oauthbearer_allow_unverified_audience: bool = "false";
    /// Accepts tokens of any issuer when none is expected.
    sasl_oauthbearer_allow_unverified_issuer: bool = "false";
    /// Where this node gets the token by which it logs in to others.
    sasl_oauthbearer_token_endpoint_url: Option<String>;
    /// The client id for the token endpoint, in place of the JAAS option `clientId`.
    sasl_oauthbearer_client_credentials_client_id: Option<String>;
    /// The secret for the token endpoint, in place of the JAAS option `clientSecret`.
    sasl_oauthbearer_client_credentials_client_secret: Option<Secret>;
    /// The scope asked of the token endpoint, in place of the JAAS option `scope`.
    sasl_oauthbearer_scope: Option<String>;
    /// The claim that holds the user name.
    sasl_oauthbearer_sub_claim_name: String = "sub";
    /// How far the clocks of the issuer and the broker may differ.
    sasl_oauthbearer_clock_skew_seconds: i32 = "30", at_least(0);
    /// Turns ACLs on.
    authorizer_class_name: Option<String>,
        one_of(&["org.apache.kafka.metadata.authorizer.StandardAuthorizer"]);
    /// The principals that may do anything, as `User:NAME;User:NAME`.
    super_users: String = "";
    /// Whether a resource with no ACL at all is open to everyone.
    allow_everyone_if_no_acl_found: bool = "false";
    /// The number of windows of `controller_mutation_rate` that a client may use at once.
    controller_quota_window_num: i32 = "11", at_least(1);
    /// The length of one such window.
    controller_quota_window_size_seconds: i32 = "1", at_least(1);
}}}
