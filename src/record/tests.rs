use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::header::{self, at};
use super::*;
use crate::config::{Config, TopicConfig};
use crate::error::ErrorCode;

const NOW: i64 = 1_800_000_000_000;

/// An offset, a timestamp, a key, a value and encoded headers.
type Owned = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<u8>);

fn topic(settings: &[(&str, &str)]) -> TopicConfig {
    Config::default().topic(&settings.iter().map(|&(k, v)| (k.into(), v.into())).collect())
}

fn build(codec: Compression, records: &[Owned]) -> Bytes {
    let mut builder = BatchBuilder::new().producer(7, 3, i32::MAX - 1).compression(codec, None);
    for (offset, timestamp, key, value, headers) in records {
        let (key, value) = (key.as_deref(), value.as_deref());
        builder.keep(&Record { offset: *offset, timestamp: *timestamp, key, value, headers });
    }
    builder.finish()
}

fn read(batch: &[u8]) -> Vec<Owned> {
    let batch = Batch::parse(batch).unwrap();
    batch.check_crc().unwrap();
    let mut records = Vec::new();
    let collect = |record: Record<'_>| {
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        records.push((record.offset, record.timestamp, key, value, record.headers.into()));
    };
    batch.for_each_record(collect).unwrap();
    records
}

fn plain(values: &[&[u8]]) -> Vec<Owned> {
    (0..).zip(values).map(|(at, value)| (at, NOW, None, Some(value.to_vec()), vec![0])).collect()
}

/// `batch` with `body` as its records, and a checksum to match.
fn with_body(batch: &[u8], body: &[u8]) -> Bytes {
    let mut batch = [&batch[..HEADER_LEN], body].concat();
    header::seal(&mut batch);
    batch.into()
}

fn refusal(batch: Bytes) -> ErrorCode {
    validate(batch, &topic(&[]), 12, NOW).unwrap_err().error.code
}

fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let field = || option::of(vec(0..4_u8, 0..200));
    // None, and `a=1, b=null, a=3`: order and repeats have to survive.
    let headers = prop_oneof![Just(vec![0]), Just(b"\x06\x02a\x021\x02b\x01\x02a\x023".to_vec())];
    vec((0..NOW, field(), field(), headers), 1..12).prop_map(|records| {
        (0..).zip(records).map(|(offset, (t, k, v, h))| (offset, t, k, v, h)).collect()
    })
}

