//! Which way appends take to the disk, and that each way keeps its promise.

use super::*;

/// Appends a hundred small batches as one group, and waits until they are written.
async fn burst(log: &Arc<Log>, wait: Wait) {
    for _ in 0..100 {
        try_append_for(log, &sized(1000), wait).unwrap();
    }
    until(|| log.offsets().written == log.offsets().end).await;
}

fn journal_len(disk: &MemoryDisk) -> u64 {
    let files =
        ["/a/journal.0", "/a/journal.1"].map(|path| disk.open(Path::new(path), Mode::Existing));
    files.iter().flatten().map(|file| file.size().unwrap()).sum()
}

#[test]
fn a_stream_of_small_batches_skips_the_journal_and_survives_a_kill() {
    let mut machine = Machine::new(1, &[]);
    let disk = machine.disk.clone();
    machine.run(async |node| {
        let log = node.log(&[]);
        node.settle().await;
        burst(&log, Wait::Written).await;
        let journaled = journal_len(&disk);
        assert!(journaled > 100_000);
        burst(&log, Wait::Written).await;
        burst(&log, Wait::Written).await;
        assert_eq!(journal_len(&disk), journaled);
    });
    machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])).len(), 300));
}

#[test]
fn a_sync_covers_the_stream_before_it() {
    for seed in 0..20 {
        let mut machine = Machine::new(seed, &[]);
        machine.run(async |node| {
            let log = node.log(&[]);
            node.settle().await;
            burst(&log, Wait::Written).await;
            burst(&log, Wait::Written).await;
            try_append_for(&log, &sized(10), Wait::Synced).unwrap();
            until(|| log.offsets().synced == 201).await;
        });
        machine.disk.power_loss();
        machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])).len(), 201, "seed {seed}"));
    }
}

#[test]
fn batches_that_wait_for_a_sync_always_share_the_journal() {
    let mut machine = Machine::new(1, &[]);
    let disk = machine.disk.clone();
    machine.run(async |node| {
        let log = node.log(&[]);
        for wait in [Wait::Written, Wait::Synced, Wait::Synced] {
            burst(&log, wait).await;
        }
        assert!(journal_len(&disk) > 300_000);
    });
}

#[test]
fn segments_that_nobody_waits_for_are_synced_once_the_interval_is_up() {
    for seed in 0..20 {
        let mut machine = Machine::new(seed, &[]);
        machine.run(async |node| {
            let log = node.log(&[]);
            node.settle().await;
            let began = tokio::time::Instant::now();
            for len in [10, 100_000, 10] {
                append(&log, &sized(len));
            }
            until(|| log.offsets().synced == 3).await;
            // A checkpoint would come only after ten seconds.
            assert!((1..3).contains(&began.elapsed().as_secs()));
        });
        machine.disk.power_loss();
        machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), [0, 1, 2], "seed {seed}"));
    }
}

#[test]
fn the_journals_sync_does_not_wait_for_segments_that_nobody_waits_for() {
    // Both are due at once. The segment's sync may take no time, but not under every seed.
    let overtakes = |seed| {
        Machine::new(seed, &[]).run(async |node| {
            let (direct, journaled) = (node.log(&[]), node.partition("t", 1, &[]));
            node.settle().await;
            append(&direct, &sized(100_000));
            append(&journaled, &sized(10));
            until(|| journaled.offsets().synced == 1).await;
            direct.offsets().synced == 0
        })
    };
    assert!((0..20).any(overtakes));
}
