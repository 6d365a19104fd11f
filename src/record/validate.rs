//! Decides whether a producer's batch may be stored, and in what form.
//!
//! The checks run in Kafka's order, so that a batch with two faults gets Kafka's error code.

use bytes::Bytes;

use super::header::{self, at, flag};
use super::{Batch, BatchBuilder, Compression, Error, NO_TIMESTAMP, Record};
use crate::config::TopicConfig;
use crate::error::{ApiError, ErrorCode};

/// A batch may decompress to this size or to [`MAX_EXPANSION`] times its own, whichever is more.
const DECOMPRESSED_ALLOWANCE: usize = crate::memory::DECOMPRESSION_BYTES;
const MAX_EXPANSION: usize = 16;
/// For a batch, and for all of a request. Keeps the reply to millions of tiny bad records small.
pub const MAX_RECORD_ERRORS: usize = 10_000;
const FIRST_PRODUCE_VERSION_WITH_ZSTD: i16 = 7;

#[derive(Debug)]
pub struct InvalidBatch {
    pub error: ApiError,
    /// The records to blame, if the fault is theirs (KIP-467).
    pub record_errors: Vec<RecordError>,
}

#[derive(Debug)]
pub struct RecordError {
    pub batch_index: i32,
    pub message: String,
}

/// Returns the one batch in `records`, ready to store. These are the client's own bytes, unless
/// the topic's codec, its timestamp type or a wrong header field forces a copy.
pub fn validate(
    mut records: Bytes,
    config: &TopicConfig,
    produce_version: i16,
    now_ms: i64,
) -> Result<Bytes, InvalidBatch> {
    let batch = sole_batch(&records, produce_version)?;
    if batch.base_offset() != 0 {
        return Err(invalid(format!("The batch's base offset is {}, not 0.", batch.base_offset())));
    }
    check_message_size(batch.len(), config)?;
    batch.check_crc()?;
    check_header(&batch)?;
    let summary = check_records(&batch, config, now_ms)?;

    let log_append_time = is_log_append_time(config);
    let (compression, level) = target_compression(config, batch.compression());
    if compression != batch.compression() || !summary.offsets_in_order {
        let mut builder = BatchBuilder::like(&batch).compression(compression, level);
        batch.for_each_record(|record| builder.push_record(&record))?;
        records = builder.finish();
        check_message_size(records.len(), config)?;
    } else {
        // Like Kafka, drop a partial batch that follows the whole one.
        records.truncate(batch.len());
    }
    let (len, max) = (records.len(), config.internal_segment_bytes.unwrap_or(config.segment_bytes));
    if len > max as usize {
        let message = format!("The batch has {len} bytes, more than segment.bytes ({max}).");
        return Err(refuse(ErrorCode::RecordListTooLarge, message));
    }
    let max_timestamp = if log_append_time { now_ms } else { summary.max_timestamp };
    Ok(with_timestamp(records, log_append_time, max_timestamp)?)
}

fn sole_batch(records: &[u8], produce_version: i16) -> Result<Batch<'_>, InvalidBatch> {
    let batch = Batch::parse(records)?;
    if batch.compression() == Compression::Zstd && produce_version < FIRST_PRODUCE_VERSION_WITH_ZSTD
    {
        let message = format!("Produce version {produce_version} cannot carry zstd batches.");
        return Err(refuse(ErrorCode::UnsupportedCompressionType, message));
    }
    match Batch::parse(&records[batch.len()..]) {
        Err(Error::Truncated) => Ok(batch),
        Err(error) => Err(error.into()),
        Ok(_) => Err(invalid("A produce request may hold only one batch per partition.".into())),
    }
}

fn check_message_size(len: usize, config: &TopicConfig) -> Result<(), InvalidBatch> {
    let max = config.max_message_bytes;
    if len > max as usize {
        let message = format!("The batch has {len} bytes, more than max.message.bytes ({max}).");
        return Err(refuse(ErrorCode::MessageTooLarge, message));
    }
    Ok(())
}

