//! The broker's side of a SASL exchange.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::jaas::LoginModule;
use super::oauth::{self, TokenValidator};
use super::plain::PlainUsers;
use super::scram::Challenge;
use super::scram_users::ScramUsers;
use super::{Failure, Mechanism, check_authorization_id, nonce};
use crate::config::Config;
use crate::security::{Principal, Security};

/// One mechanism on one listener.
pub struct SaslServer {
    pub mechanism: Mechanism,
    security: Arc<Security>,
    users: Users,
    /// `connections.max.reauth.ms`
    max_lifetime: Option<Duration>,
}

enum Users {
    Plain(PlainUsers),
    Scram(ScramUsers),
    Tokens(TokenValidator),
}

/// What the server remembers between two messages of a client.
pub enum Exchange {
    Start,
    Challenged(Box<Challenge>),
    /// The client has to acknowledge a refusal of its token before it fails (RFC 7628).
    TokenRefused,
}

pub enum Progress {
    Continue(Exchange),
    Done { principal: Principal, lifetime: Option<Duration> },
}

const INVALID_TOKEN: &str = r#"{"status":"invalid_token"}"#;

impl SaslServer {
    /// A server for each mechanism that the listener enables.
    pub async fn for_listener(security: &Arc<Security>, listener: &str) -> Result<Vec<Self>> {
        let config = security.config.get();
        let enabled = config.for_listener(listener).sasl_enabled_mechanisms.clone();
        ensure!(
            !enabled.is_empty(),
            "set sasl.enabled.mechanisms. Kafka's default, {}",
            super::NO_KERBEROS
        );
        let mechanisms: Result<Vec<_>> =
            enabled.iter().map(|name| Mechanism::parse(name)).collect();
        let mechanisms = mechanisms.context("sasl.enabled.mechanisms")?;
        let between_nodes = Mechanism::between_nodes(&config, listener)?;
        if let Some(missing) = between_nodes.filter(|chosen| !mechanisms.contains(chosen)) {
            anyhow::bail!("nodes log in by {}: add it to sasl.enabled.mechanisms", missing.name());
        }
        let mut servers = Vec::new();
        for mechanism in mechanisms {
            let config = config.for_mechanism(listener, mechanism.name());
            let for_nodes = between_nodes == Some(mechanism);
            let users = Users::load(security, &config, listener, mechanism, for_nodes).await;
            let max_lifetime =
                Duration::from_millis(config.connections_max_reauth_ms.unsigned_abs());
            servers.push(Self {
                mechanism,
                security: security.clone(),
                users: users.context(mechanism.name())?,
                max_lifetime: Some(max_lifetime).filter(|limit| !limit.is_zero()),
            });
        }
        Ok(servers)
    }

    /// Takes the client's next message, and returns the reply.
    pub fn step(&self, exchange: Exchange, message: &[u8]) -> Result<(Vec<u8>, Progress), Failure> {
        let done = |user: &str, remaining: Option<Duration>| Progress::Done {
            principal: Principal::user(user),
            lifetime: remaining.into_iter().chain(self.max_lifetime).min(),
        };
        match (exchange, &self.users) {
            (Exchange::Start, Users::Plain(users)) => {
                Ok((Vec::new(), done(users.verify(message)?, None)))
            }
            (Exchange::Start, Users::Scram(users)) => {
                let credential = |user: &str| users.credential(&self.security, user);
                let nonce = nonce(&self.security.host);
                let (challenge, reply) =
                    Challenge::new(users.mechanism, message, &nonce, credential)?;
                Ok((reply, Progress::Continue(Exchange::Challenged(Box::new(challenge)))))
            }
            (Exchange::Challenged(challenge), _) => {
                challenge.verify(message).map(|(user, reply)| (reply, done(&user, None)))
            }
            (Exchange::Start, Users::Tokens(validator)) => {
                let (identity, token) = oauth::parse_message(message)?;
                match validator.validate(token, self.security.host.now_ms()) {
                    Ok(claims) => check_authorization_id(&identity, &claims.user)
                        .map(|()| (Vec::new(), done(&claims.user, Some(claims.remaining)))),
                    Err(reason) => {
                        tracing::info!("Refused an OAUTHBEARER token: {reason}");
                        Ok((INVALID_TOKEN.into(), Progress::Continue(Exchange::TokenRefused)))
                    }
                }
            }
            (Exchange::TokenRefused, _) => Err(Failure::new(INVALID_TOKEN)),
        }
    }
}

impl Users {
    async fn load(
        security: &Security,
        config: &Config,
        listener: &str,
        mechanism: Mechanism,
        for_nodes: bool,
    ) -> Result<Self> {
        let module = LoginModule::for_listener(config, listener, mechanism)?;
        match mechanism {
            Mechanism::Plain => {
                let users = module.as_ref().map(PlainUsers::new).filter(|users| !users.is_empty());
                users.map(Self::Plain).with_context(|| {
                    format!(
                        "it has no users: set listener.name.{}.plain.sasl.jaas.config={} \
                         required user_NAME=\"PASSWORD\";",
                        listener.to_lowercase(),
                        mechanism.login_module()
                    )
                })
            }
            Mechanism::Scram(scram) => {
                let line = module.as_ref().filter(|_| for_nodes);
                // Kafka ignores `user_` options here, so stale ones must not let clients in.
                let peers = line.filter(|_| listener == config.controller_listener_name());
                let peers = peers.into_iter().flat_map(LoginModule::users);
                let nodes = peers.chain(line.and_then(LoginModule::own_login));
                ScramUsers::new(&security.host, config, scram, nodes).map(Self::Scram)
            }
            Mechanism::OAuthBearer => {
                TokenValidator::new(&security.host, config, module.as_ref()).await.map(Self::Tokens)
            }
        }
    }
}
