//! Settings of brokers, topics and groups, under Kafka's own keys.
//!
//! One [`table`] drives parsing, validation, DescribeConfigs and the reference page. Nothing here
//! is durable: dynamic settings live in the cluster's metadata, and are laid over the file's.

mod alter;
mod declared;
mod describe;
mod environment;
mod file;
mod ignored;
mod layers;
mod listener;
mod local;
#[cfg(test)]
mod reference;
mod setting;
mod table;
#[cfg(test)]
mod tests;
mod validate;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;

pub use alter::{Alteration, Change};
pub use declared::DeclaredTopic;
pub use describe::{Entry, Synonym};
pub use environment::from_environment;
#[cfg(any(test, fuzzing))]
pub use file::parse as parse_properties;
pub use file::{read_properties, write_properties};
pub use ignored::is_name;
use layers::Layers;
pub use layers::Source;
pub use listener::{Listener, SecurityProtocol, Voter, join_address, split_address};
pub use local::{LocalPorts, local_cluster, move_client_listener};
use setting::Setting;
pub use table::{BrokerSettings, GroupConfig, Scope, TopicConfig};
pub use validate::{validate_broker, validate_group, validate_topic};
pub use value::{Kind, Secret, items};

/// Settings as text, by key.
pub type Properties = BTreeMap<String, String>;

/// A setting that is wrong. The message names it, and what would be right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn invalid(key: &str, value: &str, reason: &str) -> Self {
        Self(format!("Invalid value {value:?} for configuration {key}: {reason}"))
    }
}

/// A node's settings, checked and typed. It dereferences to a field for each key.
#[derive(Clone)]
pub struct Config {
    pub listeners: Vec<Listener>,
    /// Empty for a node that runs alone.
    pub voters: Vec<Voter>,
    pub log_dirs: Vec<PathBuf>,
    settings: BrokerSettings,
    layers: Layers,
}

impl Config {
    /// Reads the keys of a `server.properties`. Those left out keep their defaults.
    pub fn new(properties: BTreeMap<String, String>) -> Result<Self, ConfigError> {
        validate::check_each(Scope::Broker, &properties)?;
        let layers = Layers { file: Arc::new(properties), ..Layers::default() };
        let settings = BrokerSettings::read(|row| layers.own(row))?;
        let config = Self {
            listeners: settings.parse_listeners()?,
            voters: settings.parse_voters()?,
            log_dirs: settings.log_dirs.iter().map(PathBuf::from).collect(),
            settings,
            layers,
        };
        validate::check_node(&config)?;
        Ok(config)
    }

    pub fn is_broker(&self) -> bool {
        self.process_roles.iter().any(|role| role == "broker")
    }

    pub fn is_controller(&self) -> bool {
        self.process_roles.iter().any(|role| role == "controller")
    }

    /// The listener that brokers call each other on. Every node with the broker role has one.
    pub fn inter_broker_listener(&self) -> Option<&Listener> {
        let mut clients = self.listeners.iter().filter(|listener| !listener.controller);
        let named = self.inter_broker_listener_name.as_ref();
        match named.or(self.security_inter_broker_protocol.as_ref()) {
            Some(name) => clients.find(|listener| listener.name.eq_ignore_ascii_case(name)),
            None => {
                clients.clone().find(|listener| listener.name == "PLAINTEXT").or(clients.next())
            }
        }
    }

    /// The name of the listener that controllers are called on.
    pub fn controller_listener_name(&self) -> String {
        self.controller_listener_names.first().map(|name| name.to_uppercase()).unwrap_or_default()
    }

    /// The file's settings with the given dynamic ones on top, in place of any earlier ones.
    pub fn with_overrides(&self, cluster_defaults: &Properties, this_broker: &Properties) -> Self {
        // Another version of Klamm may have stored a value that this one cannot use.
        let usable = |overrides: &Properties| {
            let mut kept = overrides.clone();
            kept.retain(|key, text| {
                Scope::Broker.find(key).is_none_or(|row| row.live && row.check(key, text).is_ok())
            });
            kept
        };
        let layers = Layers {
            this_broker: usable(this_broker),
            cluster_defaults: usable(cluster_defaults),
            file: self.layers.file.clone(),
        };
        Self { layers, ..self.clone() }.under(&[])
    }

    /// Whether `key` was given under the prefix of the listener `name`.
    pub fn gives_for_listener(&self, name: &str, key: &str) -> bool {
        self.layers.get(&(listener_prefix(name) + key)).is_some()
    }

    /// The settings with the `listener.name.NAME.` keys in force.
    pub fn for_listener(&self, name: &str) -> Self {
        self.clone().under(&[listener_prefix(name)])
    }

    /// The settings with the `listener.name.NAME.MECHANISM.` keys in force, then the listener's.
    pub fn for_mechanism(&self, listener: &str, mechanism: &str) -> Self {
        let listener = listener_prefix(listener);
        self.clone().under(&[format!("{listener}{}.", mechanism.to_lowercase()), listener])
    }

    /// Reads the typed settings again, preferring keys with one of `prefixes`.
    fn under(mut self, prefixes: &[String]) -> Self {
        let given = |row: &Setting| {
            let prefixed = |prefix| self.layers.get(&format!("{prefix}{}", row.key));
            prefixes.iter().find_map(prefixed).map(str::to_owned).or_else(|| self.layers.own(row))
        };
        self.settings = BrokerSettings::read(given).expect(CHECKED);
        self
    }

    /// The settings of a topic with these overrides.
    pub fn topic(&self, overrides: &Properties) -> TopicConfig {
        let mut topic = TopicConfig::read(|row| self.given(row, overrides)).expect(CHECKED);
        topic.segment_bytes = topic.internal_segment_bytes.unwrap_or(topic.segment_bytes);
        topic
    }

    /// The settings of a group with these overrides.
    pub fn group(&self, overrides: &Properties) -> GroupConfig {
        GroupConfig::read(|row| self.given(row, overrides)).expect(CHECKED)
    }

    fn given(&self, row: &Setting, overrides: &Properties) -> Option<String> {
        let own = overrides.get(&row.key).filter(|text| row.check(&row.key, text).is_ok());
        own.cloned().or_else(|| self.layers.inherited(row))
    }
}

/// The replicas of a topic that was created without a factor.
pub fn default_replication_factor(brokers: usize) -> usize {
    brokers.clamp(1, 3)
}

/// The `min.insync.replicas` of a partition that has none set.
pub fn default_min_isr(factor: usize) -> usize {
    if factor >= 3 { 2 } else { 1 }
}

const CHECKED: &str = "each value was checked against its row";

fn listener_prefix(name: &str) -> String {
    format!("listener.name.{}.", name.to_lowercase())
}

impl Default for Config {
    /// A lone node on `127.0.0.1:9092` that stores in `./klamm-data`.
    fn default() -> Self {
        Self::new(Properties::new()).expect("the defaults are valid")
    }
}

impl Deref for Config {
    type Target = BrokerSettings;

    fn deref(&self) -> &BrokerSettings {
        &self.settings
    }
}

impl fmt::Debug for Config {
    /// Leaves out the layers, where passwords are plain text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

/// The current [`Config`]. Read it at each use, so that dynamic changes apply at once.
#[derive(Clone, Debug)]
pub struct LiveConfig(Arc<ArcSwap<Config>>);

impl LiveConfig {
    pub fn new(config: Config) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(config)))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.load_full()
    }

    pub fn set(&self, config: Config) {
        self.0.store(Arc::new(config));
    }
}
