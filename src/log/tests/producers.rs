//! Idempotence and transactions.

use super::*;

fn sequenced(epoch: i16, sequence: i32, count: usize) -> Bytes {
    fill(BatchBuilder::new().producer(7, epoch, sequence), NOW, &vec![("k", Some("v")); count])
}

fn refusal(log: &Arc<Log>, batch: &Bytes) -> ErrorCode {
    try_append(log, batch).unwrap_err().code
}

fn assert_last_five_are_repeats(log: &Arc<Log>, count: i32) {
    for sequence in count - 5..count {
        let retry = try_append(log, &sequenced(0, sequence, 1)).unwrap();
        assert_eq!((retry.duplicate, retry.base_offset), (true, i64::from(sequence)));
    }
    assert_eq!(log.offsets().end, i64::from(count));
}

#[test]
fn the_last_five_batches_are_known_after_any_restart_and_a_truncation() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        let log = node.log(&[SMALL_SEGMENTS]);
        (0..40).for_each(|sequence| _ = append(&log, &sequenced(0, sequence, 1)));
        commit(&log).await;
        assert_last_five_are_repeats(&log, 40);
        assert_eq!(refusal(&log, &sequenced(0, 34, 1)), ErrorCode::OutOfOrderSequenceNumber);
    });
    machine.disk.power_loss();
    machine.run(async |node| {
        assert_last_five_are_repeats(&node.log(&[]), 40);
        node.stop().await;
    });
    machine.run(async |node| {
        let log = node.log(&[]);
        assert_last_five_are_repeats(&log, 40);
        assert_eq!(refusal(&log, &sequenced(0, 34, 1)), ErrorCode::OutOfOrderSequenceNumber);
        // Just past a segment's start, so most of the five come from its snapshot. That names no
        // leader epoch, so its own five are kept as an earlier leader's.
        log.truncate_to(29).await.unwrap();
        assert_last_five_are_repeats(&log, 29);
        assert_eq!(refusal(&log, &sequenced(0, 18, 1)), ErrorCode::OutOfOrderSequenceNumber);
    });
}

#[test]
fn the_reply_to_a_duplicate_waits_for_the_originals_sync() {
    Machine::new(1, &[("log.sync.interval.ms", "600000")]).run(async |node| {
        node.settle().await;
        let (log, batch) = (node.log(&[]), sequenced(0, 0, 1));
        append(&log, &batch);
        pause(100).await;
        assert_eq!((log.offsets().written, log.offsets().synced), (1, 0));
        assert!(
            log.append_as_leader(&batch, 0, Origin::Client, NOW, Wait::Synced).unwrap().duplicate
        );
        pause(100).await;
        assert_eq!(log.offsets().synced, 1);
    });
}

#[test]
fn sequences_may_start_anywhere_wrap_inside_a_batch_and_restart_with_an_epoch() {
    Machine::new(1, &[]).run(async |node| {
        let log = node.log(&[]);
        assert_eq!(append(&log, &sequenced(3, i32::MAX - 1, 4)), 0);
        assert!(try_append(&log, &sequenced(3, i32::MAX - 1, 4)).unwrap().duplicate);
        assert_eq!(refusal(&log, &sequenced(3, 3, 1)), ErrorCode::OutOfOrderSequenceNumber);
        assert_eq!(append(&log, &sequenced(3, 2, 1)), 4);
        assert_eq!(refusal(&log, &sequenced(4, 3, 1)), ErrorCode::OutOfOrderSequenceNumber);
        assert_eq!(append(&log, &sequenced(4, 0, 1)), 5);
        assert_eq!(refusal(&log, &sequenced(3, 3, 1)), ErrorCode::InvalidProducerEpoch);
    });
}

#[test]
fn a_silent_producer_expires_unless_its_transaction_is_open() {
    let settings = [
        ("producer.id.expiration.ms", "5000"),
        ("producer.id.expiration.check.interval.ms", "1000"),
    ];
    Machine::new(1, &settings).run(async |node| {
        let log = node.log(&[]);
        append(&log, &sequenced(0, 0, 1));
        append(&log, &transactional(8, 0, "k", "v"));
        pause(4000).await;
        assert_eq!(log.producers().len(), 2);
        pause(3000).await;
        assert_eq!((log.producer_epoch(7), log.producer_epoch(8)), (None, Some(0)));
        assert_eq!(append(&log, &sequenced(0, 50, 1)), 2);
    });
}

#[test]
fn markers_fence_old_producers_and_old_coordinators() {
    Machine::new(1, &[]).run(async |node| {
        let log = node.log(&[]);
        append(&log, &transactional(7, 0, "k", "v"));
        assert_eq!(refusal(&log, &sequenced(0, 1, 1)), ErrorCode::InvalidTxnState);
        let marker = |epoch, coordinator| record::end_txn_marker(7, epoch, false, coordinator, NOW);
        assert_eq!([append(&log, &marker(1, 5)), append(&log, &marker(1, 5))], [1, 2]);
        assert_eq!(refusal(&log, &marker(1, 4)), ErrorCode::TransactionCoordinatorFenced);
        assert_eq!(refusal(&log, &marker(0, 5)), ErrorCode::InvalidProducerEpoch);
        assert_eq!(refusal(&log, &transactional(7, 1, "k", "v")), ErrorCode::InvalidProducerEpoch);
        assert_eq!(refusal(&log, &sequenced(1, 1, 1)), ErrorCode::OutOfOrderSequenceNumber);
    });
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_replicated_also_after_a_restart() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        let log = node.log(&[]);
        append(&log, &plain("k", "v"));
        append(&log, &transactional(7, 0, "k", "v"));
        append(&log, &plain("k", "v"));
        end_transaction(&log, 7, true);
        assert_eq!(log.set_high_watermark(3), 1);
        node.stop().await;
    });
    machine.run(async |node| {
        let log = node.log(&[]);
        assert_eq!((log.high_watermark(), log.last_stable_offset()), (3, 1));
        assert_eq!(log.set_high_watermark(4), 4);
    });
}
