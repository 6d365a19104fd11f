//! Keys that were given but have no effect, and which of them stop the start.

use std::collections::BTreeMap;

use super::{Config, ConfigError, Scope, SecurityProtocol, listener_prefix, table};

const MECHANISMS: [&str; 4] = ["plain.", "scram-sha-256.", "scram-sha-512.", "oauthbearer."];

/// Why a known setting does nothing under its `listener.name.` prefix.
#[derive(Clone, Copy, PartialEq, thiserror::Error, Debug)]
enum Misplaced {
    #[error("this node does not have that listener")]
    OtherNodes,
    #[error("no listener has that name. Write it in lower case, and `_` as `__` in a variable")]
    NoListener,
    #[error("it cannot be set for one listener or mechanism. Drop that part of the key")]
    NotPerListener,
}

impl Config {
    /// One line for each group of given keys that have no effect.
    pub fn warnings(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for key in self.layers.keys().filter(|key| is_name(key)) {
            let reason = match Scope::Broker.find(key) {
                Some(row) => self.misplaced(key, &row.key).map(|reason| reason.to_string()),
                None => Some(table::irrelevance(key).unwrap_or("Klamm has no such setting").into()),
            };
            reason.into_iter().for_each(|reason| by_reason.entry(reason).or_default().push(key));
        }
        let named = by_reason.iter().map(|(reason, keys)| format!("Ignoring {keys:?}: {reason}"));
        let strays = self.layers.keys().filter(|key| !is_name(key)).count();
        let strays = (strays > 0).then(|| {
            format!(
                "Ignoring lines that do not start with a lower-case key ({strays} of them). \
                 A value goes on in the next line only after a backslash"
            )
        });
        named.chain(strays).collect()
    }

    pub(super) fn check_guards_apply(&self) -> Result<(), ConfigError> {
        for key in self.layers.keys() {
            // Nodes may share a file that configures each other's listeners.
            if let (Some(row), Some(text)) = (Scope::Broker.find(key), self.layers.get(key))
                && let Some(reason) = self.misplaced(key, &row.key)
                && reason != Misplaced::OtherNodes
                && self.is_laxer_than(&row.key, text.trim())
            {
                return Err(ConfigError::new(format!("{key:?} would have no effect: {reason}")));
            }
        }
        Ok(())
    }

    /// Whether ignoring `setting=text` could let in someone whom it means to keep out.
    fn is_laxer_than(&self, setting: &str, text: &str) -> bool {
        let is = |value: &str| text.eq_ignore_ascii_case(value);
        match setting {
            "ssl.client.auth" => is("required"),
            "authorizer.class.name" => {
                !is("") && self.authorizer_class_name.as_ref().is_none_or(String::is_empty)
            }
            "allow.everyone.if.no.acl.found" => is("false") && self.allow_everyone_if_no_acl_found,
            "http.enable" => is("false") && self.http_enable,
            "sasl.enabled.mechanisms" => {
                let is_listed =
                    |name: &String| text.split(',').any(|n| n.trim().eq_ignore_ascii_case(name));
                let mut sasl = self.listeners.iter().filter(|own| own.protocol.uses_sasl());
                // A listener with a list of its own is not the one that was meant.
                sasl.any(|own| !self.gives_for_listener(&own.name, setting))
                    && !self.sasl_enabled_mechanisms.iter().all(is_listed)
            }
            _ => false,
        }
    }

    /// `setting` is what `key` ends in.
    fn misplaced(&self, key: &str, setting: &str) -> Option<Misplaced> {
        let prefix = key.strip_suffix(setting).filter(|prefix| !prefix.is_empty())?;
        let after = |name: &str| prefix.strip_prefix(&listener_prefix(name));
        let is_named =
            |name: &str| after(name).is_some_and(|m| m.is_empty() || MECHANISMS.contains(&m));
        let own = self.listeners.iter().map(|listener| &listener.name);
        if let Some(name) = own.chain(&self.controller_listener_names).find(|name| is_named(name)) {
            let applies = match after(name) {
                Some("") => is_per_listener(setting),
                _ => is_per_mechanism(setting),
            };
            return (!applies).then_some(Misplaced::NotPerListener);
        }
        // As in Kafka, the map's default is the protocols' own names.
        let is_known = match &self.listener_security_protocol_map[..] {
            [] => SecurityProtocol::ALL.map(SecurityProtocol::name).into_iter().any(is_named),
            map => map.iter().filter_map(|e| e.split(':').next()).map(str::trim).any(is_named),
        };
        Some(match is_known {
            _ if !is_per_listener(setting) => Misplaced::NotPerListener,
            true => Misplaced::OtherNodes,
            false => Misplaced::NoListener,
        })
    }
}

/// Whether `key` may be shown. A private key that was pasted without backslashes reads as keys too,
/// one for each line of base64.
pub fn is_name(key: &str) -> bool {
    key.contains('.')
        || (key.len() < 32 && key.bytes().all(|b| b.is_ascii_lowercase() || b == b'_'))
}

fn is_per_listener(setting: &str) -> bool {
    setting.starts_with("ssl.")
        || ["max.connections", "sasl.enabled.mechanisms"].contains(&setting)
        || is_per_mechanism(setting)
}

fn is_per_mechanism(setting: &str) -> bool {
    let per_node = ["sasl.enabled.mechanisms", "sasl.mechanism.", "sasl.server.max."];
    (setting.starts_with("sasl.") && !per_node.iter().any(|start| setting.starts_with(start)))
        || ["connections.max.reauth.ms", "java.security.auth.login.config"].contains(&setting)
}
