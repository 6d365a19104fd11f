//! The server-side assignors, `uniform` and `range`.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::member::Partitions;
use crate::config::Config;
use crate::metadata::Image;

/// Uneven subscriptions settle in a few rounds; the limit is for contrived ones.
const MAX_BALANCING_ROUNDS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assignor {
    /// Evens out the number of partitions, and moves as few as that takes.
    Uniform,
    /// Gives each member the same numbers of every topic, for joins.
    Range,
}

pub struct Candidate<'a> {
    pub instance_id: Option<&'a str>,
    /// The topics it names, and those that its regular expression matches.
    pub subscription: [Option<&'a BTreeSet<StrBytes>>; 2],
    pub previous: &'a Partitions,
}

/// Topics that have the same subscribers. Most groups are a single pool.
struct Pool {
    /// Indexes into the candidates, ascending.
    members: Vec<usize>,
    /// Ids and partition counts.
    topics: Vec<(Uuid, usize)>,
}

/// A member's partitions of one pool. Ordered by number first, so that giving away the last ones
/// takes from all topics alike.
type Share = BTreeSet<(i32, Uuid)>;

impl Assignor {
    /// Accepts Kafka's class names too, as `group.consumer.assignors` does.
    pub fn named(name: &str) -> Option<Assignor> {
        match name.trim_start_matches("org.apache.kafka.coordinator.group.assignor.") {
            "uniform" | "UniformAssignor" => Some(Assignor::Uniform),
            "range" | "RangeAssignor" => Some(Assignor::Range),
            _ => None,
        }
    }

    pub fn enabled(config: &Config) -> impl Iterator<Item = Assignor> {
        config.group_consumer_assignors.iter().filter_map(|name| Assignor::named(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    /// The target of each candidate. They are given in the order of their member ids.
    pub fn assign(self, candidates: &[Candidate], image: &Image) -> Vec<Partitions> {
        let pools = pools(candidates, image);
        match self {
            Assignor::Uniform => uniform(candidates, &pools),
            Assignor::Range => range(candidates, pools),
        }
    }
}

/// The pools with the least choice come first.
fn pools(candidates: &[Candidate], image: &Image) -> Vec<Pool> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (member, candidate) in candidates.iter().enumerate() {
        alike.entry(candidate.subscription).or_default().push(member);
    }
    let mut subscriptions_by_topic = BTreeMap::<&StrBytes, BTreeSet<usize>>::new();
    for (index, subscription) in alike.keys().enumerate() {
        for name in subscription.iter().flatten().copied().flatten() {
            subscriptions_by_topic.entry(name).or_default().insert(index);
        }
    }
    let mut topics_by_subscriptions = BTreeMap::<_, Vec<_>>::new();
    for (name, subscriptions) in subscriptions_by_topic {
        if let Some(topic) = image.topic(name) {
            let topics = topics_by_subscriptions.entry(subscriptions).or_default();
            topics.push((topic.id, topic.partitions.len()));
        }
    }
    let subscribers: Vec<_> = alike.values().collect();
    let mut pools = Vec::new();
    for (subscriptions, topics) in topics_by_subscriptions {
        let mut members: Vec<_> =
            subscriptions.iter().flat_map(|&index| subscribers[index]).copied().collect();
        members.sort_unstable();
        pools.push(Pool { members, topics });
    }
    pools.sort_by_key(|pool| pool.members.len());
    pools
}

fn range(candidates: &[Candidate], pools: Vec<Pool>) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); candidates.len()];
    for Pool { mut members, topics } in pools {
        // Static members go first and by instance id, so that a restart moves nothing.
        members.sort_by_key(|&member| {
            let instance_id = candidates[member].instance_id;
            (instance_id.is_none(), instance_id)
        });
        for (id, count) in topics {
            let mut partitions = (0..).map(|index| (id, index));
            for (rank, &member) in members.iter().enumerate().take(count) {
                let quota = count / members.len() + usize::from(rank < count % members.len());
                targets[member].extend(partitions.by_ref().take(quota));
            }
        }
    }
    targets
}

fn uniform(candidates: &[Candidate], pools: &[Pool]) -> Vec<Partitions> {
    let mut owners = HashMap::default();
    for (member, candidate) in candidates.iter().enumerate() {
        owners.extend(candidate.previous.iter().map(|partition| (*partition, member)));
    }
    let mut loads = vec![0; candidates.len()];
    let mut shares = Vec::new();
    let mut orphans = Vec::new();
    for pool in pools {
        let mut kept = vec![Share::new(); pool.members.len()];
        let mut unowned = Vec::new();
        for &(id, count) in &pool.topics {
            for index in (0..).take(count) {
                match owners.get(&(id, index)).map(|owner| pool.members.binary_search(owner)) {
                    Some(Ok(seat)) => {
                        kept[seat].insert((index, id));
                        loads[pool.members[seat]] += 1;
                    }
                    _ => unowned.push((index, id)),
                }
            }
        }
        shares.push(kept);
        orphans.push(unowned);
    }

    for _ in 0..MAX_BALANCING_ROUNDS {
        let mut changed = false;
        for ((pool, shares), orphans) in pools.iter().zip(&mut shares).zip(&mut orphans) {
            changed |= level(pool, shares, std::mem::take(orphans), &mut loads);
        }
        if !changed {
            break;
        }
    }

    let mut targets = vec![Partitions::new(); candidates.len()];
    for (pool, shares) in pools.iter().zip(shares) {
        for (&member, share) in pool.members.iter().zip(shares) {
            targets[member].extend(share.into_iter().map(|(index, id)| (id, index)));
        }
    }
    targets
}

/// Deals a pool's `orphans` to its least loaded members, then moves partitions to them from the
/// most loaded while that narrows a gap. Returns whether anything changed.
fn level(
    pool: &Pool,
    shares: &mut [Share],
    orphans: Vec<(i32, Uuid)>,
    loads: &mut [usize],
) -> bool {
    let mut changed = !orphans.is_empty();
    let mut orphans = orphans.into_iter();
    let mut seats: BTreeSet<(usize, usize)> =
        pool.members.iter().enumerate().map(|(seat, &member)| (loads[member], seat)).collect();
    while let Some((load, seat)) = seats.pop_first() {
        let partition = orphans.next().or_else(|| {
            // A member with nothing left to give here is done with this pool.
            while let Some((heavy, donor)) = seats.pop_last().filter(|(heavy, _)| *heavy > load + 1)
            {
                if let Some(partition) = shares[donor].pop_last() {
                    loads[pool.members[donor]] -= 1;
                    seats.insert((heavy - 1, donor));
                    return Some(partition);
                }
            }
            None
        });
        let Some(partition) = partition else { break };
        shares[seat].insert(partition);
        loads[pool.members[seat]] += 1;
        seats.insert((load + 1, seat));
        changed = true;
    }
    changed
}
