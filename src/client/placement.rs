//! Decides where replicas go when a factor changes, a broker is drained or a cluster is balanced.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::layout::Partition;
use super::{Layout, TopicPartition};

/// New replica lists, the preferred leader first, for the partitions that change.
pub type Plan = BTreeMap<TopicPartition, Vec<i32>>;

/// The brokers that may gain replicas, with how many each holds.
struct Loads<'a> {
    layout: &'a Layout,
    replicas: BTreeMap<i32, usize>,
}

impl Layout {
    /// Gives each partition of `topic` this many replicas, and keeps its leader.
    pub fn plan_factor(&self, topic: &str, factor: usize) -> Result<Plan> {
        ensure!(factor > 0, "a partition needs at least one replica");
        let mut loads = Loads::new(self, &[]);
        let mut plan = self.current();
        plan.retain(|id, _| id.topic == topic);
        for (id, replicas) in &mut plan {
            let partition = self.partition(id)?;
            while replicas.len() > factor {
                loads.remove_one(partition, replicas);
            }
            while replicas.len() < factor {
                let count = self.brokers.len();
                let added = loads.best(replicas).with_context(|| {
                    format!("a factor of {factor} needs as many brokers, and {count} are live")
                })?;
                loads.shift(None, Some(added));
                replicas.push(added);
            }
        }
        Ok(self.changes(plan))
    }

    /// Moves every replica off `brokers`.
    pub fn plan_drain(&self, brokers: &[i32]) -> Result<Plan> {
        let mut loads = Loads::new(self, brokers);
        let mut plan = self.current();
        for (id, replicas) in &mut plan {
            while let Some(slot) = replicas.iter().position(|replica| brokers.contains(replica)) {
                let drained = replicas.remove(slot);
                let added = loads.best(replicas).with_context(|| {
                    format!(
                        "no other live broker can take the replica of {id} on broker {drained}. \
                         Add a broker, or lower the topic's replication factor"
                    )
                })?;
                loads.shift(None, Some(added));
                replicas.insert(slot, added);
            }
        }
        Ok(self.changes(plan))
    }

    /// Evens out the replicas of the live brokers, then their preferred leaderships.
    pub fn plan_balance(&self) -> Plan {
        let mut loads = Loads::new(self, &[]);
        let mut plan = self.current();
        // Each move narrows a gap of two or more, so the passes end.
        while plan.values_mut().map(|replicas| loads.relieve(replicas)).sum::<usize>() > 0 {}

        let mut led: BTreeMap<i32, usize> = self.brokers.keys().map(|&id| (id, 0)).collect();
        for leader in plan.values().filter_map(|replicas| replicas.first()) {
            led.entry(*leader).and_modify(|count| *count += 1);
        }
        while plan.values_mut().filter_map(|replicas| relieve_leader(&mut led, replicas)).count()
            > 0
        {}
        self.changes(plan)
    }

    fn current(&self) -> Plan {
        self.partitions().map(|(id, partition)| (id, partition.replicas.clone())).collect()
    }

    fn changes(&self, mut plan: Plan) -> Plan {
        plan.retain(|id, replicas| self.partition(id).is_ok_and(|now| now.replicas != *replicas));
        plan
    }
}

/// Puts first the replica that leads least, if that narrows a gap.
fn relieve_leader(led: &mut BTreeMap<i32, usize>, replicas: &mut [i32]) -> Option<()> {
    let most = *led.get(replicas.first()?)?;
    let counts = replicas.iter().enumerate().filter_map(|(slot, id)| Some((*led.get(id)?, slot)));
    let (least, slot) = counts.min().filter(|(least, _)| least + 1 < most)?;
    led.insert(replicas[0], most - 1);
    led.insert(replicas[slot], least + 1);
    replicas.swap(0, slot);
    Some(())
}

impl<'a> Loads<'a> {
    fn new(layout: &'a Layout, excluded: &[i32]) -> Self {
        let brokers = layout.brokers.keys().filter(|id| !excluded.contains(id));
        let mut loads = Self { layout, replicas: brokers.map(|&id| (id, 0)).collect() };
        for &replica in layout.partitions().flat_map(|(_, partition)| &partition.replicas) {
            loads.shift(None, Some(replica));
        }
        loads
    }

    fn shift(&mut self, from: Option<i32>, to: Option<i32>) {
        if let Some(load) = from.and_then(|id| self.replicas.get_mut(&id)) {
            *load -= 1;
        }
        if let Some(load) = to.and_then(|id| self.replicas.get_mut(&id)) {
            *load += 1;
        }
    }

    /// How many of `replicas` are on other brokers of `broker`'s rack.
    fn rack_mates(&self, broker: i32, replicas: &[i32]) -> usize {
        let rack = |id| self.layout.brokers.get(&id).and_then(|broker| broker.rack.as_ref());
        let shares = |other: &&i32| {
            **other != broker && rack(broker).is_some() && rack(**other) == rack(broker)
        };
        replicas.iter().filter(shares).count()
    }

