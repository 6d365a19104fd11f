//! Creating, changing and deleting topics.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
};

use super::layout::NoSuchTopic;
use super::{Client, Layout, Patience, check, only, text};
use crate::config::{Scope, Source};
use crate::error::ErrorCode;

/// How long a broker is given to hear of a change that the controller has made.
const SPREADING: Duration = Duration::from_secs(2);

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
        let address = self.any_broker().await?;
        let response = self.call(&address, &request, 7).await?;
        let quota = self.heed(&address, response.throttle_time_ms);
        let created = only(response.topics)?;
        if created.error_code == ErrorCode::ThrottlingQuotaExceeded.code() {
            quota?;
        }
        check(created.error_code, created.error_message.as_ref())?;
        self.await_partitions(name, |count| count > 0).await;
        Ok((created.num_partitions, created.replication_factor))
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name).into()])
            .with_timeout_ms(self.broker_timeout_ms());
        let deleted = only(self.call_any(&request, 5).await?.responses)?;
        check(deleted.error_code, deleted.error_message.as_ref())?;
        self.await_partitions(name, |count| count == 0).await;
        Ok(())
    }

    /// Raises a topic's partition count to `count`.
    pub async fn grow_topic(&self, name: &str, count: i32) -> Result<()> {
        let topic = CreatePartitionsTopic::default().with_name(text(name).into()).with_count(count);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_assignments(None)])
            .with_timeout_ms(self.broker_timeout_ms());
        let grown = only(self.call_any(&request, 3).await?.results)?;
        check(grown.error_code, grown.error_message.as_ref())?;
        self.await_partitions(name, |shown| shown >= count as usize).await;
        Ok(())
    }

    /// The next command of a script may ask any broker, and sooner than that hears of a change.
    /// The change stands either way, so a broker that is slow or silent is no failure.
    async fn await_partitions(&self, name: &str, is_current: impl Fn(usize) -> bool) {
        let (topic, is_current) = (&[name.to_owned()], &is_current);
        let await_broker = |address: String| async move {
            let mut patience = Patience::new(SPREADING);
            loop {
                let count = match self.metadata_from(&address, Some(topic), false).await {
                    Ok(layout) => layout.partitions().count(),
                    Err(error) if error.is::<NoSuchTopic>() => 0,
                    Err(_) => return,
                };
                if is_current(count) || !patience.pause().await {
                    return;
                }
            }
        };
        let await_all = async {
            let brokers = self.metadata(Some(&[]), false).await.unwrap_or_default().brokers;
            join_all(brokers.into_values().map(|broker| await_broker(broker.address))).await
        };
        _ = tokio::time::timeout(SPREADING, await_all).await;
    }

    /// A topic's layout. A missing one is created if the brokers do that on first use.
    pub(super) async fn find_or_create(&self, topic: &[String; 1]) -> Result<Layout> {
        let mut patience = Patience::new(self.timeout);
        loop {
            match self.retry(|| self.metadata(Some(topic), true)).await {
                // Apache Kafka calls a topic unknown while it is being created.
                Err(error)
                    if error.is::<NoSuchTopic>()
                        && self.creates_on_use().await.unwrap_or(true)
                        && patience.pause().await => {}
                outcome => return outcome,
            }
        }
    }

    async fn creates_on_use(&self) -> Result<bool> {
        const KEY: &str = "auto.create.topics.enable";
        let (id, broker) = only(Vec::from_iter(self.metadata(Some(&[]), false).await?.brokers))?;
        let resource = DescribeConfigsResource::default()
            .with_resource_type(Scope::Broker as i8)
            .with_resource_name(text(&id.to_string()))
            .with_configuration_keys(Some(vec![text(KEY)]));
        let setting = only(self.describe_configs(&broker.address, resource).await?)?;
        Ok(setting.value.as_deref() == Some("true"))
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
        let configs = self.describe_configs(&self.any_broker().await?, resource).await?;
        let shown =
            configs.into_iter().filter(|c| inherited || c.config_source == Source::Topic as i8);
        Ok(shown.filter_map(|c| Some((c.name.to_string(), c.value?.to_string()))).collect())
    }

    async fn describe_configs(
        &self,
        address: &str,
        resource: DescribeConfigsResource,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let described = only(self.call(address, &request, 4).await?.results)?;
        check(described.error_code, described.error_message.as_ref())?;
        Ok(described.configs)
    }
}
