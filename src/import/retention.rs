//! The records that retention would delete at the first start.

use std::collections::BTreeSet;

use super::plan::{Log, Plan};
use crate::config::{Config, TopicConfig};
use crate::metadata::ConfigResource;

impl Plan {
    /// They are a loss where a default of Klamm's decides, since Kafka's may have kept them.
    pub(super) fn note_expiry(&mut self, knows_defaults: bool, now_ms: i64) {
        let cluster = self.image.configs(&ConfigResource::Cluster);
        let broker = self.image.configs(&ConfigResource::Broker(self.node_id));
        let config = Config::default().with_overrides(cluster, broker);
        let mut lost = BTreeSet::new();
        for log in &self.logs {
            let Some(topic) = self.image.topic_by_id(log.topic_id) else { continue };
            let is_given = |key: &str| {
                let default = format!("log.{key}");
                knows_defaults
                    || topic.configs.contains_key(key)
                    || cluster.contains_key(&default)
                    || broker.contains_key(&default)
            };
            let Some(limit) = log.exceeded(&config.topic(&topic.configs), now_ms) else { continue };
            match is_given("cleanup.policy") && is_given(limit) {
                true => self.expiring.insert(topic.name.to_string()),
                false => lost.insert(&topic.name),
            };
        }
        if !lost.is_empty() {
            self.losses.push(format!(
                "The oldest records of {lost:?}, which Klamm's defaults would delete. \
                 Name Kafka's file with --server-properties to keep its defaults"
            ));
        }
    }
}

impl Log {
    /// The setting by which its oldest segment is due.
    fn exceeded(&self, config: &TopicConfig, now_ms: i64) -> Option<&'static str> {
        let mut sizes = self.segments.iter().map(|segment| segment.len).filter(|len| *len > 0);
        sizes.next().filter(|_| config.cleanup_policy.delete)?;
        let is_old = |ms| (0..now_ms.saturating_sub(ms)).contains(&config.retention_ms);
        if self.oldest_segment_ms.is_some_and(is_old) {
            return Some("retention.ms");
        }
        let is_large = (0..=sizes.sum::<u64>() as i64).contains(&config.retention_bytes);
        is_large.then_some("retention.bytes")
    }
}
