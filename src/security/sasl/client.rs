//! The calling side of a SASL exchange, for other nodes and for the command line.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::jaas::LoginModule;
use super::oauth::TokenSource;
use super::scram::Introduction;
use super::{Mechanism, nonce, plain};
use crate::config::Config;
use crate::host::Host;
use crate::wire::Connection;

pub struct SaslClient {
    host: Host,
    mechanism: Mechanism,
    credential: Credential,
}

enum Credential {
    Password { user: String, password: String },
    Token(TokenSource),
}

impl SaslClient {
    /// This node's login on its peers' listener `name`.
    pub fn for_node(host: &Host, config: &Config, name: &str) -> Result<Self> {
        let mechanism = Mechanism::between_nodes(config, name)?;
        let mechanism = mechanism.context("nodes do not call each other on it")?;
        let config = config.for_mechanism(name, mechanism.name());
        Self::new(host, &config, mechanism, LoginModule::for_listener(&config, name, mechanism)?)
    }

    /// The login in a client's properties.
    pub fn for_client(host: &Host, config: &Config, mechanism: &str) -> Result<Self> {
        let mechanism = Mechanism::parse(mechanism).context("sasl.mechanism")?;
        Self::new(host, config, mechanism, LoginModule::find(config, mechanism, &["KafkaClient"])?)
    }

    fn new(
        host: &Host,
        config: &Config,
        mechanism: Mechanism,
        module: Option<LoginModule>,
    ) -> Result<Self> {
        let credential = if mechanism == Mechanism::OAuthBearer {
            Credential::Token(TokenSource::new(host, config, module.as_ref())?)
        } else {
            let (user, password) =
                module.as_ref().and_then(LoginModule::own_login).with_context(|| {
                    let class = mechanism.login_module();
                    format!("its sasl.jaas.config needs {class} with a username and a password")
                })?;
            Credential::Password { user: user.into(), password: password.into() }
        };
        Ok(Self { host: host.clone(), mechanism, credential })
    }

    /// Returns how long the login lasts, if the server limits it.
    pub async fn log_in(&self, connection: &mut Connection) -> io::Result<Option<Duration>> {
        let name = self.mechanism.name();
        let request =
            SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(name));
        let offer = connection.call(&request, 1).await?;
        if offer.error_code != 0 {
            return Err(refused(format!("the listener offers {:?}, not {name}", offer.mechanisms)));
        }
        let last = match (&self.credential, self.mechanism) {
            (Credential::Password { user, password }, Mechanism::Scram(scram)) => {
                let (client, first) = Introduction::new(scram, user, nonce(&self.host));
                let (challenge, password) = (send(connection, first).await?, password.clone());
                let prove = move || client.prove(&password, &challenge.auth_bytes);
                let (proof, expected) = self.host.blocking(prove).await.map_err(refused)?;
                let last = send(connection, proof).await?;
                if last.auth_bytes != expected {
                    return Err(refused("the server does not know the password"));
                }
                last
            }
            (Credential::Password { user, password }, _) => {
                send(connection, plain::message(user, password)).await?
            }
            (Credential::Token(source), _) => {
                let message = source.message(&self.host).await;
                let message = message.map_err(|error| refused(format!("{error:#}")))?;
                let last = send(connection, message).await?;
                if !last.auth_bytes.is_empty() {
                    return Err(refused("the server refused the token"));
                }
                last
            }
        };
        let lifetime_ms = u64::try_from(last.session_lifetime_ms).ok().filter(|&ms| ms > 0);
        Ok(lifetime_ms.map(Duration::from_millis))
    }
}

async fn send(connection: &mut Connection, token: Vec<u8>) -> io::Result<SaslAuthenticateResponse> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
    let response = connection.call(&request, 1).await?;
    match response.error_code {
        0 => Ok(response),
        _ => Err(refused(format!("{:?}", response.error_message.as_deref().unwrap_or_default()))),
    }
}

fn refused(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("the login failed: {cause}"))
}
