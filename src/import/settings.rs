//! Kafka's `server.properties`, which is not among its directories. Whatever in it decides what is
//! deleted has to hold from Klamm's first start.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::plan::Plan;
use crate::config::{Config, Properties, TopicConfig, is_name, items, read_properties};
use crate::metadata::{ConfigResource, Configs, OFFSETS_TOPIC, Record, TRANSACTIONS_TOPIC};

/// These cannot be dynamic defaults, so they go into the start command. Each with the topic that
/// holds what it expires.
const EXPIRIES: [(&str, &str); 2] = [
    ("offsets.retention.minutes", OFFSETS_TOPIC),
    ("transactional.id.expiration.ms", TRANSACTIONS_TOPIC),
];

pub struct Settings {
    /// The defaults that decide what is deleted, where they differ from Klamm's.
    defaults: Configs,
    expiries: Properties,
    /// The other keys. Their values may be secrets.
    left: Vec<String>,
}

impl Settings {
    pub fn read(file: &Path) -> Result<Self> {
        let mut given = read_properties(file)?;
        // Any other file would pass for a broker that has the default retention.
        ensure!(
            given.get("process.roles").is_some_and(|roles| items(roles).any(|r| r == "broker")),
            "{file:?} is not a Kafka broker's server.properties: it has no process.roles with broker"
        );
        let klamm = deciding(&Config::default());
        let is_expiry = |key: &str| EXPIRIES.iter().any(|(expiry, _)| *expiry == key);
        let is_carried = |key: &str| {
            ["log.retention.hours", "log.retention.minutes"].contains(&key)
                || klamm.contains_key(key)
                || is_expiry(key)
        };
        // These go unchecked, since Klamm may refuse them, as it does Kerberos.
        let left = given.extract_if(.., |key, _| !is_carried(key));
        let left = left.map(|(key, _)| key).filter(|key| is_name(key)).collect();
        let kafka = Config::new(given.clone()).with_context(|| format!("{file:?}"))?;
        let mut defaults = deciding(&kafka);
        defaults.retain(|key, value| klamm[key] != *value);
        given.retain(|key, _| is_expiry(key));
        Ok(Self { defaults, expiries: given, left })
    }
}

fn deciding(config: &Config) -> Configs {
    let topic @ TopicConfig { cleanup_policy, .. } = &config.topic(&Properties::new());
    let policy = [(cleanup_policy.compact, "compact"), (cleanup_policy.delete, "delete")];
    let policy: Vec<_> = policy.into_iter().filter_map(|(on, name)| on.then_some(name)).collect();
    let values = [
        ("log.cleanup.policy", policy.join(",")),
        ("log.retention.ms", topic.retention_ms.to_string()),
        ("log.retention.bytes", topic.retention_bytes.to_string()),
        ("log.cleaner.delete.retention.ms", topic.delete_retention_ms.to_string()),
        ("log.cleaner.min.compaction.lag.ms", topic.min_compaction_lag_ms.to_string()),
        ("producer.id.expiration.ms", config.producer_id_expiration_ms.to_string()),
    ];
    values.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

impl Plan {
    /// Makes the defaults dynamic ones, so that they hold whatever file Klamm starts with.
    pub(super) fn carry_settings(&mut self, Settings { mut defaults, expiries, left }: Settings) {
        let dynamic = self.image.configs(&ConfigResource::Cluster).clone();
        defaults.retain(|key, _| !dynamic.contains_key(key));
        self.defaults = defaults.clone();
        defaults.extend(dynamic);
        self.image.apply(&Record::Configs(ConfigResource::Cluster, Arc::new(defaults)));
        self.overrides = expiries;
        self.omissions.push(format!(
            "The settings {left:?} of Kafka's file. Put those that you need in Klamm's own"
        ));
    }

    /// Nothing says how long Kafka kept idle groups and transactional ids, so they get the longest.
    pub(super) fn do_without_settings(&mut self) {
        let needed = EXPIRIES.iter().filter(|(_, topic)| self.image.topic(topic).is_some());
        self.overrides = needed.map(|(key, _)| (key.to_string(), i32::MAX.to_string())).collect();
        self.omissions.push(
            "Kafka's settings, so topics without a retention of their own delete after 7 days. \
             Name Kafka's file with --server-properties to keep its retention"
                .to_owned(),
        );
    }
}
