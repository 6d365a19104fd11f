//! What compaction keeps, and when it runs.

use super::*;

fn compacted(node: &Node, settings: &[(&str, &str)]) -> Arc<Log> {
    let base = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), SMALL_SEGMENTS];
    node.log(&[&base, settings].concat())
}

async fn roll_and_clean(log: &Arc<Log>) {
    log.state.lock().roll();
    log.set_high_watermark(log.offsets().end);
    while log.clean().await.unwrap() {}
}

/// The last offset and the record count of each batch.
fn shapes(log: &Log) -> Vec<(i64, i32)> {
    let shape =
        |bytes: &Bytes| record::Header::parse(bytes).map(|b| (b.last_offset(), b.record_count()));
    consume(log, MIB).0.iter().map(|bytes| shape(bytes).unwrap()).collect()
}

fn machine() -> Machine {
    Machine::new(1, &[("log.cleaner.enable", "false")])
}

#[test]
fn a_map_too_small_for_one_batch_still_leaves_one_record_of_each_key() {
    let settings = [("log.cleaner.dedupe.buffer.size", "200"), ("log.cleaner.backoff.ms", "1000")];
    Machine::new(1, &settings).run(async |node| {
        let log = compacted(node, &[]);
        let keys: Vec<_> = (0..20).map(|key| key.to_string()).collect();
        let records: Vec<_> = keys.iter().map(|key| (key.as_str(), Some("v"))).collect();
        (0..10).for_each(|_| _ = append(&log, &fill(BatchBuilder::new(), NOW, &records)));
        log.state.lock().roll();
        commit(&log).await;
        pause(3000).await;
        assert_eq!(offsets_in(&log), Vec::from_iter(180..200));
    });
}

#[test]
fn aborted_and_undecided_records_replace_nothing() {
    machine().run(async |node| {
        let log = compacted(node, &[]);
        append(&log, &plain("a", "old"));
        append(&log, &transactional(1, 0, "a", "committed"));
        append(&log, &transactional(2, 0, "a", "aborted"));
        end_transaction(&log, 1, true);
        end_transaction(&log, 2, false);
        log.state.lock().roll();
        append(&log, &transactional(3, 0, "a", "undecided"));
        roll_and_clean(&log).await;
        // Producer 2's last batch stays, empty. The markers share a key, and stay too.
        assert_eq!(shapes(&log), [(1, 1), (2, 0), (3, 1), (4, 1), (5, 1)]);
        assert_eq!(log.last_stable_offset(), 5);
    });
}

#[test]
fn a_batch_keeps_its_last_offset_and_the_last_of_a_round_stays_even_if_empty() {
    machine().run(async |node| {
        let log = compacted(node, &[("delete.retention.ms", "0")]);
        append(&log, &fill(BatchBuilder::new(), NOW, &[("a", Some("1")), ("b", Some("1"))]));
        append(&log, &fill(BatchBuilder::new(), NOW, &[("b", None)]));
        commit(&log).await;
        roll_and_clean(&log).await;
        assert_eq!(shapes(&log), [(1, 1), (2, 1)]);
        roll_and_clean(&log).await;
        assert_eq!(shapes(&log), [(1, 1), (2, 0)]);
    });
}

#[test]
fn a_tombstone_lasts_from_its_first_cleaning_and_until_every_replica_has_it() {
    machine().run(async |node| {
        let log = compacted(node, &[("delete.retention.ms", "60000")]);
        append(&log, &fill(BatchBuilder::new(), 1, &[("a", None)]));
        append(&log, &fill(BatchBuilder::new(), 1, &[("b", None)]));
        append(&log, &plain("c", "v"));
        log.set_replicated_everywhere(1);
        pause(100_000).await;
        let mut offsets = Vec::new();
        for wait_ms in [0, 50_000, 20_000] {
            pause(wait_ms).await;
            append(&log, &plain("c", "v"));
            roll_and_clean(&log).await;
            offsets.push(offsets_in(&log));
        }
        assert_eq!(offsets, [&[0, 1, 3][..], &[0, 1, 4], &[1, 5]]);
        log.set_replicated_everywhere(6);
        roll_and_clean(&log).await;
        assert_eq!(offsets_in(&log), [5]);
    });
}

#[test]
fn a_marker_goes_only_after_its_transaction_and_once_every_replica_has_it() {
    machine().run(async |node| {
        let log = compacted(node, &[("delete.retention.ms", "0")]);
        append(&log, &transactional(1, 0, "a", "aborted"));
        end_transaction(&log, 1, false);
        append(&log, &transactional(1, 1, "a", "committed"));
        end_transaction(&log, 1, true);
        for _ in 0..3 {
            append(&log, &plain("b", "v"));
            roll_and_clean(&log).await;
        }
        assert_eq!(shapes(&log), [(1, 1), (2, 1), (3, 1), (6, 1)]);
        commit(&log).await;
        roll_and_clean(&log).await;
        assert_eq!((shapes(&log), offsets_in(&log)), (vec![(2, 1), (3, 1), (6, 1)], vec![2, 6]));
    });
}

#[test]
fn the_lags_and_the_dirty_ratio_decide_when() {
    Machine::new(1, &[("log.cleaner.backoff.ms", "1000")]).run(async |node| {
        let with = |partition, settings: &[_]| {
            let log = node.partition(
                "t",
                partition,
                &[&[("cleanup.policy", "compact")], settings].concat(),
            );
            (0..2).for_each(|_| _ = append(&log, &plain("k", "v")));
            log.set_high_watermark(2);
            log
        };
        let (young, overdue) = (
            with(0, &[("min.compaction.lag.ms", "9000")]),
            with(1, &[("max.compaction.lag.ms", "5000")]),
        );
        let mostly_clean = with(2, &[("min.cleanable.dirty.ratio", "0.6")]);
        [&young, &mostly_clean].iter().for_each(|log| log.state.lock().roll());
        let all = || [&young, &overdue, &mostly_clean].map(|log| offsets_in(log));
        pause(4000).await;
        assert_eq!(all(), [&[0, 1][..], &[0, 1], &[1]]);
        append(&mostly_clean, &plain("k", "v"));
        mostly_clean.state.lock().roll();
        mostly_clean.set_high_watermark(3);
        pause(4000).await;
        assert_eq!(all(), [&[0, 1][..], &[1], &[1, 2]]);
        pause(4000).await;
        assert_eq!(offsets_in(&young), [1]);
    });
}
