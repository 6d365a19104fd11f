//! The keys that sign tokens (RFC 7517), and keeping them current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use aws_lc_rs::signature::{
    self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::decode;
use super::http::Endpoint;
use crate::host::Host;

/// The least time between two reads, since any client can ask for one with an unknown key id.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
pub struct KeySet {
    keys: Vec<Key>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    usage: Option<String>,
    n: String,
    e: String,
    crv: String,
    x: String,
    y: String,
}

impl KeySet {
    async fn read(host: &Host, endpoint: &Endpoint) -> Result<Self> {
        let json = endpoint.read(host, None).await?;
        let mut set: Self = serde_json::from_slice(&json).context("it is not a JSON key set")?;
        set.keys.retain(|key| key.usage.as_ref().is_none_or(|usage| usage == "sig"));
        ensure!(!set.keys.is_empty(), "it holds no signing key");
        Ok(set)
    }
}

impl Key {
    /// Only public-key algorithms are here, so `none` and HMAC tokens never verify.
    fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> Option<()> {
        let rsa = |parameters| {
            let key = RsaPublicKeyComponents { n: integer(&self.n)?, e: integer(&self.e)? };
            key.verify(parameters, message, signature).ok()
        };
        let curve = |parameters: &'static dyn VerificationAlgorithm, prefix: &[u8]| {
            let point = [prefix, &decode(&self.x)?, &decode(&self.y)?].concat();
            UnparsedPublicKey::new(parameters, point).verify(message, signature).ok()
        };
        match (self.kty.as_str(), self.crv.as_str(), algorithm) {
            _ if self.alg.as_ref().is_some_and(|own| own != algorithm) => None,
            ("RSA", _, "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", _, "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", _, "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", _, "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("RSA", _, "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("RSA", _, "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("EC", "P-256", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED, &[4]),
            ("EC", "P-384", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED, &[4]),
            ("EC", "P-521", "ES512") => curve(&signature::ECDSA_P521_SHA512_FIXED, &[4]),
            ("OKP", "Ed25519", "EdDSA") => curve(&signature::ED25519, &[]),
            _ => None,
        }
    }
}

/// Java's key sets often carry a sign byte, which aws-lc refuses.
fn integer(text: &str) -> Option<Vec<u8>> {
    Some(decode(text)?.into_iter().skip_while(|&byte| byte == 0).collect())
}

pub struct SigningKeys {
    current: ArcSwap<KeySet>,
    unknown_key: Notify,
}

impl SigningKeys {
    /// Reads the keys now, then every `interval` and whenever a token names an unknown one.
    pub async fn watch(host: Host, endpoint: Endpoint, interval: Duration) -> Result<Arc<Self>> {
        let current = ArcSwap::from_pointee(KeySet::read(&host, &endpoint).await?);
        let keys = Arc::new(Self { current, unknown_key: Notify::new() });
        let watched = keys.clone();
        tokio::spawn(async move {
            loop {
                sleep(PAUSE).await;
                let _ = timeout(interval, watched.unknown_key.notified()).await;
                match KeySet::read(&host, &endpoint).await {
                    Ok(set) => watched.current.store(Arc::new(set)),
                    Err(error) => tracing::warn!("Keeping the old OAUTHBEARER keys: {error:#}"),
                }
            }
        });
        Ok(keys)
    }

    pub fn verify(
        &self,
        id: Option<&str>,
        algorithm: &str,
        signed: &[u8],
        signature: &[u8],
    ) -> bool {
        let set = self.current.load();
        let named = |key: &&Key| id.is_none() || key.kid.as_deref() == id;
        if !set.keys.iter().any(|key| named(&key)) {
            self.unknown_key.notify_one();
        }
        set.keys
            .iter()
            .filter(named)
            .any(|key| key.verifies(algorithm, signed, signature).is_some())
    }
}
