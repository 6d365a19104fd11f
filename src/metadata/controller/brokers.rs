//! Brokers coming and going, and what that does to their replicas.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Draft, Election, Process};
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{Broker, Loss, Partition};
use crate::metadata::records::Record;

/// Sent by a broker that has caught up with the quorum's log, so it starts out unfenced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registration {
    /// The controller fills in the epoch.
    pub broker: Broker,
    /// The epoch that this one replaces, so that a delayed request cannot displace a later run.
    pub previous_epoch: Option<i64>,
    pub clean_shutdown: bool,
    /// The logs that may have lost unsynced records, each with the end that was recovered.
    pub losses: Vec<(Uuid, i32, i64)>,
    /// The internal topics, each with the replication factor of the broker's file.
    pub internal_topics: Vec<(String, Option<i16>)>,
}

/// How much of its former logs a registering broker is known to have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Comeback {
    /// All that it acknowledged.
    Complete,
    /// It crashed with syncs off.
    Doubtful,
    /// It has another directory.
    Empty,
    /// It was not registered.
    Unknown,
}

impl Draft {
    pub(super) fn register(&mut self, registration: Registration) -> Result<(), ApiError> {
        let Registration { broker, previous_epoch, clean_shutdown, mut losses, internal_topics } =
            registration;
        let id = broker.id;
        let old = self.image.brokers.get(&id);
        if old.is_some_and(|old| old.incarnation == broker.incarnation) {
            return Ok(());
        }
        if old.map(|old| old.epoch) != previous_epoch {
            return Err(ErrorCode::StaleBrokerEpoch.into());
        }
        let comeback = match old {
            None => Comeback::Unknown,
            Some(old) if old.directory_id != broker.directory_id => Comeback::Empty,
            Some(old) if old.syncs || clean_shutdown => Comeback::Complete,
            Some(_) => Comeback::Doubtful,
        };
        let epoch = self.image.last_broker_epoch + 1;
        self.push(Record::Broker(Broker { epoch, fenced: false, shutting_down: false, ..broker }));

        losses.sort_unstable();
        let timestamp_ms = self.facts.now_ms;
        for slot in self.slots(|partition| partition.replicas.contains(&id)) {
            let found = losses.binary_search_by_key(&(slot.topic_id, slot.index), |l| (l.0, l.1));
            let recovered_end = match comeback {
                Comeback::Empty => Some(0),
                _ => found.ok().map(|position| losses[position].2),
            };
            let loss = recovered_end.map(|offset| Loss { offset, timestamp_ms });
            let others = slot.partition.isr.iter().copied().find(|&other| other != id);
            self.change(&slot, Election::Needed, |partition| {
                come_back(partition, id, comeback, loss, others);
            });
        }
        if comeback == Comeback::Unknown {
            internal_topics.iter().for_each(|(name, factor)| self.widen(name, *factor, id));
        }
        self.name_wildcard_hosts();
        Ok(())
    }

    /// Takes away a broker's leaderships and ISR memberships. If it is `leaving`, its heartbeats
    /// no longer bring it back.
    pub(super) fn fence(&mut self, process: Process, leaving: bool) -> Result<(), ApiError> {
        let old = self.registered(process)?;
        let shutting_down = old.shutting_down || leaving;
        if !old.fenced || shutting_down != old.shutting_down {
            self.push(Record::Broker(Broker { fenced: true, shutting_down, ..old.clone() }));
            for slot in self.slots(|partition| partition.isr.contains(&process.id)) {
                self.change(&slot, Election::Needed, |partition| partition.leave_isr(process.id));
            }
        }
        Ok(())
    }

    pub(super) fn unfence(&mut self, process: Process) -> Result<(), ApiError> {
        let old = self.registered(process)?;
        if old.fenced && !old.shutting_down {
            self.push(Record::Broker(Broker { fenced: false, ..old.clone() }));
            for slot in self.slots(|partition| partition.leader.is_none()) {
                self.change(&slot, Election::Needed, |_| {});
            }
        }
        Ok(())
    }

    pub(super) fn unregister(&mut self, id: i32) -> Result<(), ApiError> {
        if !self.image.brokers.contains_key(&id) {
            let message = format!("Broker {id} is not registered.");
            return Err(ApiError::new(ErrorCode::BrokerIdNotRegistered, message));
        }
        self.push(Record::RemoveBroker(id));
        for slot in self.slots(|partition| partition.replicas.contains(&id)) {
            self.change(&slot, Election::Needed, |partition| partition.distrust(id));
        }
        Ok(())
    }

    /// A lone node tells each client the address that it connected to. Other brokers cannot do
    /// that for it, so once there are some it goes by its host in the quorum.
    fn name_wildcard_hosts(&mut self) {
        if self.image.brokers.len() < 2 {
            return;
        }
        for (id, host) in self.facts.combined_nodes.clone() {
            let Some(old) = self.image.brokers.get(&id) else { continue };
            let mut new = old.clone();
            let unnamed = new.endpoints.iter_mut().filter(|endpoint| endpoint.host.is_empty());
            unnamed.for_each(|endpoint| endpoint.host.clone_from(&host));
            if new != *old {
                self.push(Record::Broker(new));
            }
        }
    }
}

/// `other` is another member of the ISR, if there is one.
fn come_back(
    partition: &mut Partition,
    id: i32,
    comeback: Comeback,
    loss: Option<Loss>,
    other: Option<i32>,
) {
    partition.failed.retain(|failed| *failed != id);
    if comeback != Comeback::Complete {
        partition.distrust(id);
    }
    if partition.leader.or(partition.last_leader) != Some(id) {
        return;
    }
    if other.is_none() {
        partition.lost_from = loss.or(partition.lost_from);
    }
    if partition.leader.is_some() {
        // Followers may hold records that it has lost. The new epoch makes them check.
        partition.leader_epoch += 1;
    }
    if loss.is_some() && other.is_some() {
        partition.leader = other;
    } else if matches!(comeback, Comeback::Empty | Comeback::Unknown)
        && partition.replicas.len() > 1
    {
        // As the leader it would make the other replicas drop all that they have.
        (partition.leader, partition.last_leader) = (None, None);
    }
}
