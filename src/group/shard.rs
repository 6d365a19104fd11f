//! The groups of one partition of `__consumer_offsets`, and their timers.
//!
//! A group has one timer, which is never later than its earliest deadline. Heartbeats move
//! deadlines back and leave the timer alone: when it fires early, the group just sets it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::membership::Group;
use super::offsets::{Committer, NewOffset};
use super::records::Change;
use super::turn::{NEVER, Turn, keep};
use crate::config::LiveConfig;
use crate::coordinator::{Malformed, Now, Shard, Step};
use crate::error::ErrorCode;
use crate::metadata::{Image, Topic};

pub struct GroupShard {
    config: LiveConfig,
    image: Arc<Image>,
    topics_version: u64,
    /// Deadlines count from here. Unset while the log is replayed.
    loaded_at: Option<Instant>,
    groups: BTreeMap<StrBytes, Entry>,
    timers: BTreeSet<(i64, StrBytes)>,
    /// When to look for expired offsets.
    sweep_at_ms: i64,
    /// The groups in which each producer has staged offsets.
    transactions: BTreeMap<i64, BTreeSet<StrBytes>>,
}

struct Entry {
    group: Group,
    timer_ms: i64,
}

impl GroupShard {
    pub fn new(config: LiveConfig) -> GroupShard {
        GroupShard {
            config,
            image: Arc::default(),
            topics_version: 0,
            loaded_at: None,
            groups: BTreeMap::new(),
            timers: BTreeSet::new(),
            sweep_at_ms: NEVER,
            transactions: BTreeMap::new(),
        }
    }

    /// Gives a group its turn. One that does not exist may come to, and the other way round.
    pub fn decide<R>(
        &mut self,
        id: &StrBytes,
        now: Now,
        decide: impl FnOnce(&mut Group, &mut Turn) -> R,
    ) -> Step<R> {
        let mut step = Step::default();
        let reply = self.turn(id, now, &mut step, decide);
        Step { records: step.records, wakeups: step.wakeups, reply }
    }

    pub fn commit(
        &mut self,
        id: &StrBytes,
        now: Now,
        by: &Committer,
        offsets: &[NewOffset],
    ) -> Step<Result<(), ErrorCode>> {
        let step = self.decide(id, now, |group, turn| group.commit(turn, by, offsets));
        if !step.records.is_empty() {
            self.note_transaction(id, by.producer_id());
        }
        step
    }

    pub fn list(&self) -> Vec<ListedGroup> {
        self.groups.iter().filter_map(|(id, entry)| entry.group.listing(id)).collect()
    }

    fn turn<R>(
        &mut self,
        id: &StrBytes,
        now: Now,
        step: &mut Step<()>,
        decide: impl FnOnce(&mut Group, &mut Turn) -> R,
    ) -> R {
        let config = self.config.get();
        let uptime_ms = self.uptime_ms(now);
        let mut created = None;
        let entry = match self.groups.get_mut(id) {
            Some(entry) => entry,
            None => created.insert(Entry { group: Group::default(), timer_ms: NEVER }),
        };
        let mut turn = Turn {
            group_id: id,
            now_ms: now.ms,
            uptime_ms,
            config: &config,
            image: &self.image,
            topics_version: self.topics_version,
            step,
            wake_at_ms: NEVER,
        };
        let reply = decide(&mut entry.group, &mut turn);
        entry.group.downgrade_if_due(&mut turn);

        if !entry.group.exists() {
            self.timers.remove(&(entry.timer_ms, id.clone()));
            self.groups.remove(id);
            return reply;
        }
        if turn.wake_at_ms < entry.timer_ms {
            self.timers.remove(&(entry.timer_ms, id.clone()));
            self.timers.insert((turn.wake_at_ms, keep(id)));
            entry.timer_ms = turn.wake_at_ms;
        }
        if let Some(entry) = created {
            self.groups.insert(keep(id), entry);
        }
        if self.sweep_at_ms == NEVER {
            self.sweep_at_ms = uptime_ms.saturating_add(config.offsets_retention_check_interval_ms);
        }
        reply
    }

    fn turn_of_each(&mut self, now: Now, step: &mut Step<()>, decide: fn(&mut Group, &mut Turn)) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.turn(&id, now, step, decide);
        }
    }

    fn note_transaction(&mut self, id: &StrBytes, producer_id: Option<i64>) {
        if let Some(producer_id) = producer_id {
            self.transactions.entry(producer_id).or_default().insert(keep(id));
        }
    }

    fn uptime_ms(&self, now: Now) -> i64 {
        self.loaded_at.map_or(0, |loaded_at| (now.instant - loaded_at).as_millis() as i64)
    }
}

impl Shard for GroupShard {
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<i64>,
    ) -> Result<(), Malformed> {
        let Some((id, change)) = Change::decode(key, value)? else { return Ok(()) };
        self.note_transaction(&id, transaction);
        let new = || Entry { group: Group::default(), timer_ms: NEVER };
        let group = &mut self.groups.entry(id.clone()).or_insert_with(new).group;
        group.apply(change, transaction);
        if !group.exists() {
            self.groups.remove(&id);
        }
        Ok(())
    }

    fn apply_marker(&mut self, producer_id: i64, commit: bool) {
        for id in self.transactions.remove(&producer_id).unwrap_or_default() {
            if let Some(entry) = self.groups.get_mut(&id) {
                entry.group.offsets.end_transaction(producer_id, commit);
            }
        }
    }

    fn refresh(&mut self, image: &Arc<Image>, now: Now) -> Step<()> {
        let previous = std::mem::replace(&mut self.image, image.clone());
        let mut step = Step::default();
        if self.loaded_at.is_none() {
            self.loaded_at = Some(now.instant);
            // A topic may have gone or lost records while nobody led this partition.
            self.turn_of_each(now, &mut step, Group::follow_topics);
            self.turn_of_each(now, &mut step, Group::resume);
        } else if !self.groups.is_empty() {
            let changes = image.changed_topics(&previous);
            let size = |topic: Option<&Arc<Topic>>| topic.map(|t| t.partitions.len());
            if changes.iter().any(|change| size(change.old) != size(change.new)) {
                self.topics_version += 1;
            }
            let affects_offsets = changes.iter().any(|change| {
                let old_loss = |index| change.old.and_then(|old| old.partition(index)?.lost_from);
                change.new.is_none() || change.partitions().any(|(i, p)| p.lost_from != old_loss(i))
            });
            if affects_offsets {
                self.turn_of_each(now, &mut step, Group::follow_topics);
            }
        }
        step
    }

    fn next_deadline(&self) -> Option<Instant> {
        let timer_ms = self.timers.first().map_or(NEVER, |(timer_ms, _)| *timer_ms);
        let deadline_ms = Some(timer_ms.min(self.sweep_at_ms)).filter(|ms| *ms != NEVER)?;
        self.loaded_at?.checked_add(Duration::from_millis(deadline_ms as u64))
    }

    fn expire(&mut self, now: Now) -> Step<()> {
        let uptime_ms = self.uptime_ms(now);
        let mut step = Step::default();
        let due = self.timers.iter().take_while(|(timer_ms, _)| *timer_ms <= uptime_ms);
        for timer in due.cloned().collect::<Vec<_>>() {
            self.timers.remove(&timer);
            self.groups.entry(timer.1.clone()).and_modify(|entry| entry.timer_ms = NEVER);
            self.turn(&timer.1, now, &mut step, Group::expire);
        }
        if self.sweep_at_ms <= uptime_ms {
            self.sweep_at_ms = NEVER;
            self.turn_of_each(now, &mut step, Group::expire_offsets);
        }
        step
    }
}
