//! Creating, changing and deleting topics.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};

use super::{Client, check, only, text};
use crate::config::{Scope, Source};

/// Changes are sent once: after a lost reply, a second attempt would report the first as a clash.
impl Client {
    /// Returns the partition count and the replication factor. `None` takes the broker's default.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        configs: &[(String, String)],
    ) -> Result<(i32, i16)> {
        let config = |(key, value): &(String, String)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions.unwrap_or(-1))
            .with_replication_factor(replication_factor.unwrap_or(-1))
            .with_configs(configs.iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.broker_timeout_ms());
        let created = only(self.call_any(&request, 7).await?.topics)?;
        check(created.error_code, created.error_message.as_ref())?;
        Ok((created.num_partitions, created.replication_factor))
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name).into()])
            .with_timeout_ms(self.broker_timeout_ms());
        let deleted = only(self.call_any(&request, 5).await?.responses)?;
        Ok(check(deleted.error_code, deleted.error_message.as_ref())?)
    }

    /// Raises a topic's partition count to `count`.
    pub async fn grow_topic(&self, name: &str, count: i32) -> Result<()> {
        let topic = CreatePartitionsTopic::default().with_name(text(name).into()).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(self.broker_timeout_ms());
        let grown = only(self.call_any(&request, 3).await?.results)?;
        Ok(check(grown.error_code, grown.error_message.as_ref())?)
    }

    /// Sets overrides, and removes those whose value is `None`.
    pub async fn configure_topic(
        &self,
        name: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let change = |&(key, value): &(&str, Option<&str>)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(value.is_none().into())
                .with_value(value.map(text))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(Scope::Topic as i8)
            .with_resource_name(text(name))
            .with_configs(changes.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let altered = only(self.call_any(&request, 1).await?.responses)?;
        Ok(check(altered.error_code, altered.error_message.as_ref())?)
    }

    /// A topic's own overrides, or with `inherited` every setting in force.
    pub async fn topic_configs(
        &self,
        name: &str,
        inherited: bool,
    ) -> Result<BTreeMap<String, String>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(Scope::Topic as i8)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let described = only(self.call_any(&request, 4).await?.results)?;
        check(described.error_code, described.error_message.as_ref())?;
        let shown = described
            .configs
            .into_iter()
            .filter(|c| inherited || c.config_source == Source::Topic as i8);
        Ok(shown.filter_map(|c| Some((c.name.to_string(), c.value?.to_string()))).collect())
    }
}
