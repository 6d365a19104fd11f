//! Data directories, and disks that fill, fail or rot.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

const FIRST_SEGMENT: &str = "/a/t-0/00000000000000000000.log";

/// Thirty batches of 70 bytes in three segments, and a clean stop.
fn filled() -> Machine {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        let log = node.log(&[SMALL_SEGMENTS]);
        (0..30).for_each(|_| _ = append(&log, &plain("k", "v")));
        commit(&log).await;
        node.stop().await;
    });
    machine
}

fn refusal_to_start(machine: &mut Machine) -> String {
    format!("{:#}", machine.try_run(async |_| ()).unwrap_err())
}

#[test]
fn a_directory_that_is_not_this_nodes_stops_the_start() {
    let mut machine = Machine::new(1, &[("log.dirs", "/a,/b")]);
    let id = machine.run(async |node| {
        let error = DataDirs::open(node.host.clone(), &node.config.get()).err().unwrap();
        assert!(error.to_string().contains("locked by another process"));
        node.dirs.set_cluster_id("c").unwrap();
        node.dirs.directory_id()
    });
    machine.disk.create_dir(Path::new("/home/photos")).unwrap();
    machine.disk.create_dir(Path::new("/kafka")).unwrap();
    machine.disk.replace(Path::new("/kafka/meta.properties"), b"version=1\n").unwrap();
    for (dirs, cause) in [
        ("/home", "holds \"photos\""),
        ("/kafka", "Apache Kafka"),
        ("/a", "had 2 data directories"),
    ] {
        machine.settings.insert("log.dirs".into(), dirs.into());
        assert!(refusal_to_start(&mut machine).contains(cause), "{dirs}");
    }
    machine.settings.insert("log.dirs".into(), "/a,/b,/new".into());
    machine.run(async |node| {
        assert_eq!((node.dirs.directory_id(), node.dirs.cluster_id()), (id, Some("c".into())))
    });
    machine.settings.insert("node.id".into(), "2".into());
    assert!(refusal_to_start(&mut machine).contains("belongs to node 1"));
}

#[test]
fn possible_losses_are_reported_after_a_power_cut_until_the_cluster_has_heard() {
    let mut machine = filled();
    let seen = async |node: &Node| (node.dirs.clean_shutdown(), node.log(&[]).lost_from());
    machine.disk.power_loss();
    assert_eq!(machine.run(seen), (true, None));
    assert_eq!(machine.run(seen), (false, None), "a kill loses nothing");
    machine.disk.power_loss();
    assert_eq!(machine.run(seen), (false, Some(30)));
    machine.run(async |node| {
        assert_eq!(seen(node).await, (false, Some(30)));
        node.store.losses_reported();
        pause(100).await;
    });
    assert_eq!(machine.run(seen), (false, None));
}

#[test]
fn a_failed_sync_is_never_believed_and_recovery_writes_the_records_again() {
    struct Watcher(AtomicBool);
    impl Observer for Watcher {
        fn advanced(&self) {}
        fn failed(&self) {
            self.0.store(true, Relaxed);
        }
    }
    for batch in [sized(10), sized(100_000)] {
        let mut machine = filled();
        let disk = machine.disk.clone();
        machine.run(async |node| {
            let (log, watcher) = (node.log(&[]), Arc::new(Watcher(AtomicBool::new(false))));
            log.set_observer(Arc::downgrade(&watcher) as _);
            disk.fail_syncs(true);
            log.append_as_leader(&batch, 0, Origin::Client, NOW, Wait::Synced).unwrap();
            until(|| watcher.0.load(Relaxed)).await;
            disk.fail_syncs(false);
            pause(60_000).await;
            assert_eq!(log.offsets().synced, 30);
            assert_eq!(try_append(&log, &batch).unwrap_err().code, ErrorCode::KafkaStorageError);
            assert!(node.store.shutdown().await.is_err());
        });
        machine.run(async |node| assert_eq!(node.log(&[]).offsets().synced, 31));
        machine.disk.power_loss();
        machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])).len(), 31));
    }
}

