//! The requests that most tests need on their way to the one they are about.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::incremental_alter_configs_request as alter;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{
    Client, PATIENCE, Record, decode_records, group_id, outcome, text, topic_name, wait_for,
};

const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32 / 2;

impl Client {
    /// Creates a topic at the default replication factor.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32) -> Uuid {
        self.create_topic_with(name, partitions, -1, &[])
    }

    #[track_caller]
    pub fn create_topic_with(
        &mut self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
        configs: &[(&str, &str)],
    ) -> Uuid {
        let config = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(replication_factor)
            .with_configs(configs.iter().map(config).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let created = self.call(&request, 7).topics.remove(0);
        assert_eq!(created.error_code, 0, "creating {name}: {:?}", created.error_message);
        created.topic_id
    }

    /// Sets dynamic settings. `resource_type` is 2 for a topic, 4 for a broker and 32 for a group.
    #[track_caller]
    pub fn set_configs(&mut self, resource_type: i8, name: &str, configs: &[(&str, &str)]) {
        let config = |&(key, value): &(&str, &str)| {
            alter::AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let resource = alter::AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(name))
            .with_configs(configs.iter().map(config).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let altered = self.call(&request, 1).responses.remove(0);
        assert_eq!(altered.error_code, 0, "altering {name}: {:?}", altered.error_message);
    }

    /// The brokers and the given topics, which are not created if missing.
    #[track_caller]
    pub fn metadata(&mut self, topics: &[&str]) -> MetadataResponse {
        let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        self.call(&request, 12)
    }

    /// One topic, with its partitions in order.
    #[track_caller]
    pub fn topic(&mut self, name: &str) -> MetadataResponseTopic {
        let mut topic = self.metadata(&[name]).topics.remove(0);
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        topic
    }

    /// A new connection to a partition's leader, once it serves.
    #[track_caller]
    pub fn leader(&mut self, topic: &str, partition: i32) -> Client {
        wait_for("a leader", || {
            let leader = self.topic(topic).partitions.get(partition as usize)?.leader_id;
            let brokers = self.metadata(&[]).brokers;
            let broker = brokers.iter().find(|broker| broker.node_id == leader)?;
            let mut client =
                Client::try_connect(format!("{}:{}", broker.host, broker.port)).ok()?;
            (client.list_offset(topic, partition, -1).error_code == 0).then_some(client)
        })
    }

    /// A new connection to the coordinator of a group (`key_type` 0) or transactional id (1).
    /// It may still be loading.
    #[track_caller]
    pub fn coordinator(&mut self, key_type: i8, key: &str) -> Client {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        wait_for("a coordinator", || {
            let found = Some(self.call(&request, 3)).filter(|found| found.error_code == 0)?;
            Client::try_connect(format!("{}:{}", found.host, found.port)).ok()
        })
    }

    /// A group's offset, once no open transaction can change it. -1 if it has none.
    #[track_caller]
    pub fn committed(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
    ) -> Result<i64, ResponseError> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(vec![partition]);
        let request = OffsetFetchRequest::default()
            .with_group_id(group_id(group))
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let response = self.call(&request, 7);
        outcome(response.error_code)?;
        let fetched = &response.topics[0].partitions[0];
        outcome(fetched.error_code).map(|()| fetched.committed_offset)
    }

    /// An `acks=all` request with one batch, for versions that name topics (up to 12).
    pub fn produce_request(topic: &str, partition: i32, batch: impl Into<Bytes>) -> ProduceRequest {
        let partition =
            PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
        let topic = TopicProduceData::default()
            .with_name(topic_name(topic))
            .with_partition_data(vec![partition]);
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic])
    }

    #[track_caller]
    pub fn try_produce(
        &mut self,
        topic: &str,
        partition: i32,
        batch: impl Into<Bytes>,
    ) -> PartitionProduceResponse {
        let mut response = self.call(&Self::produce_request(topic, partition, batch), 11);
        response.responses.remove(0).partition_responses.remove(0)
    }

    /// Writes a batch with `acks=all`, and returns its base offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, partition: i32, batch: impl Into<Bytes>) -> i64 {
        let produced = self.try_produce(topic, partition, batch);
        assert_eq!(produced.error_code, 0, "producing to {topic}: {:?}", produced.error_message);
        produced.base_offset
    }

    /// A fetch that does not wait, for versions that name topics (up to 12).
    pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
        let partition = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic =
            FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
        FetchRequest::default().with_topics(vec![topic])
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let mut response = self.call(&Self::fetch_request(topic, partition, offset), 12);
        response.responses.remove(0).partitions.remove(0)
    }

    /// Every record from the log's start to its high watermark, markers and aborted ones included.
    #[track_caller]
    pub fn read_all(&mut self, topic: &str, partition: i32) -> Vec<Record> {
        let mut next = self.list_offset(topic, partition, -2).offset;
        let mut all = Vec::new();
        loop {
            let fetched = self.fetch(topic, partition, next);
            assert_eq!(fetched.error_code, 0, "fetching {topic}-{partition} at {next}");
            let (records, end) = decode_records(&fetched.records.unwrap());
            all.extend(records.into_iter().filter(|record| record.offset >= next));
            let Some(end) = end else { return all };
            next = end;
        }
    }

    /// The first offset at or after a time. -1 asks for the latest, and -2 for the earliest.
    #[track_caller]
    pub fn list_offset(
        &mut self,
        topic: &str,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        self.call(&request, 7).topics.remove(0).partitions.remove(0)
    }
}
