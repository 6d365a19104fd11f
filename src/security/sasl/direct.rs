//! Logins outside Kafka's protocol, where the broker is handed the secret itself, as over HTTP.

use std::time::Duration;

use super::scram::Introduction;
use super::{Exchange, Mechanism, Progress, SaslServer, plain};
use crate::security::Principal;

impl SaslServer {
    /// Plays the client's part of an exchange. For OAUTHBEARER, `secret` is the token.
    /// Returns the user and how long the login lasts. SCRAM blocks for some milliseconds.
    pub fn log_in(&self, user: &str, secret: &str) -> Option<(Principal, Option<Duration>)> {
        let (exchange, message) = match self.mechanism {
            Mechanism::Plain => (Exchange::Start, plain::message(user, secret)),
            Mechanism::OAuthBearer => {
                (Exchange::Start, format!("n,,\x01auth=Bearer {secret}\x01\x01").into_bytes())
            }
            Mechanism::Scram(mechanism) => {
                // Nothing travels, so there is nothing to replay.
                let (client, first) = Introduction::new(mechanism, user, "local".into());
                let (challenge, progress) = self.step(Exchange::Start, &first).ok()?;
                let Progress::Continue(exchange) = progress else { return None };
                (exchange, client.prove(secret, &challenge).ok()?.0)
            }
        };
        match self.step(exchange, &message).ok()?.1 {
            Progress::Done { principal, lifetime } => Some((principal, lifetime)),
            Progress::Continue(_) => None,
        }
    }
}