fn check_header(batch: &Batch<'_>) -> Result<(), InvalidBatch> {
    let (count, last_delta) = (batch.record_count(), batch.last_offset_delta());
    let fault = if count <= 0 || last_delta != count - 1 {
        format!("The batch declares {count} records and a last offset delta of {last_delta}.")
    } else if batch.is_control() {
        "Clients may not write control batches.".into()
    } else if batch.has_producer_id() && batch.base_sequence() < 0 {
        format!("The batch has a producer id, but the sequence {}.", batch.base_sequence())
    } else if batch.is_transactional() && !batch.has_producer_id() {
        "The batch is transactional, but has no producer id.".into()
    } else {
        return Ok(());
    };
    Err(invalid(fault))
}

struct Summary {
    max_timestamp: i64,
    /// Whether the offset deltas count up from 0.
    offsets_in_order: bool,
}

fn check_records(
    batch: &Batch<'_>,
    config: &TopicConfig,
    now_ms: i64,
) -> Result<Summary, InvalidBatch> {
    let rules = Rules::new(batch, config, now_ms);
    let limit = batch.len().saturating_mul(MAX_EXPANSION).clamp(DECOMPRESSED_ALLOWANCE, 1 << 30);
    let mut summary = Summary { max_timestamp: NO_TIMESTAMP, offsets_in_order: true };
    let mut faults = Faults::default();
    let mut index = 0;
    batch.for_each_record_within(limit, |record| {
        if let Some(fault) = rules.check(&record) {
            faults.add(index, fault, record.timestamp, &rules);
        }
        summary.max_timestamp = summary.max_timestamp.max(record.timestamp);
        summary.offsets_in_order &= record.offset == i64::from(index);
        index += 1;
    })?;
    faults.into_result().map(|()| summary)
}

/// What the topic asks of each record.
struct Rules {
    needs_key: bool,
    /// Whether the producer's timestamps will be stored, so that the bounds below apply.
    create_time: bool,
    earliest: i64,
    latest: i64,
    claims_log_append_time: bool,
    /// Only compressed records can be larger than their batch.
    max_record_bytes: usize,
}

#[derive(Clone, Copy)]
enum Fault {
    NoKey,
    TooLarge,
    TimestampRange,
    TimestampType,
}

impl Rules {
    fn new(batch: &Batch<'_>, config: &TopicConfig, now_ms: i64) -> Self {
        Self {
            needs_key: config.cleanup_policy.compact,
            create_time: !is_log_append_time(config),
            earliest: now_ms.saturating_sub(config.message_timestamp_before_max_ms),
            latest: now_ms.saturating_add(config.message_timestamp_after_max_ms),
            claims_log_append_time: batch.is_log_append_time(),
            max_record_bytes: match batch.compression() {
                Compression::None => usize::MAX,
                _ => config.max_decompressed_message_bytes as usize,
            },
        }
    }

    #[inline(always)]
    fn check(&self, record: &Record<'_>) -> Option<Fault> {
        let len = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        if len(record.key) + len(record.value) + record.headers.len() > self.max_record_bytes {
            Some(Fault::TooLarge)
        } else if self.needs_key && record.key.is_none() {
            Some(Fault::NoKey)
        } else if self.create_time && record.timestamp != NO_TIMESTAMP {
            let in_range = (self.earliest..=self.latest).contains(&record.timestamp);
            (!in_range).then_some(Fault::TimestampRange)
        } else {
            self.claims_log_append_time.then_some(Fault::TimestampType)
        }
    }
}

#[derive(Default)]
struct Faults {
    errors: Vec<RecordError>,
    count: usize,
    any_timestamp: bool,
}

