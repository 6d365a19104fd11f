//! Seeded workloads of appends, rolls, truncations, compactions, deletions and moves, cut short by
//! every kind of fault. Whatever was promised must then be there, and nothing that was removed.

use super::model::Model;
use super::*;

const TWO_DIRS: (&str, &str) = ("log.dirs", "/a,/b");

/// Names the failing case when a test panics.
struct Case(String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed at {}", self.0);
        }
    }
}

/// `KLAMM_CRASH_SEEDS=1000` runs more than the few that every run has time for.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("KLAMM_CRASH_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// One process. A fault may stop it from starting at all.
fn live(machine: &mut Machine, model: &mut Model, steps: usize, arm: impl FnOnce(&MemoryDisk)) {
    let disk = machine.disk.clone();
    machine.run(async |node| {
        model.recovered(node);
        arm(&disk);
        model.work(node, &disk, steps).await;
    });
}

fn lose_power(machine: &mut Machine, model: &mut Model) {
    machine.disk.power_loss();
    model.lose_power();
}

fn verify(machine: &mut Machine, model: &mut Model) {
    machine.run(async |node| model.recovered(node));
    for dir in ["/a", "/b"] {
        assert_eq!(machine.check(dir, false).damage, [""; 0]);
    }
}

#[test]
fn power_loss_at_every_step_keeps_what_was_synced() {
    for seed in seeds(100).step_by(100) {
        let (mut machine, mut model) = (Machine::new(seed, &[TWO_DIRS]), Model::new(seed));
        live(&mut machine, &mut model, 80, |_| {});
        for step in 0..machine.disk.operations() {
            let _case = Case(format!("seed {seed}, step {step}"));
            let (mut machine, mut model) = (Machine::new(seed, &[TWO_DIRS]), Model::new(seed));
            live(&mut machine, &mut model, 80, |disk| disk.crash_after(step));
            lose_power(&mut machine, &mut model);
            verify(&mut machine, &mut model);
        }
    }
}

#[test]
fn faults_one_after_another_lose_nothing_that_was_promised() {
    for seed in seeds(60) {
        let (mut machine, mut model) = (Machine::new(seed, &[TWO_DIRS]), Model::new(seed));
        for life in 0..8 {
            let _case = Case(format!("seed {seed}, life {life}"));
            let (step, fails) = (model.below(200), model.below(3) == 0);
            live(&mut machine, &mut model, 100, |disk| {
                if fails { disk.fail_after(step) } else { disk.crash_after(step) }
            });
            // Recovery is not spared either.
            for _ in 0..model.below(3) {
                if model.below(2) == 0 {
                    lose_power(&mut machine, &mut model);
                }
                machine.disk.crash_after(model.below(40));
                let _ = machine.try_run(async |_| ());
            }
            if model.below(2) == 0 {
                lose_power(&mut machine, &mut model);
            }
        }
        let _case = Case(format!("seed {seed}, the end"));
        verify(&mut machine, &mut model);
    }
}

#[test]
fn a_disk_that_fills_at_any_moment_loses_nothing() {
    for seed in seeds(30) {
        let (mut machine, mut model) = (Machine::new(seed, &[TWO_DIRS]), Model::new(seed));
        for life in 0..4 {
            let _case = Case(format!("seed {seed}, life {life}"));
            let room = model.below(100_000) >> model.below(10);
            live(&mut machine, &mut model, 100, |disk| disk.set_capacity(disk.used() + room));
            if model.below(2) == 0 {
                lose_power(&mut machine, &mut model);
            }
            verify(&mut machine, &mut model);
            machine.disk.set_capacity(1 << 40);
        }
    }
}