#[test]
fn a_full_disk_refuses_writes_serves_the_rest_restarts_and_resumes() {
    let mut machine = Machine::new(1, &[]);
    machine.disk.set_capacity(16 * MIB as u64);
    let batch = sized(10_000);
    let end = machine.run(async |node| {
        let log = node.log(&[("segment.bytes", "1048576")]);
        let refusal = loop {
            match try_append(&log, &batch) {
                Ok(_) => commit(&log).await,
                Err(refusal) => break refusal,
            }
        };
        assert_eq!(refusal.code, ErrorCode::KafkaStorageError);
        assert!(log.size() > 12 * MIB as u64, "the journal and the margin took over a quarter");
        let offsets = node.partition("__consumer_offsets", 0, &[]);
        append(&offsets, &plain("group", "1"));
        commit(&offsets).await;
        log.offsets().end
    });
    // Someone else takes the margin too.
    machine.disk.set_capacity(machine.disk.used());
    machine.run(async |node| {
        let log = node.log(&[]);
        assert_eq!(offsets_in(&log).len() as i64, end);
        assert_eq!(try_append(&log, &batch).unwrap_err().code, ErrorCode::KafkaStorageError);
        log.advance_start(end / 2).await.unwrap();
        until(|| try_append(&log, &batch).is_ok()).await;
        commit(&log).await;
    });
}

#[test]
fn a_short_segment_takes_its_log_offline_and_nothing_is_cut() {
    let mut machine = filled();
    machine.disk.open(Path::new(FIRST_SEGMENT), Mode::Existing).unwrap().set_size(100).unwrap();
    let names = machine.names("/a/t-0");
    for _ in 0..2 {
        let failure = machine.run(async |node| node.log(&[]).failure().unwrap());
        assert!(
            failure.contains(&format!("{FIRST_SEGMENT:?} is damaged at byte 100")),
            "{failure}"
        );
    }
    assert_eq!(machine.names("/a/t-0"), names);
    assert_eq!(machine.check("/a", true).repairs.len(), 1);
    let expected: Vec<_> = [0].into_iter().chain(14..30).collect();
    machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), expected));
}

#[test]
fn check_names_a_rotten_batch_and_repair_removes_only_that_one() {
    // A length, a record, and the last batch of all.
    for (path, position, offset) in [
        (FIRST_SEGMENT, 220, 3),
        (FIRST_SEGMENT, 278, 3),
        ("/a/t-0/00000000000000000028.log", 138, 29),
    ] {
        let mut machine = filled();
        assert_eq!(machine.check("/a", false).batches, 30);
        machine.flip_byte(path, position);
        let rotten = machine.disk.read(Path::new(path)).unwrap();
        let damage = machine.check("/a", false).damage;
        let place = format!("{path:?} is damaged at byte {}", position / 70 * 70);
        assert!(
            damage[0].contains(&place) && damage[0].contains(&format!("offset {offset}")),
            "{damage:?}"
        );
        machine.check("/a", true);
        let kept = format!("/a/damaged/{}", machine.names("/a/damaged")[0]);
        assert_eq!(machine.disk.read(Path::new(&kept)).unwrap(), rotten);
        assert_eq!(machine.check("/a", false).damage, [""; 0]);
        machine.run(async |node| {
            let log = node.log(&[]);
            assert_eq!(append(&log, &plain("k", "v")), 30);
            assert_eq!(offsets_in(&log), Vec::from_iter((0..31).filter(|kept| *kept != offset)));
        });
    }
}

#[test]
fn damage_in_the_catalog_or_the_synced_journal_stops_the_start_until_repaired() {
    // In the first frame's length, its generation and its payload.
    for (file, position) in
        ["catalog", "journal"].into_iter().flat_map(|file| [(file, 5), (file, 9), (file, 30)])
    {
        let mut machine = filled();
        machine.run(async |node| {
            for _ in 0..2 {
                append(&node.log(&[]), &plain("k", "v"));
                commit(&node.log(&[])).await;
            }
            pause(2000).await;
        });
        let paths = machine.names("/a").into_iter().filter(|name| name.starts_with(file));
        let is_used = |path: &String| !machine.disk.read(Path::new(path)).unwrap().is_empty();
        for path in paths.map(|name| format!("/a/{name}")).filter(is_used) {
            machine.flip_byte(&path, position);
        }
        assert!(refusal_to_start(&mut machine).contains("is damaged at byte 0"));
        assert_eq!(machine.check("/a", true).repairs.len(), 1);
        machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), Vec::from_iter(0..32)));
    }
}

