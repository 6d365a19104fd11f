//! Appends, reads, indexes and retention.

use super::*;
use crate::host::Chunk;

fn at_time(timestamps: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new();
    timestamps.iter().for_each(|timestamp| builder.push(*timestamp, Some(b"k"), Some(b"v")));
    builder.finish()
}

fn stamped(base_offset: i64, timestamps: &[i64]) -> Bytes {
    let mut batch = at_time(timestamps).to_vec();
    record::stamp(&mut batch, base_offset, 1);
    batch.into()
}

#[test]
fn memory_and_files_give_the_same_whole_batches() {
    let mut machine = Machine::new(1, &[]);
    let len = at_time(&[1, 2, 3]).len();
    let expectations = |log: &Log| {
        let read = |request| bytes_of(&log.read(request).unwrap()).len() / len;
        assert_eq!(read(request(4, 30, 3 * len - 1)), 2);
        assert_eq!(read(request(4, 12, MIB)), 3);
        assert_eq!(read(request(4, 30, 1)), 1);
        assert_eq!(read(ReadRequest { at_least_one: false, ..request(4, 30, 1) }), 0);
        assert_eq!(read(request(20, 12, MIB)) + read(request(30, 30, MIB)), 0);
        assert_eq!(log.read(request(31, 30, MIB)).err().unwrap().code, ErrorCode::OffsetOutOfRange);
    };
    machine.run(async |node| {
        let log = node.log(&[("index.interval.bytes", "100")]);
        (0..10).for_each(|_| _ = append(&log, &at_time(&[1, 2, 3])));
        assert!(log.read_cached(request(4, 30, MIB)).is_some());
        expectations(&log);
        node.stop().await;
    });
    machine.run(async |node| {
        assert!(node.log(&[]).read_cached(request(4, 30, MIB)).is_none());
        expectations(&node.log(&[]));
    });
}

#[test]
fn a_large_batch_skips_the_journal_and_is_served_from_its_file() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        let (log, batch) = (node.log(&[]), sized(MIB));
        append(&log, &batch);
        commit(&log).await;
        assert!(batch.is_unique(), "the request's buffer is still held");
        let read = log.read(request(0, 1, 10)).unwrap();
        assert!(matches!(read.chunks[..], [Chunk::File { len, .. }] if len == batch.len()));
    });
    for journal in ["/a/journal.0", "/a/journal.1"] {
        assert_eq!(machine.disk.read(Path::new(journal)).unwrap(), b"");
    }
}

#[test]
fn many_partitions_share_one_write_and_one_sync() {
    let mut machine = Machine::new(1, &[]);
    let disk = machine.disk.clone();
    machine.run(async |node| {
        node.settle().await;
        let logs: Vec<_> = (0..50).map(|partition| node.partition("t", partition, &[])).collect();
        let round = async || {
            let before = disk.operations();
            for log in &logs {
                log.append_as_leader(&plain("k", "v"), 0, Origin::Client, NOW, Wait::Synced)
                    .unwrap();
            }
            until(|| logs.iter().all(|log| log.offsets().synced == log.offsets().end)).await;
            disk.operations() - before
        };
        round().await;
        assert_eq!(round().await, 2);
    });
}

#[test]
fn unasked_syncs_come_within_their_bounds() {
    Machine::new(1, &[("log.sync.interval.ms", "3000")]).run(async |node| {
        node.settle().await;
        let settings: [&[_]; 2] = [&[], &[("flush.messages", "3")]];
        let (lazy, counted) =
            (node.partition("t", 0, settings[0]), node.partition("t", 1, settings[1]));
        append(&lazy, &sized(100_000));
        append(&counted, &at_time(&[1, 2]));
        pause(100).await;
        assert_eq!(counted.offsets().synced, 0);
        append(&counted, &at_time(&[3]));
        pause(100).await;
        assert_eq!((lazy.offsets().synced, counted.offsets().synced), (0, 3));
        pause(2900).await;
        assert_eq!(lazy.offsets().synced, 1);
    });
}

#[test]
fn tails_stay_within_their_budget_and_leave_an_idle_broker() {
    Machine::new(1, &[]).run(async |node| {
        let logs: Vec<_> = (0..20).map(|partition| node.partition("t", partition, &[])).collect();
        let (volume, batch) = (logs[0].volume(), sized(60_000));
        for log in logs.iter().cycle().take(1500) {
            node.store.room().await;
            let offset = append(log, &batch);
            log.read_cached(request(offset, offset + 1, 1)).unwrap().unwrap();
            assert!(volume.memory.held() < 66 * MIB);
        }
        pause(5000).await;
        assert_eq!(volume.memory.held(), 0);
    });
}

#[test]
fn a_follower_takes_gaps_and_a_first_batch_that_straddles_its_start() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        let log = node.log(&[]);
        log.restart_at(11).await.unwrap();
        let far = 1 << 40;
        let fetched = [
            stamped(10, &[1, 2, 3]),
            stamped(20, &[4]),
            stamped(far, &[5]),
            stamped(far + 1, &[6]),
        ]
        .concat();
        log.append_as_follower(Bytes::from(fetched).slice(..)).unwrap();
        log.append_as_follower(stamped(far + 2, &[7]).slice(..65)).unwrap();
        assert!(log.append_as_follower(stamped(far + 1, &[7])).is_err());
        until(|| log.offsets().synced == far + 2).await;
    });
    machine.disk.power_loss();
    machine.run(async |node| {
        assert_eq!(offsets_in(&node.log(&[])), [11, 12, 20, 1 << 40, (1 << 40) + 1])
    });
}