fn any_codec() -> impl Strategy<Value = Compression> {
    prop::sample::select(&Compression::ALL[..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn varints_round_trip(value: i64, shift in 0..64) {
        let (value, mut bytes) = (value >> shift, Vec::new());
        varint::put(&mut bytes, value);
        prop_assert_eq!(bytes.len(), varint::len(value));
        prop_assert_eq!(varint::take_i64(&mut &bytes[..]), Some(value));
        prop_assert_eq!(varint::take_i32(&mut &bytes[..]), i32::try_from(value).ok());
        prop_assert_eq!(varint::take_i64(&mut &bytes[..bytes.len() - 1]), None);
    }

    #[test]
    fn a_valid_batch_is_stored_without_a_copy(records in any_records(), codec in any_codec()) {
        let batch = build(codec, &records);
        let stored = validate(batch.clone(), &topic(&[]), 12, NOW).unwrap();
        prop_assert_eq!(stored.as_ptr_range(), batch.as_ptr_range());
        prop_assert_eq!(read(&stored), records);
    }

    #[test]
    fn recompression_keeps_records_and_producer(
        records in any_records(),
        from in any_codec(),
        to in any_codec(),
    ) {
        let config = topic(&[("compression.type", &to.to_string())]);
        let stored = validate(build(from, &records), &config, 12, NOW).unwrap();
        let batch = Batch::parse(&stored).unwrap();
        prop_assert_eq!(batch.compression(), to);
        prop_assert_eq!((batch.producer_id(), batch.producer_epoch()), (7, 3));
        prop_assert_eq!(batch.base_sequence(), i32::MAX - 1);
        prop_assert_eq!(read(&stored), records);
    }

    #[test]
    fn a_filtered_batch_keeps_its_range(records in any_records(), codec in any_codec(), mask: u16) {
        let mut stored = build(codec, &records).to_vec();
        stamp(&mut stored, 1000, 5);
        let original = Batch::parse(&stored).unwrap();
        let kept = |offset: i64| mask >> (offset - 1000) & 1 == 1;
        let mut builder = BatchBuilder::like(&original).delete_horizon(NOW + 1);
        original.for_each_record(|record| if kept(record.offset) { builder.keep(&record) }).unwrap();
        let filtered = builder.finish();

        let mut expected = read(&stored);
        expected.retain(|record| kept(record.0));
        prop_assert_eq!(read(&filtered), expected);
        let range = |batch: Batch<'_>| {
            let offsets = (batch.base_offset(), batch.last_offset(), batch.partition_leader_epoch());
            (offsets, batch.producer_id(), batch.base_sequence(), batch.last_sequence())
        };
        let filtered = Batch::parse(&filtered).unwrap();
        prop_assert_eq!(range(filtered), range(original));
        prop_assert_eq!(filtered.delete_horizon(), Some(NOW + 1));
    }

    #[test]
    fn damage_is_refused_or_leaves_a_readable_batch(
        records in any_records(),
        codec in any_codec(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut batch = build(codec, &records).to_vec();
        for (index, byte) in damage {
            *index.get_mut(&mut batch[at::ATTRIBUTES..]) = byte;
        }
        header::seal(&mut batch);
        if let Ok(stored) = validate(batch.into(), &topic(&[]), 12, NOW) {
            let offsets: Vec<i64> = read(&stored).iter().map(|record| record.0).collect();
            let last_offset = Batch::parse(&stored).unwrap().last_offset();
            prop_assert_eq!(offsets, Vec::from_iter(0..=last_offset));
        }
    }
}

#[test]
fn every_codec_reads_many_blocks_and_stops_at_the_limit() {
    let records = plain(&[&[1; 300_000], &[2; 300_000]]);
    let len = build(Compression::None, &records).len() - HEADER_LEN;
    for codec in &Compression::ALL[1..] {
        let bytes = build(*codec, &records);
        let batch = Batch::parse(&bytes).unwrap();
        assert_eq!(batch.for_each_record_within(1000, |_| ()), Err(Error::TooLarge(1000)));
        assert_eq!(batch.for_each_record_within(len, |_| ()), Ok(()), "{codec}");
        assert_eq!(batch.for_each_record_within(len - 1, |_| ()), Err(Error::TooLarge(len - 1)));
        assert_eq!(read(&bytes), records);
    }
}

#[test]
fn every_codec_refuses_a_cut_stream() {
    for codec in Compression::ALL {
        let batch = build(codec, &plain(&[b"one", b"two"]));
        for end in HEADER_LEN..batch.len() {
            let cut = with_body(&batch, &batch[HEADER_LEN..end]);
            assert_eq!(refusal(cut), ErrorCode::InvalidRecord, "{codec} cut at {end}");
        }
    }
}

#[test]
fn a_snappy_block_that_declares_gigabytes_is_refused() {
    let batch = build(Compression::Snappy, &plain(&[b"x"]));
    assert_eq!(refusal(with_body(&batch, b"\xff\xff\xff\xff\x0f\0x")), ErrorCode::InvalidRecord);
}

#[test]
fn lz4_frames_may_carry_sizes_and_checksums_but_no_linked_blocks() {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    let records = plain(&[&[7; 100_000]]);
    let body = build(Compression::None, &records).slice(HEADER_LEN..);
    let framed = |frame: FrameInfo| {
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(&body).unwrap();
        with_body(&build(Compression::Lz4, &records), &encoder.finish().unwrap())
    };
    let full = FrameInfo::new().block_size(BlockSize::Max4MB).content_size(Some(body.len() as u64));
    assert_eq!(read(&framed(full.block_checksums(true).content_checksum(true))), records);
    let linked = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked);
    assert_eq!(refusal(framed(linked)), ErrorCode::InvalidRecord);
}

#[test]
fn a_higher_level_compresses_better() {
    let text: String = (0..5_000).map(|n| format!("{{\"id\":{},\"ok\":true}}", n * n)).collect();
    let batch = build(Compression::None, &plain(&[text.as_bytes()]));
    for (codec, low, high) in [("gzip", "1", "9"), ("zstd", "-5", "12")] {
        let len = |level| {
            let key = format!("compression.{codec}.level");
            let config = topic(&[("compression.type", codec), (&key, level)]);
            validate(batch.clone(), &config, 12, NOW).unwrap().len()
        };
        assert!(len(high) < len(low), "{codec}");
    }
}

#[test]
fn records_with_stray_offsets_are_renumbered() {
    let mut records = plain(&[b"a", b"b", b"c"]);
    records[0].0 = 2;
    let stored = validate(build(Compression::None, &records), &topic(&[]), 12, NOW).unwrap();
    assert_eq!(read(&stored), plain(&[b"a", b"b", b"c"]));
}

#[test]
fn a_run_of_batches_ends_quietly_at_a_partial_one() {
    let batch = build(Compression::None, &plain(&[b"a"]));
    for cut in 0..batch.len() {
        let run = [&batch[..], &batch[..], &batch[..cut]].concat();
        assert_eq!(batches(&run).map(Result::unwrap).count(), 2);
    }
    let run = [&batch[..], &[0; 100]].concat();
    assert_eq!(batches(&run).last().unwrap().unwrap_err(), Error::Magic(0));
}

#[test]
fn sequences_wrap_inside_a_batch() {
    let batch = build(Compression::None, &plain(&[b"a", b"b", b"c", b"d"]));
    assert_eq!(Batch::parse(&batch).unwrap().last_sequence(), 1);
}

#[test]
fn markers_round_trip() {
    for (commit, control_type) in [(true, ControlType::Commit), (false, ControlType::Abort)] {
        let bytes = end_txn_marker(7, 3, commit, 42, NOW);
        let batch = Batch::parse(&bytes).unwrap();
        assert!(batch.is_transactional());
        assert_eq!(batch.marker(), Some(Marker { control_type, coordinator_epoch: 42 }));
        assert_eq!(refusal(bytes), ErrorCode::InvalidRecord);
    }
}