    /// The broker to add to `replicas`: in the least used rack, then the least loaded.
    fn best(&self, replicas: &[i32]) -> Option<i32> {
        let candidates = self.replicas.iter().filter(|(id, _)| !replicas.contains(id));
        candidates
            .min_by_key(|&(&id, &load)| (self.rack_mates(id, replicas), load))
            .map(|(&id, _)| id)
    }

    /// Removes the replica that would be missed least.
    fn remove_one(&mut self, partition: &Partition, replicas: &mut Vec<i32>) {
        let worth = |&id: &i32| {
            let crowding = (self.rack_mates(id, replicas), self.replicas.get(&id).copied());
            (partition.leader == Some(id), partition.isr.contains(&id), Reverse(crowding))
        };
        let removed = replicas.iter().copied().min_by_key(worth);
        self.shift(removed, None);
        replicas.retain(|&id| Some(id) != removed);
    }

    /// Moves replicas to emptier brokers where no rack gets more crowded. Returns how many.
    fn relieve(&mut self, replicas: &mut Vec<i32>) -> usize {
        let mut moves = 0;
        for slot in 0..replicas.len() {
            let from = replicas.remove(slot);
            let better = |&to: &i32| {
                self.replicas.get(&from).is_some_and(|&load| self.replicas[&to] + 1 < load)
                    && self.rack_mates(to, replicas) <= self.rack_mates(from, replicas)
            };
            let to = self.best(replicas).filter(better);
            if to.is_some() {
                self.shift(Some(from), to);
                moves += 1;
            }
            replicas.insert(slot, to.unwrap_or(from));
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::{Broker, Topic};
    use super::*;

    /// Brokers 1, 2, .. in these racks, and one topic `t`.
    fn layout(racks: &[&str], assignment: &[&[i32]]) -> Layout {
        let broker = |rack: &&str| Broker { address: String::new(), rack: Some(rack.to_string()) };
        let partition = |replicas: &&[i32]| Partition {
            leader: Some(replicas[0]),
            replicas: replicas.to_vec(),
            isr: replicas.to_vec(),
        };
        let partitions = (0..).zip(assignment.iter().map(partition)).collect();
        Layout {
            cluster_id: None,
            brokers: (1..).zip(racks.iter().map(broker)).collect(),
            topics: [("t".to_owned(), Topic { internal: false, partitions })].into(),
        }
    }

    fn after(layout: &Layout, plan: Plan) -> Vec<Vec<i32>> {
        let mut all = layout.current();
        all.extend(plan);
        all.into_values().collect()
    }

    #[test]
    fn a_higher_factor_adds_replicas_in_other_racks() {
        let layout = layout(&["a", "a", "b"], &[&[1], &[2]]);
        assert_eq!(after(&layout, layout.plan_factor("t", 2).unwrap()), [[1, 3], [2, 3]]);
        assert!(layout.plan_factor("t", 4).unwrap_err().to_string().contains("3 are live"));
    }

    #[test]
    fn a_lower_factor_keeps_the_leader_and_the_spread_over_racks() {
        let layout = layout(&["a", "a", "b"], &[&[1, 2, 3], &[2, 3, 1]]);
        assert_eq!(after(&layout, layout.plan_factor("t", 2).unwrap()), [[1, 3], [2, 3]]);
    }

    #[test]
    fn a_drain_moves_only_the_drained_replicas() {
        let layout = layout(&["a"; 3], &[&[1, 2], &[2, 3], &[3, 1]]);
        assert_eq!(after(&layout, layout.plan_drain(&[1]).unwrap()), [[3, 2], [2, 3], [3, 2]]);
        assert!(layout.plan_drain(&[1, 2]).unwrap_err().to_string().contains("Add a broker"));
    }

    #[test]
    fn balancing_fills_new_brokers_evenly() {
        let layout = layout(&["a"; 4], &[&[1, 2][..]; 12]);
        let balanced = after(&layout, layout.plan_balance());
        for broker in 1..=4 {
            assert_eq!(balanced.iter().filter(|replicas| replicas.contains(&broker)).count(), 6);
            assert_eq!(balanced.iter().filter(|replicas| replicas[0] == broker).count(), 3);
        }
    }

    #[test]
    fn balancing_never_gathers_a_partition_in_one_rack() {
        let layout = layout(&["a", "b", "b"], &[&[1, 2][..]; 6]);
        let balanced = after(&layout, layout.plan_balance());
        assert!(balanced.iter().all(|replicas| replicas.contains(&1)));
        assert_eq!(balanced.iter().filter(|replicas| replicas.contains(&3)).count(), 3);
    }
}
