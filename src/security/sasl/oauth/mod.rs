//! SASL/OAUTHBEARER (RFC 7628, KIP-768) with signed JSON web tokens.

mod http;
mod jwks;
mod token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use self::http::Endpoint;
use self::jwks::SigningKeys;
pub use self::token::TokenSource;
use super::jaas::LoginModule;
use super::{Failure, split_header};
use crate::config::Config;
use crate::host::Host;

pub struct TokenValidator {
    keys: Arc<SigningKeys>,
    audiences: Vec<String>,
    issuer: Option<String>,
    user_claim: String,
    skew_seconds: f64,
}

/// What a valid token says.
pub struct Claims {
    pub user: String,
    /// How much longer the token will be accepted.
    pub remaining: Duration,
}

impl TokenValidator {
    pub async fn new(
        host: &Host,
        config: &Config,
        module: Option<&LoginModule>,
    ) -> anyhow::Result<Self> {
        const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
        let url = config.sasl_oauthbearer_jwks_endpoint_url.as_ref();
        let url = url.with_context(|| format!("unsigned tokens are not accepted: set {URL}"))?;
        let audiences = config.sasl_oauthbearer_expected_audience.clone();
        let issuer = config.sasl_oauthbearer_expected_issuer.clone();
        let checked = [
            (
                "audience",
                !audiences.is_empty() || config.sasl_oauthbearer_allow_unverified_audience,
            ),
            ("issuer", issuer.is_some() || config.sasl_oauthbearer_allow_unverified_issuer),
        ];
        for (claim, settled) in checked {
            ensure!(
                settled,
                "set sasl.oauthbearer.expected.{claim}, or accept any {claim} with \
                 sasl.oauthbearer.allow.unverified.{claim}=true"
            );
        }
        let interval = config.sasl_oauthbearer_jwks_endpoint_refresh_ms.unsigned_abs();
        let endpoint = Endpoint::new(host, url, module).context(URL)?;
        let keys = SigningKeys::watch(host.clone(), endpoint, Duration::from_millis(interval));
        Ok(Self {
            keys: keys.await.context(URL)?,
            audiences,
            issuer,
            user_claim: config.sasl_oauthbearer_sub_claim_name.clone(),
            skew_seconds: config.sasl_oauthbearer_clock_skew_seconds.into(),
        })
    }

    /// The error is for the broker's log. The client learns only that the token is invalid.
    pub fn validate(&self, token: &str, now_ms: i64) -> Result<Claims, &'static str> {
        const MALFORMED: &str = "it is not a signed JSON web token";
        let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, signature) = token.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        // A JSON value takes many times the memory of its text, and nobody is logged in yet.
        let header = Some(header).filter(|header| header.len() < 16 << 10).and_then(json);
        let (header, signature) = header.zip(decode(signature)).ok_or(MALFORMED)?;
        let (id, algorithm) = (header["kid"].as_str(), header["alg"].as_str().unwrap_or("none"));
        require(algorithm != "none", "it is unsigned")?;
        require(header["crit"].is_null(), "it has critical extensions")?;
        let verified = self.keys.verify(id, algorithm, signed.as_bytes(), &signature);
        require(verified, "none of the known keys signed it")?;

        let claims = json(claims).ok_or(MALFORMED)?;
        let now = now_ms as f64 / 1000.0;
        let expiry = claims["exp"].as_f64().ok_or("it has no expiry")?;
        let remaining = expiry + self.skew_seconds - now;
        require(remaining >= 0.001, "it has expired")?;
        require(claims["iat"].is_number(), "it has no issue time")?;
        let begun = claims["nbf"].as_f64().is_none_or(|start| start <= now + self.skew_seconds);
        require(begun, "it is not valid yet")?;
        let issued = self.issuer.as_ref().is_none_or(|issuer| claims["iss"] == *issuer);
        require(issued, "it has another issuer")?;
        let audience = &claims["aud"];
        let named = audience.as_array().map_or(std::slice::from_ref(audience), Vec::as_slice);
        let addressed = named.iter().any(|named| self.audiences.iter().any(|own| named == own));
        require(addressed || self.audiences.is_empty(), "it is for another audience")?;
        let user = claims[&self.user_claim].as_str().map(str::trim).filter(|user| !user.is_empty());

        // The session ends with the token. The skew only keeps a late token from getting none.
        let remaining = if expiry - now >= 1.0 { expiry - now } else { remaining };
        Ok(Claims {
            user: user.ok_or("it names no user")?.into(),
            remaining: Duration::from_millis((remaining * 1000.0) as u64),
        })
    }
}

/// Splits a client's message into the identity that it asks for and its token.
pub fn parse_message(message: &[u8]) -> Result<(String, &str), Failure> {
    let parsed =
        str::from_utf8(message).ok().and_then(split_header).and_then(|(identity, rest)| {
            let value = rest.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?;
            let (scheme, token) = value.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| (identity, token.trim()))
        });
    parsed.ok_or_else(|| Failure::new("Invalid OAUTHBEARER client first message"))
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}
