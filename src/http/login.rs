//! Who is behind a request: the listener's own users, by HTTP's ways of logging in.
//!
//! A SASL listener takes Basic for PLAIN and SCRAM, and Bearer for OAUTHBEARER. A browser cannot
//! send Bearer, so a token is also taken as the password. Other listeners know the user already.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::reply::Refusal;
use super::visitor::Visitor;
use crate::api::Session;
use crate::security::Principal;
use crate::server::Server;

/// Every request carries the password, and SCRAM is slow on purpose.
const RECHECK_AFTER: Duration = Duration::from_secs(30);

/// Passwords are hashed on the disk's threads, of which strangers may take only so many.
static HASHING: Semaphore = Semaphore::const_new(2);

/// The logins of one connection. Behind a proxy, each request may be another user's.
pub struct Logins {
    server: Arc<Server>,
    session: Arc<Session>,
    last: Mutex<Option<Checked>>,
}

struct Checked {
    credentials: Option<HeaderValue>,
    until: Instant,
    visitor: Arc<Visitor>,
}

impl Logins {
    pub fn new(server: Arc<Server>, session: Session) -> Self {
        Self { server, session: session.into(), last: Mutex::new(None) }
    }

    /// Whether the listener wants a login, and nobody has made one on this connection.
    pub fn are_due(&self) -> bool {
        self.session.login.is_pending() && self.last.lock().is_none()
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Visitor>, Refusal> {
        let credentials = headers.get(AUTHORIZATION).cloned();
        if let Some(last) = &*self.last.lock()
            && last.credentials == credentials
            && Instant::now() < last.until
        {
            return Ok(last.visitor.clone());
        }
        let (principal, lifetime) = match self.session.login.is_pending() {
            true => self.log_in(credentials.as_ref()).await?,
            false => (self.session.login.principal().clone(), None),
        };
        let visitor = Arc::new(Visitor::new(&self.server, &self.session, principal).await?);
        let until = Instant::now() + lifetime.unwrap_or(RECHECK_AFTER).min(RECHECK_AFTER);
        *self.last.lock() = Some(Checked { credentials, until, visitor: visitor.clone() });
        Ok(visitor)
    }

    async fn log_in(
        &self,
        credentials: Option<&HeaderValue>,
    ) -> Result<(Principal, Option<Duration>), Refusal> {
        let Session { listener, peer, .. } = &*self.session;
        // Refused without a challenge, so that no browser asks for the password.
        if !listener.protocol.uses_tls() && !peer.ip().is_loopback() {
            let message = "A login needs TLS or loopback. Use a SASL_SSL listener.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let unauthorized = |message| Refusal::new(StatusCode::UNAUTHORIZED, message);
        let (user, secret) = credentials.and_then(parse).ok_or_else(|| unauthorized("Log in."))?;
        let (node, session) = (&self.server.node, self.session.clone());
        let turn = HASHING.acquire().await;
        let check = move || (session.login.check_secret(&user, &secret), turn).0;
        let checked = node.host.blocking(check).await;
        if checked.is_none() {
            tracing::info!(%peer, "Refused an HTTP login");
            let delay_ms = node.config.get().connection_failed_authentication_delay_ms;
            sleep(Duration::from_millis(delay_ms as u64)).await;
        }
        checked.ok_or_else(|| unauthorized("The user name, password or token is wrong."))
    }
}

/// The user, and the password or token.
fn parse(credentials: &HeaderValue) -> Option<(String, String)> {
    let (scheme, value) = credentials.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some((String::new(), value.trim().to_owned())),
        "basic" => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            pair.split_once(':').map(|(user, secret)| (user.to_owned(), secret.to_owned()))
        }
        _ => None,
    }
}
