//! Which SCRAM credential counts for a user: the cluster's, or one from the settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{ScramCredential, ScramMechanism, nonce};
use crate::config::Config;
use crate::host::Host;
use crate::security::Security;

pub struct ScramUsers {
    pub mechanism: ScramMechanism,
    bootstrap: BTreeMap<String, Arc<ScramCredential>>,
    /// Nodes must be able to log in to each other before they can store or learn anything.
    nodes: BTreeMap<String, Arc<ScramCredential>>,
}

impl ScramUsers {
    /// `nodes` are the names and passwords by which nodes log in here.
    pub fn new<'a>(
        host: &Host,
        config: &Config,
        mechanism: ScramMechanism,
        nodes: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let hash = |(user, password): (&str, &str)| {
            let (salt, iterations) = (nonce(host), *ScramCredential::ITERATIONS.start());
            let salted = mechanism.salt_password(password, salt.as_bytes(), iterations);
            let credential = ScramCredential::new(mechanism, &salted, salt.as_bytes(), iterations);
            (user.to_owned(), Arc::new(credential))
        };
        Ok(Self {
            mechanism,
            bootstrap: bootstrap_users(config)?.into_iter().map(hash).collect(),
            nodes: nodes.map(hash).collect(),
        })
    }

    pub fn credential(&self, security: &Security, user: &str) -> Option<Arc<ScramCredential>> {
        // Until then, any other password that this node knows may have been replaced.
        if !security.has_caught_up() {
            return self.nodes.get(user).cloned();
        }
        let image = security.image.load();
        // A stored credential of either mechanism retires the configured password.
        if ScramMechanism::ALL.iter().any(|&stored| image.credential(user, stored).is_some()) {
            return image.credential(user, self.mechanism);
        }
        self.nodes.get(user).or(self.bootstrap.get(user)).cloned()
    }
}

fn bootstrap_users(config: &Config) -> Result<Vec<(&str, &str)>> {
    let text = config.sasl_scram_bootstrap_users.as_ref().map_or("", |users| users.expose());
    let pairs = text.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let users = pairs.map(|pair| pair.split_once('=').filter(|(_, password)| !password.is_empty()));
    let users: Option<_> = users.collect();
    users.context("write sasl.scram.bootstrap.users as NAME=PASSWORD,NAME=PASSWORD")
}