#[test]
fn time_lookups_find_the_first_record_even_inside_a_batch() {
    Machine::new(1, &[]).run(async |node| {
        let log = node.log(&[("internal.segment.bytes", "200"), ("index.interval.bytes", "1")]);
        for (epoch, timestamps) in
            [[10, 30, 20], [15, 90, 90], [40, 90, 50], [5, 6, 99]].iter().enumerate()
        {
            log.begin_epoch(epoch as i32);
            append(&log, &at_time(timestamps));
        }
        pause(2000).await;
        let brief = |found: Result<Option<TimestampOffset>, _>| {
            found.unwrap().map(|f| (f.offset, f.leader_epoch))
        };
        let by_time = |timestamp, limit| brief(log.offset_for_timestamp(timestamp, limit));
        assert_eq!([by_time(20, 12), by_time(31, 12)], [Some((1, 0)), Some((4, 1))]);
        assert_eq!(
            [by_time(91, 12), by_time(91, 9), by_time(100, 12)],
            [Some((11, 3)), None, None]
        );
        let largest = |limit| brief(log.offset_of_max_timestamp(limit));
        assert_eq!(
            [largest(12), largest(9), largest(3), largest(0)],
            [Some((11, 3)), Some((4, 1)), Some((1, 0)), None]
        );
    });
}

#[test]
fn indexes_that_are_missing_or_damaged_are_rebuilt() {
    let mut machine = Machine::new(1, &[("log.index.interval.bytes", "100")]);
    let expected = machine.run(async |node| {
        let log = node.log(&[SMALL_SEGMENTS]);
        for sequence in 0..40 {
            append(&log, &transactional(7, sequence, "k", "v"));
            end_transaction(&log, 7, sequence % 2 == 0);
        }
        node.stop().await;
        consume(&log, 200)
    });
    let files = machine.names("/a/t-0").into_iter().filter(|name| name.ends_with("index"));
    let mut files: Vec<_> = files.map(|name| format!("/a/t-0/{name}")).collect();
    files.retain(|path| !machine.disk.read(Path::new(path)).unwrap().is_empty());
    let contents = |machine: &Machine| {
        files.iter().map(|path| machine.disk.read(Path::new(path)).unwrap()).collect::<Vec<_>>()
    };
    let before = contents(&machine);
    for (at, path) in files.iter().enumerate() {
        if at % 2 == 0 {
            machine.flip_byte(path, 3)
        } else {
            machine.disk.remove_file(Path::new(path)).unwrap()
        }
    }
    machine.run(async |node| {
        let log = node.log(&[]);
        assert_eq!(consume(&log, 200), expected);
        assert_eq!(log.offset_of_max_timestamp(80).unwrap().unwrap().offset, 0);
        for offset in 0..80 {
            let files = log.files().unwrap();
            files.index(files.view(offset).base, |indexes| &mut indexes.times).unwrap();
        }
    });
    assert_eq!((expected.1.len(), contents(&machine)), (20, before));
}

#[test]
fn retention_by_time_takes_an_idle_active_segment_and_keeps_the_end_offset() {
    let mut machine = Machine::new(1, &[("log.retention.check.interval.ms", "1000")]);
    machine.run(async |node| {
        let log = node.log(&[SMALL_SEGMENTS, ("retention.ms", "5000")]);
        (0..30).for_each(|_| _ = append(&log, &plain("k", "v")));
        log.set_high_watermark(20);
        pause(4500).await;
        assert_eq!(log.offsets().start, 0);
        pause(2000).await;
        assert_eq!(log.offsets().start, 14, "nothing at or past the high watermark may go");
        commit(&log).await;
        pause(2000).await;
    });
    machine.disk.power_loss();
    machine.run(async |node| {
        let log = node.log(&[]);
        assert_eq!((log.offsets().start, log.size(), append(&log, &plain("k", "v"))), (30, 0, 30));
    });
}

#[test]
fn retention_by_size_spares_a_log_whose_settings_are_not_known_yet() {
    let settings = [("log.retention.check.interval.ms", "1000"), ("log.retention.bytes", "1500")];
    let mut machine = Machine::new(1, &settings);
    machine.run(async |node| {
        let log = node.log(&[SMALL_SEGMENTS, ("retention.bytes", "-1")]);
        (0..70).for_each(|_| _ = append(&log, &plain("k", "v")));
        commit(&log).await;
        node.stop().await;
    });
    machine.run(async |node| {
        pause(3000).await;
        assert_eq!(node.store.logs()[0].offsets().start, 0);
        let log = node.log(&[]);
        pause(3000).await;
        assert_eq!((log.offsets().start, log.size()), (42, 28 * 70));
    });
    assert_eq!(machine.names("/a/t-0").iter().filter(|name| name.ends_with(".log")).count(), 2);
}

#[test]
fn segments_roll_by_age_and_by_index_size() {
    Machine::new(1, &[]).run(async |node| {
        let aged = node.partition("t", 0, &[("segment.ms", "100")]);
        [0, 100, 101, 150, 202].iter().for_each(|time| _ = append(&aged, &at_time(&[*time])));
        let indexed =
            node.partition("t", 1, &[("segment.index.bytes", "16"), ("index.interval.bytes", "1")]);
        for _ in 0..4 {
            append(&indexed, &plain("k", "v"));
            pause(1000).await;
        }
        let bases = |log: &Log| {
            log.state.lock().summary.segments.iter().map(|s| s.base).collect::<Vec<_>>()
        };
        assert_eq!((bases(&aged), bases(&indexed)), (vec![0, 2, 4], vec![0, 3]));
    });
}
