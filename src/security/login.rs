//! One connection's way through SASL: handshake, exchange, session, and the same again before
//! the session expires (KIP-43, 152, 368).

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Principal;
use super::sasl::{Exchange, Failure, Progress, SaslServer};
use crate::error::{ApiError, ErrorCode};

pub struct Login {
    /// Set once, since a connection cannot change its user by logging in again.
    principal: OnceLock<Principal>,
    sasl: Option<Box<Sasl>>,
}

struct Sasl {
    servers: Arc<[SaslServer]>,
    state: Mutex<State>,
}

/// A `server` is an index into the listener's.
enum State {
    Handshake,
    /// After SaslHandshake v0 the tokens come `bare`, in frames without a request header.
    Exchanging {
        server: usize,
        exchange: Exchange,
        bare: bool,
    },
    Session {
        server: usize,
        expiry: Option<Instant>,
    },
    Failed,
}

/// The reply to one of the client's tokens.
pub struct Answer {
    pub token: Vec<u8>,
    /// Set by the last step, if the session will expire.
    pub lifetime: Option<Duration>,
}

impl Login {
    /// For a listener without SASL.
    pub fn settled(principal: Principal) -> Self {
        Self { principal: principal.into(), sasl: None }
    }

    pub(super) fn pending(servers: Arc<[SaslServer]>) -> Self {
        let sasl = Sasl { servers, state: Mutex::new(State::Handshake) };
        Self { principal: OnceLock::new(), sasl: Some(Box::new(sasl)) }
    }

    pub fn principal(&self) -> &Principal {
        static ANONYMOUS: Principal = Principal::ANONYMOUS;
        self.principal.get().unwrap_or(&ANONYMOUS)
    }

    /// Whether the first login is still to come.
    pub fn is_pending(&self) -> bool {
        self.principal.get().is_none()
    }

    /// Whether a request may be served now. If not, the connection must be closed.
    pub fn admits(&self, api_key: i16, now: Instant) -> bool {
        let Some(sasl) = &self.sasl else { return true };
        let is = |key: ApiKey| api_key == key as i16;
        match &*sasl.state.lock() {
            State::Handshake => is(ApiKey::ApiVersions) || is(ApiKey::SaslHandshake),
            State::Exchanging { .. } => is(ApiKey::SaslAuthenticate),
            State::Session { expiry, .. } => {
                expiry.is_none_or(|expiry| now < expiry) || is(ApiKey::SaslHandshake)
            }
            State::Failed => false,
        }
    }

    /// Whether the next frame is a token for [`Login::authenticate`] instead of a request.
    pub fn expects_bare_token(&self) -> bool {
        self.is_in(|state| matches!(state, State::Exchanging { bare: true, .. }))
    }

    /// Whether the connection must be closed once the last reply is out.
    pub fn has_failed(&self) -> bool {
        self.is_in(|state| matches!(state, State::Failed))
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = &'static str> {
        self.sasl.iter().flat_map(|sasl| sasl.servers.iter()).map(|server| server.mechanism.name())
    }

    /// Checks a password or a token against each mechanism, and leaves this login as it is.
    /// Returns the user and how long the check holds. Blocks.
    pub fn check_secret(&self, user: &str, secret: &str) -> Option<(Principal, Option<Duration>)> {
        self.sasl.as_ref()?.servers.iter().find_map(|server| server.log_in(user, secret))
    }

    pub fn handshake(&self, mechanism: &str, version: i16) -> Result<(), ErrorCode> {
        let sasl = self.sasl.as_ref().ok_or(ErrorCode::IllegalSaslState)?;
        let mut state = sasl.state.lock();
        let server = self.mechanisms().position(|offered| offered == mechanism);
        let server = match *state {
            State::Handshake => server,
            State::Session { server: own, expiry: Some(_) } if version > 0 => {
                server.filter(|&new| new == own)
            }
            _ => return Err(ErrorCode::IllegalSaslState),
        };
        *state = server.map_or(State::Failed, |server| State::Exchanging {
            server,
            exchange: Exchange::Start,
            bare: version == 0,
        });
        server.map(drop).ok_or(ErrorCode::UnsupportedSaslMechanism)
    }

    pub fn authenticate(&self, token: &[u8], now: Instant) -> Result<Answer, ApiError> {
        let unexpected = || {
            let message = "SaslAuthenticate request received after successful authentication";
            ApiError::new(ErrorCode::IllegalSaslState, message)
        };
        let failed = |Failure(message)| ApiError::new(ErrorCode::SaslAuthenticationFailed, message);
        let sasl = self.sasl.as_ref().ok_or_else(unexpected)?;
        let mut state = sasl.state.lock();
        // Any return but a successful one leaves the login failed.
        let (server, exchange, bare) = match std::mem::replace(&mut *state, State::Failed) {
            State::Exchanging { server, exchange, bare } => (server, exchange, bare),
            other => {
                *state = other;
                return Err(unexpected());
            }
        };
        match sasl.servers[server].step(exchange, token).map_err(failed)? {
            (token, Progress::Continue(exchange)) => {
                *state = State::Exchanging { server, exchange, bare };
                Ok(Answer { token, lifetime: None })
            }
            (token, Progress::Done { principal, lifetime }) => {
                if *self.principal.get_or_init(|| principal.clone()) != principal {
                    let message = "Cannot change principals during re-authentication";
                    return Err(failed(Failure::new(message)));
                }
                let expiry = lifetime.and_then(|lifetime| now.checked_add(lifetime));
                *state = State::Session { server, expiry };
                Ok(Answer { token, lifetime })
            }
        }
    }

    fn is_in(&self, test: impl FnOnce(&State) -> bool) -> bool {
        self.sasl.as_ref().is_some_and(|sasl| test(&sasl.state.lock()))
    }
}
