//! The SASL mechanisms, for both ends of a connection.

mod client;
mod credential;
mod direct;
mod jaas;
mod oauth;
mod plain;
mod scram;
mod scram_users;
mod server;

use anyhow::{Context, bail};

pub use self::client::SaslClient;
pub use self::credential::{ScramCredential, ScramMechanism};
pub use self::server::{Exchange, Progress, SaslServer};
use crate::config::Config;
use crate::host::Host;

const NO_KERBEROS: &str = "Kerberos (GSSAPI) is not supported; use SCRAM, PLAIN or OAUTHBEARER";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramMechanism),
    OAuthBearer,
}

impl Mechanism {
    const ALL: [Self; 4] = [
        Self::Plain,
        Self::Scram(ScramMechanism::Sha256),
        Self::Scram(ScramMechanism::Sha512),
        Self::OAuthBearer,
    ];

    pub fn parse(name: &str) -> anyhow::Result<Self> {
        match Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)) {
            Some(mechanism) => Ok(mechanism),
            None if name.eq_ignore_ascii_case("GSSAPI") => bail!(NO_KERBEROS),
            None => bail!("{name:?} is none of the mechanisms {:?}", Self::ALL.map(Self::name)),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(ScramMechanism::Sha256) => "SCRAM-SHA-256",
            Self::Scram(ScramMechanism::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The mechanism by which nodes log in to each other on the listener `name`, if they do.
    pub fn between_nodes(config: &Config, name: &str) -> anyhow::Result<Option<Self>> {
        let chosen = if name == config.controller_listener_name() {
            &config.sasl_mechanism_controller_protocol
        } else if config.inter_broker_listener().is_some_and(|listener| listener.name == name) {
            &config.sasl_mechanism_inter_broker_protocol
        } else {
            return Ok(None);
        };
        let enabled = config.for_listener(name).sasl_enabled_mechanisms.clone();
        let chosen = chosen.as_ref().or(enabled.first());
        let chosen = chosen.context("set sasl.enabled.mechanisms for it")?;
        Self::parse(chosen).map(Some)
    }

    fn login_module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::Scram(_) => "org.apache.kafka.common.security.scram.ScramLoginModule",
            Self::OAuthBearer => {
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
            }
        }
    }
}

/// Why a login failed, in words that the other side may see.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

impl Failure {
    pub fn new(message: &str) -> Self {
        Self(message.into())
    }
}

/// Splits off the header that SCRAM and OAUTHBEARER start with (RFC 5801). Returns the identity
/// that the client asks to act as, and the rest.
fn split_header(message: &str) -> Option<(String, &str)> {
    // `y` says that the client could bind to the channel but sees that the server cannot.
    let rest = message.strip_prefix("n,").or_else(|| message.strip_prefix("y,"))?;
    match rest.split_once(',')? {
        ("", rest) => Some((String::new(), rest)),
        (identity, rest) => Some((scram::unescape(identity.strip_prefix("a=")?)?, rest)),
    }
}

/// Nobody may act as somebody else.
fn check_authorization_id(requested: &str, user: &str) -> Result<(), Failure> {
    if requested.is_empty() || requested == user {
        return Ok(());
    }
    Err(Failure::new("Authentication failed: the authorization id differs from the user name"))
}

fn nonce(host: &Host) -> String {
    format!("{:016x}{:016x}", host.random(), host.random())
}
