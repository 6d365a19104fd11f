//! `KLAMM_SEEDS=0..5000` runs other seeds than the usual few. `KLAMM_SEEDS=17` replays one, with
//! the log of every node at the level in `KLAMM_LOG`.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{env, fmt, thread};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::history::Outcome;
use super::run;
use crate::host::Bug;

const USUAL_SEEDS: Range<u64> = 0..20;
/// A planted bug has to show within these.
const HUNTING_SEEDS: Range<u64> = 0..400;

#[test]
fn promises_hold_under_faults() {
    let seeds = env::var("KLAMM_SEEDS").map_or(USUAL_SEEDS, |text| parse_seeds(&text));
    if seeds.end == seeds.start + 1 {
        let level: Level = env::var("KLAMM_LOG").map_or(Level::INFO, |text| text.parse().unwrap());
        let logger = tracing_subscriber::fmt().with_max_level(level).with_test_writer();
        let logger = logger.with_timer(simulated_time as fn(&mut Writer<'_>) -> fmt::Result);
        // Turmoil's span names the node.
        let targets =
            Targets::new().with_target("klamm", level).with_target("turmoil", Level::INFO);
        logger.finish().with(targets).init();
    }
    let failures = search(seeds, None, |_| false);
    assert!(failures.is_empty(), "{} seeds failed; replay one with KLAMM_SEEDS=N", failures.len());
}

#[test]
fn a_seed_replays_exactly_and_gets_work_done() {
    let history = run(1).unwrap();
    assert!(history == run(1).unwrap(), "two runs of one seed differ");
    assert!(history != run(2).unwrap());
    assert!(
        history.acknowledged.values().chain(history.consumed.values()).all(|log| log.len() > 2)
    );
    assert!(history.transactions.values().all(|outcomes| outcomes.contains(&Outcome::Committed)));
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    assert_caught(Bug::TruncateToHighWatermark, "lost");
}

#[test]
fn reporting_before_the_sync_is_caught() {
    // The producer's next batch meets the gap.
    assert_caught(Bug::FollowerReportsBeforeSync, "OutOfOrderSequenceNumber");
}

#[test]
fn missing_deduplication_is_caught() {
    assert_caught(Bug::NoDeduplication, "doubled");
}

#[test]
fn replying_before_the_commit_is_caught() {
    assert_caught(Bug::CoordinatorRepliesBeforeCommit, "lost a commit");
}

#[test]
fn a_hanging_transaction_is_caught() {
    assert_caught(Bug::TransactionsNotResumed, "no recovery");
}

fn assert_caught(bug: Bug, symptom: &str) {
    let failures = search(HUNTING_SEEDS, Some(bug), |failure| failure.contains(symptom));
    assert!(failures.iter().any(|failure| failure.contains(symptom)), "{bug:?} went unnoticed");
}

/// Runs seeds on every core until one fails in a way that is `enough`, and returns the failures.
fn search(
    seeds: Range<u64>,
    bug: Option<Bug>,
    enough: impl Fn(&str) -> bool + Sync,
) -> Vec<String> {
    let (next, done) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    let failures = Mutex::new(Vec::new());
    let work = || {
        Bug::plant(bug);
        let unclaimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in unclaimed.take_while(|seed| seeds.contains(seed) && !done.load(Relaxed)) {
            if let Err(failure) = catch_unwind(|| run(seed)).unwrap_or(Err("a panic".into())) {
                done.fetch_or(enough(&failure), Relaxed);
                // At once, since a long search may be cut short.
                println!("seed {seed}: {failure}");
                failures.lock().push(failure);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    failures.into_inner()
}

fn parse_seeds(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse().expect("KLAMM_SEEDS is N or N..M");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(text)..number(text) + 1,
    }
}

fn simulated_time(writer: &mut Writer<'_>) -> fmt::Result {
    write!(writer, "{:.3}", super::NOW.get().as_secs_f64())
}
