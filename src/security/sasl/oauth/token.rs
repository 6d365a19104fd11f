//! The token by which this side logs in: from a file, or by OAuth's client credentials grant.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::http::{Endpoint, Form};
use crate::config::{Config, Secret};
use crate::host::Host;
use crate::security::sasl::jaas::LoginModule;

pub struct TokenSource {
    endpoint: Endpoint,
    /// `None` for a file.
    grant: Option<Form>,
}

impl TokenSource {
    pub fn new(host: &Host, config: &Config, module: Option<&LoginModule>) -> Result<Self> {
        const URL: &str = "sasl.oauthbearer.token.endpoint.url";
        let url = config.sasl_oauthbearer_token_endpoint_url.as_ref();
        let url = url.with_context(|| format!("OAUTHBEARER needs a token: set {URL}"))?;
        let endpoint = Endpoint::new(host, url, module).context(URL)?;
        if matches!(endpoint, Endpoint::File(_)) {
            return Ok(Self { endpoint, grant: None });
        }
        let option = |name| module?.option(name);
        let id = config.sasl_oauthbearer_client_credentials_client_id.as_deref();
        let secret = config.sasl_oauthbearer_client_credentials_client_secret.as_ref();
        let secret = secret.map(Secret::expose).or(option("clientSecret"));
        let (id, secret) = id.or(option("clientId")).zip(secret).context(
            "set sasl.oauthbearer.client.credentials.client.id and \
             sasl.oauthbearer.client.credentials.client.secret",
        )?;
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
        let mut body = String::from("grant_type=client_credentials");
        if let Some(scope) = config.sasl_oauthbearer_scope.as_deref().or(option("scope")) {
            body.push_str("&scope=");
            body.extend(scope.bytes().map(|byte| format!("%{byte:02X}")));
        }
        Ok(Self { endpoint, grant: Some(Form { authorization, body }) })
    }

    /// The client's message, with a token that was just read.
    pub async fn message(&self, host: &Host) -> Result<Vec<u8>> {
        let content = self.endpoint.read(host, self.grant.as_ref()).await?;
        let reply: Value = match self.grant {
            Some(_) => serde_json::from_slice(&content).context("the token reply is not JSON")?,
            None => serde_json::json!({ "access_token": String::from_utf8_lossy(&content) }),
        };
        let token =
            reply["access_token"].as_str().context("the token reply has no access_token")?;
        Ok(format!("n,,\x01auth=Bearer {}\x01\x01", token.trim()).into_bytes())
    }
}
