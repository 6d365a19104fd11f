//! Dynamic configs, and the two settings that the controller itself acts on.

use std::sync::Arc;

use super::{Draft, Election, no_such_topic};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{ConfigResource, Configs, Partition};
use crate::metadata::records::Record;

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

impl Draft {
    pub(super) fn alter_configs(
        &mut self,
        resource: ConfigResource,
        from: Configs,
        new: Configs,
    ) -> Result<(), ApiError> {
        if let ConfigResource::Topic(name) = &resource
            && self.image.topic(name).is_none()
        {
            return Err(no_such_topic(name));
        }
        let old = self.image.configs(&resource);
        if new == *old {
            return Ok(());
        }
        if from != *old {
            return Err(ErrorCode::InvalidUpdateVersion.into());
        }
        let concerns_us =
            [MIN_ISR, UNCLEAN_ELECTION].iter().any(|&key| new.get(key) != old.get(key));
        self.push(Record::Configs(resource, Arc::new(new)));
        if concerns_us {
            // A lower minimum lets the high watermark pass the eligible replicas, so they have to
            // go in the same entry.
            for slot in self.slots(|p| p.leader.is_none() || !p.elr.is_empty()) {
                self.change(&slot, Election::Needed, |_| {});
            }
        }
        Ok(())
    }

    /// The lowest minimum that any replica would apply as the leader. Brokers' files may differ,
    /// and a replica is only eligible while the high watermark is certain to stand still.
    pub(super) fn min_isr(&self, topic: &Configs, partition: &Partition) -> usize {
        let dynamic = |resource| self.image.configs(&resource).get(MIN_ISR);
        let applied_by = |&id: &i32| {
            let text = (topic.get(MIN_ISR))
                .or_else(|| dynamic(ConfigResource::Broker(id)))
                .or_else(|| dynamic(ConfigResource::Cluster));
            let broker = self.image.brokers.get(&id)?;
            let configured = text.and_then(|text| text.trim().parse().ok());
            Some(partition.min_isr(configured.or(broker.min_insync_replicas)))
        };
        partition.replicas.iter().filter_map(applied_by).min().unwrap_or(1)
    }

    pub(super) fn allows_unclean_election(&self, topic: &Configs) -> bool {
        (topic.get(UNCLEAN_ELECTION))
            .or_else(|| self.image.configs(&ConfigResource::Cluster).get(UNCLEAN_ELECTION))
            .map_or(self.facts.unclean_election, |text| text.trim().eq_ignore_ascii_case("true"))
    }
}
