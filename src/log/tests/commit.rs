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