#[test]
fn repair_removes_only_the_batch_whose_offset_has_rotted() {
    // No checksum covers it. In the middle of a log's only segment, and at its end.
    for (rotten, byte) in [(2, 0), (2, 4), (2, 7), (9, 4)] {
        let mut machine = Machine::new(1, &[]);
        machine.run(async |node| {
            (0..10).for_each(|_| _ = append(&node.log(&[]), &plain("k", "v")));
            node.stop().await;
        });
        machine.flip_byte(FIRST_SEGMENT, rotten * 70 + byte);
        assert_eq!(machine.check("/a", true).repairs.len(), 1);
        let expected = Vec::from_iter((0..11).filter(|&offset| offset != rotten as i64));
        machine.run(async |node| {
            append(&node.log(&[]), &plain("k", "v"));
            assert_eq!(offsets_in(&node.log(&[])), expected);
        });
    }
}

/// Three synced batches of `len` that no checkpoint has seen, and a kill.
fn killed_after(len: usize) -> (Machine, u64) {
    let (mut machine, batch) = (Machine::new(1, &[]), sized(len));
    machine.run(async |node| {
        node.settle().await;
        for _ in 0..3 {
            append(&node.log(&[]), &batch);
            commit(&node.log(&[])).await;
        }
        pause(2000).await;
    });
    (machine, batch.len() as u64)
}

#[test]
fn rot_since_the_last_checkpoint_is_no_torn_tail() {
    // In a length, a magic and a record. The journal has small batches too, and restores them.
    for (len, kept) in [(100_000, &[0, 2][..]), (1000, &[0, 1, 2])] {
        for byte in [8, 16, 500] {
            let (mut machine, batch_len) = killed_after(len);
            machine.flip_byte(FIRST_SEGMENT, batch_len + byte);
            let place = format!("{FIRST_SEGMENT:?} is damaged at byte {batch_len}");
            assert!(machine.check("/a", false).damage[0].contains(&place));
            let failure = machine.run(async |node| node.log(&[]).failure().unwrap());
            assert!(failure.contains(&place), "{failure}");
            machine.check("/a", true);
            machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), kept));
        }
    }
}

#[test]
fn rot_costs_none_of_the_batches_after_it_that_only_the_journal_has() {
    let lens = [100_000, 1000, 90_000, 1000, 1000];
    for (rotten, kept) in [(0, [1, 2, 3, 4]), (2, [0, 1, 3, 4])] {
        for starts_first in [false, true] {
            let mut machine = Machine::new(1, &[]);
            machine.run(async |node| {
                node.settle().await;
                for len in lens {
                    append(&node.log(&[]), &sized(len));
                    commit(&node.log(&[])).await;
                }
            });
            let sizes = lens.map(|len| sized(len).len());
            let in_segment = machine.disk.read(Path::new(FIRST_SEGMENT)).unwrap().len();
            assert!(in_segment < sizes.iter().sum(), "the last batch is only in the journal");
            machine.flip_byte(FIRST_SEGMENT, sizes[..rotten].iter().sum::<usize>() as u64 + 500);
            if starts_first {
                machine.run(async |node| assert!(node.log(&[]).is_damaged()));
                machine.disk.power_loss();
            }
            machine.check("/a", true);
            machine.run(async |node| {
                assert_eq!(offsets_in(&node.log(&[])), kept);
                assert_eq!(append(&node.log(&[]), &sized(10)), 5);
            });
        }
    }
}

#[test]
fn a_torn_tail_is_cut_and_kept() {
    let (mut machine, len) = killed_after(100_000);
    let file = machine.disk.open(Path::new(FIRST_SEGMENT), Mode::Existing).unwrap();
    file.write_at(&[0; 512], (len + 512).next_multiple_of(512)).unwrap();
    let torn = machine.disk.read(Path::new(FIRST_SEGMENT)).unwrap().split_off(len as usize);
    assert_eq!(machine.check("/a", false).damage, [""; 0]);
    machine.run(async |node| {
        assert_eq!((offsets_in(&node.log(&[])), node.log(&[]).lost_from()), (vec![0], Some(1)));
    });
    let kept = format!("/a/damaged/cut/t-0/00000000000000000000.log.{len}-{}", 3 * len);
    assert_eq!(machine.disk.read(Path::new(&kept)).unwrap(), torn);
}

