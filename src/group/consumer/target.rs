//! When a consumer group needs a new epoch, and the target assignment for it.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;

use super::assignor::{Assignor, Candidate};
use super::{ConsumerGroup, Epoch, Profile, TargetEpoch};
use crate::config::Config;
use crate::group::records::ConsumerChange;
use crate::group::turn::Turn;
use crate::metadata::Image;

impl ConsumerGroup {
    /// Raises the epoch if the members `changed`, or the topics that they subscribe to did.
    pub(super) fn update_epoch(&mut self, turn: &mut Turn, changed: bool) {
        if !changed && self.hashed_at == Some(turn.topics_version) {
            return;
        }
        self.hashed_at = Some(turn.topics_version);
        let topics_hash = self.topics_hash(turn.image);
        if changed || topics_hash != self.epoch.topics_hash {
            let epoch = Epoch { number: self.epoch.number.saturating_add(1), topics_hash };
            self.write(turn, ConsumerChange::Epoch(Some(epoch)));
        }
    }

    /// Stored, so it must not vary between processes. It differs from Kafka's, which costs a
    /// group that Kafka wrote one epoch.
    pub fn topics_hash(&self, image: &Image) -> i64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let topics = self.index.topics.keys().filter_map(|name| image.topic(name));
        let words = topics.flat_map(|topic| {
            let (high, low) = topic.id.as_u64_pair();
            [high, low, topic.partitions.len() as u64]
        });
        words.fold(0, |hash: u64, word| (hash.rotate_left(29) ^ word).wrapping_mul(ODD)) as i64
    }

    /// Runs the assignor if the target is behind, but at most once in `interval_ms`.
    pub(super) fn update_target(&mut self, turn: &mut Turn, interval_ms: i32) {
        let TargetEpoch { number, timestamp_ms } = self.target_epoch;
        let is_recent = (0..interval_ms.into()).contains(&turn.now_ms.saturating_sub(timestamp_ms));
        if number >= self.epoch.number || is_recent && timestamp_ms != 0 {
            return;
        }
        let candidates: Vec<_> = (self.members.iter())
            .map(|(id, member)| Candidate {
                instance_id: member.profile.instance_id.as_deref(),
                subscription: [Some(&member.profile.topics), self.matched(&member.profile)],
                previous: self.target(id),
            })
            .collect();
        let targets = self.assignor(turn.config).assign(&candidates, turn.image);
        let changes: Vec<_> = (self.members.keys().zip(targets))
            .filter(|(id, target)| self.targets.get(*id) != Some(target))
            .map(|(id, target)| ConsumerChange::Target(id.clone(), Some(target)))
            .collect();
        changes.into_iter().for_each(|change| self.write(turn, change));

        let epoch = TargetEpoch { number: self.epoch.number, timestamp_ms: turn.now_ms };
        self.write(turn, ConsumerChange::TargetEpoch(Some(epoch)));
        tracing::info!(
            group = ?turn.group_id,
            epoch = epoch.number,
            members = self.members.len(),
            "group reassigned"
        );
    }

    /// The one that most members ask for, or else the first that the broker offers.
    pub(super) fn assignor(&self, config: &Config) -> Assignor {
        let asked = self.index.assignors.most_common().and_then(|name| Assignor::named(name));
        asked.or_else(|| Assignor::enabled(config).next()).unwrap_or(Assignor::Uniform)
    }

    /// The topics that the member's regular expression matches.
    pub(super) fn matched(&self, profile: &Profile) -> Option<&BTreeSet<StrBytes>> {
        Some(&self.resolutions.get(profile.regex.as_ref()?)?.topics)
    }
}
