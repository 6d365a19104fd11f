//! Keeps the records that Kafka kept. Its default retention is in `server.properties`, which is not
//! among its directories, and Klamm would apply its own at the first start.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::plan::Plan;
use crate::config::{Config, Properties, TopicConfig, read_properties};
use crate::metadata::{ConfigResource, Configs, Record};

/// The defaults in Kafka's file that decide what is deleted, where they differ from Klamm's.
pub fn read_retention(file: &Path) -> Result<Configs> {
    let mut properties = read_properties(file)?;
    // The rest may be settings that Klamm refuses, such as Kerberos.
    properties.retain(|key, _| key.starts_with("log.retention.") || key.starts_with("log.clean"));
    let [kafka, klamm] =
        [Config::new(properties).with_context(|| format!("{file:?}"))?, Config::default()]
            .map(|config| as_defaults(&config.topic(&Properties::new())));
    let differing = kafka.into_iter().zip(klamm).filter(|(kafka, klamm)| kafka != klamm);
    Ok(differing.map(|((key, value), _)| (key.to_owned(), value)).collect())
}

fn as_defaults(topic: &TopicConfig) -> [(&'static str, String); 5] {
    let policy =
        [(topic.cleanup_policy.compact, "compact"), (topic.cleanup_policy.delete, "delete")];
    let policy: Vec<_> = policy.into_iter().filter_map(|(on, name)| on.then_some(name)).collect();
    [
        ("log.cleanup.policy", policy.join(",")),
        ("log.retention.ms", topic.retention_ms.to_string()),
        ("log.retention.bytes", topic.retention_bytes.to_string()),
        ("log.cleaner.delete.retention.ms", topic.delete_retention_ms.to_string()),
        ("log.cleaner.min.compaction.lag.ms", topic.min_compaction_lag_ms.to_string()),
    ]
}

impl Plan {
    /// Makes them the cluster's dynamic defaults, so that they hold whatever file Klamm starts with.
    pub(super) fn carry_retention(&mut self, mut from_file: Configs) {
        let dynamic = self.image.configs(&ConfigResource::Cluster).clone();
        from_file.retain(|key, _| !dynamic.contains_key(key));
        self.defaults = from_file.clone();
        from_file.extend(dynamic);
        self.image.apply(&Record::Configs(ConfigResource::Cluster, Arc::new(from_file)));
    }

    /// Without Kafka's file, names the topics from which a default of Klamm's would delete at once.
    pub(super) fn note_expiry(&mut self, now_ms: i64) {
        let cluster = self.image.configs(&ConfigResource::Cluster);
        let broker = self.image.configs(&ConfigResource::Broker(self.node_id));
        let config = Config::default().with_overrides(cluster, broker);
        let mut expiring = Vec::new();
        for topic in self.image.topics() {
            let is_given = |key: &str| {
                let default = format!("log.{key}");
                topic.configs.contains_key(key)
                    || cluster.contains_key(&default)
                    || broker.contains_key(&default)
            };
            let TopicConfig { cleanup_policy, retention_ms, .. } = config.topic(&topic.configs);
            let is_old = |oldest: &i64| (0..now_ms.saturating_sub(*oldest)).contains(&retention_ms);
            if cleanup_policy.delete
                && !(is_given("cleanup.policy") && is_given("retention.ms"))
                && self.oldest_ms.get(&*topic.name).is_some_and(is_old)
            {
                expiring.push(topic.name.to_string());
            }
        }
        let remedy = "Name Kafka's file with --server-properties to keep its defaults";
        self.omissions.push(format!(
            "Kafka's default retention: topics without their own delete after 7 days. {remedy}"
        ));
        if !expiring.is_empty() {
            expiring.sort();
            self.losses.push(format!(
                "The oldest records of {expiring:?}, which Klamm's defaults would delete. {remedy}"
            ));
        }
    }
}
