//! A consumer group as ConsumerGroupDescribe and ListGroups show it.

use kafka_protocol::messages::consumer_group_describe_response as response;

use super::{ConsumerGroup, Partitions, by_topic};
use crate::config::Config;
use crate::group::turn::keep;
use crate::metadata::Image;

impl ConsumerGroup {
    pub fn state_name(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.epoch.number > self.target_epoch.number {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, config: &Config, image: &Image) -> response::DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            response::Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance_id.clone())
                .with_rack_id(profile.rack_id.clone())
                .with_member_epoch(member.assignment.epoch)
                .with_client_id(profile.client_id.clone())
                .with_client_host(profile.client_host.clone())
                .with_subscribed_topic_names(
                    profile.topics.iter().cloned().map(Into::into).collect(),
                )
                .with_subscribed_topic_regex(Some(profile.regex.clone().unwrap_or_default()))
                .with_assignment(named(&member.assignment.held().copied().collect(), image))
                .with_target_assignment(named(self.target(id), image))
                .with_member_type(if member.is_classic() { 0 } else { 1 })
        });
        response::DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch.number)
            .with_assignment_epoch(self.target_epoch.number)
            .with_assignor_name(self.assignor(config).name().into())
            .with_members(members.collect())
    }
}

fn named(partitions: &Partitions, image: &Image) -> response::Assignment {
    let topics = by_topic(partitions.iter().copied()).into_iter().filter_map(|(id, partitions)| {
        let topic = response::TopicPartitions::default()
            .with_topic_id(id)
            .with_topic_name(keep(&image.topic_by_id(id)?.name).into());
        Some(topic.with_partitions(partitions))
    });
    response::Assignment::default().with_topic_partitions(topics.collect())
}
