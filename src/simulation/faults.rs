//! The seeded mischief: which fault strikes next, and when it is mended.

use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use turmoil::Sim;

use super::CLIENT;
use super::cluster::{Machine, NODES, Status, name};
use crate::host::MemoryDisk;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// `kill -9`: what was written stays.
    Kill,
    /// SIGTERM.
    Stop,
    /// Unsynced writes are lost or torn, and peers hear nothing.
    PowerLoss,
    /// The same, partway through whatever the disk was being asked to do.
    PowerLossMidWrite,
    /// All three lose power at once.
    Blackout,
    /// The node is killed as the other two lose power, so one of those has to lead.
    KillInBlackout,
    /// The node comes back with an empty disk. At most once a run, which loses no data.
    Wipe,
    /// Messages to and from the other nodes are lost, while clients still get through.
    Isolate,
    /// Messages on one link are lost, in one direction or in both.
    Cut,
    /// Messages on one link wait, and then all arrive.
    Delay,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, Stop, PowerLoss, PowerLossMidWrite, Blackout, KillInBlackout, Wipe, Isolate, Cut, Delay]
};

enum Remedy {
    Start(usize),
    Repair(String, String),
    Release(String, String),
}

pub struct Faults {
    random: StdRng,
    machines: Vec<Rc<Machine>>,
    /// Each run draws from its own subset, so that no kind is always drowned out by the others.
    kinds: Vec<Fault>,
    next: Duration,
    remedies: Vec<(Duration, Remedy)>,
}

impl Faults {
    pub fn new(seed: u64, machines: Vec<Rc<Machine>>, may_wipe: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let count = random.random_range(2..=FAULTS.len());
        let kinds = FAULTS.sample(&mut random, count).copied();
        let kinds = kinds.filter(|&kind| may_wipe || kind != Fault::Wipe).collect();
        Self { random, machines, kinds, next: Duration::ZERO, remedies: Vec::new() }
    }

    /// Call it before each step of the simulation.
    pub fn tend(&mut self, sim: &mut Sim<'_>, may_strike: bool) {
        let now = sim.elapsed();
        for index in 0..self.machines.len() {
            let machine = self.machines[index].clone();
            if machine.disk.borrow().has_crashed() {
                self.lose_power(sim, index);
            } else if machine.status.get() == Status::Exited {
                self.take_down(sim, index);
            }
        }
        for (_, remedy) in self.remedies.extract_if(.., |(due, _)| *due <= now) {
            match remedy {
                Remedy::Start(index) if self.machines[index].status.get() == Status::Down => {
                    tracing::info!("starting node {}", NODES[index]);
                    self.machines[index].reset(sim, Status::Running);
                }
                Remedy::Start(_) => {}
                Remedy::Repair(a, b) => sim.repair(a, b),
                Remedy::Release(a, b) => sim.release(a, b),
            }
        }
        if may_strike && now >= self.next {
            self.next = now + self.span(2500);
            self.strike(sim);
        }
    }

    fn strike(&mut self, sim: &mut Sim<'_>) {
        let fault = *self.kinds.choose(&mut self.random).expect("at least one kind stays");
        let index = self.random.random_range(0..NODES.len());
        let (machine, node) = (self.machines[index].clone(), name(NODES[index]));
        let peer = peers(index).choose(&mut self.random).expect("a node has peers").clone();
        tracing::info!("fault: {fault:?} of {node} (peer {peer})");
        match fault {
            Fault::Kill => self.take_down(sim, index),
            Fault::Stop => machine.stop.borrow().notify_one(),
            Fault::PowerLoss => self.lose_power(sim, index),
            Fault::PowerLossMidWrite => {
                machine.disk.borrow().crash_after(self.random.random_range(0..40));
            }
            Fault::Blackout => (0..NODES.len()).for_each(|index| self.lose_power(sim, index)),
            Fault::KillInBlackout => {
                self.take_down(sim, index);
                (1..NODES.len())
                    .for_each(|step| self.lose_power(sim, (index + step) % NODES.len()));
            }
            Fault::Wipe => {
                self.take_down(sim, index);
                machine.disk.replace(MemoryDisk::new(self.random.random()));
                self.kinds.retain(|&kind| kind != Fault::Wipe);
            }
            Fault::Isolate => {
                let due = sim.elapsed() + self.span(4000);
                for peer in peers(index).into_iter().filter(|peer| peer != CLIENT) {
                    sim.partition(&*node, &*peer);
                    self.remedies.push((due, Remedy::Repair(node.clone(), peer)));
                }
            }
            Fault::Cut => {
                match self.random.random() {
                    true => sim.partition(&*node, &*peer),
                    false => sim.partition_oneway(&*node, &*peer),
                }
                self.mend(sim, 4000, Remedy::Repair(node, peer));
            }
            Fault::Delay => {
                sim.hold(&*node, &*peer);
                self.mend(sim, 4000, Remedy::Release(node, peer));
            }
        }
    }

    fn take_down(&mut self, sim: &mut Sim<'_>, index: usize) {
        self.machines[index].reset(sim, Status::Down);
        self.machines[index].disk.borrow().kill();
        self.mend(sim, 3000, Remedy::Start(index));
    }

    fn lose_power(&mut self, sim: &mut Sim<'_>, index: usize) {
        let (machine, node) = (self.machines[index].clone(), name(NODES[index]));
        tracing::info!("{node} loses power");
        let due = sim.elapsed() + self.span(3000);
        // First, so that the closing of its sockets reaches nobody.
        for peer in peers(index) {
            sim.partition(&*node, &*peer);
            self.remedies.push((due, Remedy::Repair(node.clone(), peer)));
        }
        machine.reset(sim, Status::Down);
        machine.disk.borrow().power_loss();
        self.remedies.push((due, Remedy::Start(index)));
    }

    fn mend(&mut self, sim: &Sim<'_>, within_ms: u64, remedy: Remedy) {
        let due = sim.elapsed() + self.span(within_ms);
        self.remedies.push((due, remedy));
    }

    /// Short spans are as likely as long ones: both open their own races.
    fn span(&mut self, max_ms: u64) -> Duration {
        let max_ms = if self.random.random() { max_ms } else { max_ms / 10 };
        Duration::from_millis(self.random.random_range(0..max_ms))
    }
}

fn peers(index: usize) -> Vec<String> {
    let others = NODES.into_iter().filter(|&node| node != NODES[index]);
    others.map(name).chain([CLIENT.to_owned()]).collect()
}
