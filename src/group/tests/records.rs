use super::*;
use crate::coordinator::Writer;
use crate::group::offsets::Offset;
use crate::group::records::Change;

/// A log with every type of record.
fn varied_log() -> Vec<Record> {
    let mut story = Story::new(&[]);
    story.commit(1).unwrap();
    story.pair();
    story.beat(&subscribe("a").with_subscribed_topic_regex(Some("t.*".into()))).unwrap();
    story.beat(&subscribe("a")).unwrap();
    story.beat(&beat_request("a", -1)).unwrap();
    let records = story.log.into_iter().filter_map(|logged| match logged {
        Logged::Record(record, _) => Some(record),
        Logged::Marker(..) => None,
    });
    records.collect()
}

#[test]
fn records_read_back_as_written() {
    let mut types = std::collections::BTreeSet::new();
    for record in varied_log() {
        let (id, change) = Change::decode(&record.key, record.value.as_deref()).unwrap().unwrap();
        assert_eq!(change.encode(&id), record);
        types.insert(record.key[1]);
    }
    assert_eq!(Vec::from_iter(types), [1, 2, 3, 5, 6, 7, 8, 16]);
}

#[test]
fn a_damaged_record_is_refused_or_loaded_and_never_panics() {
    let log = varied_log();
    let mut refused = 0;
    for (position, record) in log.iter().enumerate() {
        let value = record.value.clone().unwrap_or_default();
        for index in 0..value.len() {
            let mut damaged = value.clone();
            damaged[index] ^= 0xff;
            if Change::decode(&record.key, Some(&damaged)).is_err() {
                refused += 1;
                continue;
            }
            let mut story = Story::new(&[]);
            let damaged = Record { key: record.key.clone(), value: Some(damaged) };
            let records = log[..position].iter().cloned().chain([damaged]);
            story.log = records.map(|record| Logged::Record(record, None)).collect();
            story.reload();
            story.advance(2 * REBALANCE_MS);
        }
    }
    assert!(refused > 0);
}

#[test]
fn offsets_of_every_version_load() {
    let offset = Offset {
        offset: 5,
        leader_epoch: -1,
        metadata: "m".into(),
        committed_at_ms: 9,
        expires_at_ms: None,
        topic_id: None,
    };
    let value = |version| Writer::new(version, version == 4);
    for (key_type, value, leader_epoch, expires_at_ms) in [
        (0, value(0).i64(5).string("m").i64(9).finish(), -1, None),
        (1, value(1).i64(5).string("m").i64(9).i64(-1).finish(), -1, None),
        (1, value(1).i64(5).string("m").i64(9).i64(11).finish(), -1, Some(11)),
        (1, value(2).i64(5).string("m").i64(9).finish(), -1, None),
        (1, value(3).i64(5).i32(3).string("m").i64(9).finish(), 3, None),
        (1, value(4).i64(5).i32(3).string("m").i64(9).tags(&[(9, Some(b"?"))]).finish(), 3, None),
    ] {
        let key = Writer::new(key_type, false).string("g").string("t").i32(2).finish();
        let offset = Some(Offset { leader_epoch, expires_at_ms, ..offset.clone() });
        let expected = Change::Offset { topic: "t".into(), partition: 2, offset };
        assert_eq!(Change::decode(&key, Some(&value)), Ok(Some((GROUP, expected))));
    }
}

#[test]
fn classic_groups_of_every_version_load() {
    for version in 0..=4 {
        let mut value = Writer::new(version, version == 4);
        value.string("consumer").i32(3).string("range").string("m");
        if version >= 2 {
            value.i64(9);
        }
        value.len(Some(1)).string("m");
        if version >= 3 {
            value.nullable_string(None);
        }
        value.string("client").string("/host");
        if version >= 1 {
            value.i32(REBALANCE_MS);
        }
        value.i32(SESSION_MS).bytes(b"subscription").bytes(b"assignment").no_tags().no_tags();

        let mut story = Story::new(&[]);
        let key = Writer::new(2, false).string("g").finish();
        story.log.push(Logged::Record(Record { key, value: Some(value.finish()) }, None));
        story.reload();
        let member = JoinGroupResponse::default().with_member_id("m".into()).with_generation_id(3);
        assert_eq!(story.sync(&member, &[]).take().assignment, "assignment", "v{version}");
    }
}

#[test]
fn records_of_share_and_streams_groups_are_skipped() {
    for record_type in (10..=15).chain(17..=23) {
        let key = Writer::new(record_type, false).string("g").string("member").finish();
        assert_eq!(Change::decode(&key, Some(b"anything")), Ok(None));
    }
}