impl Faults {
    #[cold]
    fn add(&mut self, batch_index: i32, fault: Fault, timestamp: i64, rules: &Rules) {
        self.count += 1;
        self.any_timestamp |= matches!(fault, Fault::TimestampRange | Fault::TimestampType);
        if self.errors.len() == MAX_RECORD_ERRORS {
            return;
        }
        let message = match fault {
            Fault::NoKey => "A compacted topic cannot accept a record without a key.".into(),
            Fault::TooLarge => format!(
                "The record is larger than max.decompressed.message.bytes ({}).",
                rules.max_record_bytes
            ),
            Fault::TimestampType => "Only the broker may set the type LogAppendTime.".into(),
            Fault::TimestampRange => format!(
                "Timestamp {timestamp} is out of range: the topic accepts {} to {}.",
                rules.earliest, rules.latest
            ),
        };
        self.errors.push(RecordError { batch_index, message });
    }

    fn into_result(self) -> Result<(), InvalidBatch> {
        let Some(first) = self.errors.first() else {
            return Ok(());
        };
        let code =
            if self.any_timestamp { ErrorCode::InvalidTimestamp } else { ErrorCode::InvalidRecord };
        let message = format!(
            "{} of the batch's records were refused, first record {}. {}",
            self.count, first.batch_index, first.message
        );
        Err(InvalidBatch { error: ApiError::new(code, message), record_errors: self.errors })
    }
}

fn is_log_append_time(config: &TopicConfig) -> bool {
    config.message_timestamp_type == "LogAppendTime"
}

/// The codec and level that `compression.type` asks for, given the producer's choice.
fn target_compression(config: &TopicConfig, source: Compression) -> (Compression, Option<i32>) {
    match config.compression_type.as_str() {
        "producer" => (source, None),
        "gzip" => (Compression::Gzip, Some(config.compression_gzip_level)),
        "snappy" => (Compression::Snappy, None),
        "lz4" => (Compression::Lz4, None),
        "zstd" => (Compression::Zstd, Some(config.compression_zstd_level)),
        _ => (Compression::None, None),
    }
}

/// Time lookups and retention trust the header's max timestamp, which older Sarama leaves unset.
fn with_timestamp(batch: Bytes, log_append_time: bool, max_timestamp: i64) -> Result<Bytes, Error> {
    let old = Batch::parse(&batch)?;
    if old.is_log_append_time() == log_append_time && old.max_timestamp() == max_timestamp {
        return Ok(batch);
    }
    let timestamp_type = if log_append_time { flag::LOG_APPEND_TIME } else { 0 };
    let attributes = old.attributes() & !flag::LOG_APPEND_TIME | timestamp_type;
    let mut copy = batch.to_vec();
    header::set(&mut copy, at::ATTRIBUTES, attributes.to_be_bytes());
    header::set(&mut copy, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
    header::seal(&mut copy);
    Ok(copy.into())
}

fn invalid(message: String) -> InvalidBatch {
    refuse(ErrorCode::InvalidRecord, message)
}

#[cold]
fn refuse(code: ErrorCode, message: String) -> InvalidBatch {
    InvalidBatch { error: ApiError::new(code, message), record_errors: Vec::new() }
}

impl From<Error> for InvalidBatch {
    fn from(error: Error) -> Self {
        // Clients retry CORRUPT_MESSAGE, so it is only for what the network could have damaged.
        let code = match error {
            Error::Magic(0 | 1) => ErrorCode::InvalidRecord,
            Error::Magic(_) | Error::Length(_) | Error::Crc { .. } => ErrorCode::CorruptMessage,
            Error::UnknownCompression(_) => ErrorCode::UnsupportedCompressionType,
            Error::TooLarge(_) => ErrorCode::MessageTooLarge,
            Error::Truncated | Error::Decompression(_) | Error::Record(_) | Error::Trailing(_) => {
                ErrorCode::InvalidRecord
            }
        };
        refuse(code, format!("The records were refused: {error}."))
    }
}