#[test]
fn rot_in_the_last_synced_frame_or_a_missing_journal_stops_the_start() {
    for (file, removed) in [("catalog", false), ("journal", false), ("journal", true)] {
        let (mut machine, _) = killed_after(1000);
        for name in machine.names("/a").iter().filter(|name| name.starts_with(file)) {
            let path = format!("/a/{name}");
            let bytes = machine.disk.read(Path::new(&path)).unwrap();
            match bytes.iter().rposition(|&byte| byte != 0) {
                _ if removed => machine.disk.remove_file(Path::new(&path)).unwrap(),
                // Just before the seal.
                Some(last) => machine.flip_byte(&path, last as u64 - 30),
                None => {}
            }
        }
        assert!(refusal_to_start(&mut machine).contains("is damaged at byte"));
        assert_eq!(machine.check("/a", true).repairs.len(), 1);
        machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), [0, 1, 2]));
    }
}

#[test]
fn a_log_moves_between_directories_while_it_takes_writes() {
    let mut machine = Machine::new(1, &[("log.dirs", "/a,/b")]);
    let end = machine.run(async |node| {
        let log = node.log(&[]);
        (0..20).for_each(|_| _ = append(&log, &sized(MIB)));
        let elsewhere = node.store.move_log(&log, Path::new("/c"));
        assert_eq!(elsewhere.unwrap_err().code, ErrorCode::LogDirNotFound);
        node.store.move_log(&log, Path::new("/b")).unwrap();
        assert!(node.store.describe()[1].logs[0].is_future);
        while !node.store.describe()[0].logs.is_empty() {
            append(&log, &plain("k", "v"));
            pause(1).await;
        }
        commit(&log).await;
        pause(100).await;
        log.offsets().end
    });
    assert!(!machine.names("/a").iter().any(|name| name == "t-0" || name.ends_with("-delete")));
    machine.disk.power_loss();
    machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), Vec::from_iter(0..end)));
    assert!(machine.names("/b/t-0").contains(&"partition.metadata".to_owned()));
}

#[test]
fn a_start_inside_a_batch_that_only_the_journal_has_loses_nothing() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        node.settle().await;
        let log = node.log(&[]);
        append(&log, &fill(BatchBuilder::new(), NOW, &[("k", Some("v")); 3]));
        commit(&log).await;
        log.advance_start(1).await.unwrap();
    });
    machine.run(async |node| assert_eq!(offsets_in(&node.log(&[])), [1, 2]));
}

#[test]
fn a_truncation_that_a_kill_cut_short_is_not_undone_by_a_later_power_loss() {
    for step in 0..12 {
        let mut machine = filled();
        let disk = machine.disk.clone();
        machine.run(async |node| {
            disk.crash_after(step);
            let _ = node.log(&[]).truncate_to(29).await;
        });
        let expected = machine.run(async |node| {
            let log = node.log(&[]);
            append(&log, &plain("k", "new"));
            commit(&log).await;
            consume(&log, MIB)
        });
        machine.disk.power_loss();
        machine.run(async |node| assert_eq!(consume(&node.log(&[]), MIB), expected, "step {step}"));
    }
}

#[test]
fn the_journal_does_not_bring_back_a_deleted_log() {
    let mut machine = Machine::new(1, &[]);
    machine.run(async |node| {
        node.settle().await;
        for partition in 0..2 {
            let log = node.partition("t", partition, &[]);
            append(&log, &plain("k", "old"));
            commit(&log).await;
            node.store.delete(&log);
        }
        let again = node.log(&[]);
        append(&again, &plain("k", "new"));
        commit(&again).await;
    });
    machine.disk.power_loss();
    machine.run(async |node| {
        assert_eq!(node.store.logs().len(), 1);
        assert_eq!(consume(&node.log(&[]), MIB).1, [(0, "k".into(), Some("new".into()))]);
    });
}
