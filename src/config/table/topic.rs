//! Topic settings, each with the broker settings that give its default.

use crate::config::setting::{Setting, settings};
use crate::config::value::{CleanupPolicy, ThrottledReplicas};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

settings! {
    /// The settings in force for one topic.
    struct TopicConfig;

    /// Whether old records are deleted, compacted to the last of each key, or both.
    cleanup_policy: CleanupPolicy = "delete", inherits("log.cleanup.policy");
    /// How long records are kept under the `delete` policy. -1: for ever.
    retention_ms: i64 = "604800000", at_least(-1), inherits("log.retention.ms"),
        inherits_times("log.retention.minutes", MINUTE), inherits_times("log.retention.hours", HOUR);
    /// How many bytes a partition keeps under the `delete` policy. -1: no limit.
    retention_bytes: i64 = "-1", inherits("log.retention.bytes");
    /// The size at which a new segment starts.
    segment_bytes: i32 = "1073741824", at_least(1048576), inherits("log.segment.bytes");
    /// Replaces `segment.bytes`, without its minimum. Meant for tests.
    internal_segment_bytes: Option<i32>, at_least(14), hidden();
    /// The age at which a new segment starts.
    segment_ms: i64 = "604800000", at_least(1), inherits("log.roll.ms"),
        inherits_times("log.roll.hours", HOUR);
    /// The most that is taken at random off `segment.ms`, so that partitions roll at different times.
    segment_jitter_ms: i64 = "0", at_least(0), inherits("log.roll.jitter.ms"),
        inherits_times("log.roll.jitter.hours", HOUR);
    /// The size of an index at which a new segment starts.
    segment_index_bytes: i32 = "10485760", at_least(4), inherits("log.index.size.max.bytes");
    /// The record bytes between two index entries.
    index_interval_bytes: i32 = "4096", at_least(0), inherits("log.index.interval.bytes");
    /// The longest that a deleted segment's files stay on disk.
    file_delete_delay_ms: i64 = "60000", at_least(0), inherits("log.segment.delete.delay.ms");
    /// The number of records after which a sync starts, whatever `acks` they came with.
    flush_messages: i64 = "9223372036854775807", at_least(1), inherits("log.flush.interval.messages");
    /// The age of a record at which a sync starts, if sooner than `log.sync.interval.ms`.
    flush_ms: i64 = "9223372036854775807", at_least(0), inherits("log.flush.interval.ms"),
        inherits("log.flush.scheduler.interval.ms");
    /// The share of a partition that must be new before it is compacted.
    min_cleanable_dirty_ratio: f64 = "0.5", between(0, 1), inherits("log.cleaner.min.cleanable.ratio");
    /// The age below which a record is not compacted.
    min_compaction_lag_ms: i64 = "0", at_least(0), inherits("log.cleaner.min.compaction.lag.ms");
    /// The age at which a record is compacted, however little is new.
    max_compaction_lag_ms: i64 = "9223372036854775807", at_least(1),
        inherits("log.cleaner.max.compaction.lag.ms");
    /// How long a tombstone or transaction marker is kept after compaction first meets it.
    delete_retention_ms: i64 = "86400000", at_least(0), inherits("log.cleaner.delete.retention.ms");
    /// The largest batch, as stored.
    max_message_bytes: i32 = "1048588", at_least(0), inherits("message.max.bytes");
    /// The largest record in a compressed batch, once decompressed. Checked when it is produced.
    max_decompressed_message_bytes: i32 = "2147483639", at_least(1),
        inherits("max.decompressed.message.bytes");
    /// Whether a record carries its producer's time or the broker's.
    message_timestamp_type: String = "CreateTime", one_of(&["CreateTime", "LogAppendTime"]),
        inherits("log.message.timestamp.type");
    /// How far a producer's timestamp may lie behind the broker's clock.
    message_timestamp_before_max_ms: i64 = "9223372036854775807", at_least(0),
        inherits("log.message.timestamp.before.max.ms");
    /// How far a producer's timestamp may lie ahead of the broker's clock.
    message_timestamp_after_max_ms: i64 = "3600000", at_least(0),
        inherits("log.message.timestamp.after.max.ms");
    /// The codec that batches are stored in. `producer` keeps what was sent.
    compression_type: String = "producer",
        one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]),
        inherits("compression.type");
    /// The level at which the broker compresses with gzip. -1 is gzip's default.
    compression_gzip_level: i32 = "-1", between(-1, 9), inherits("compression.gzip.level");
    /// The level at which the broker compresses with zstd.
    compression_zstd_level: i32 = "3", between(-131072, 22), inherits("compression.zstd.level");
    /// The in-sync replicas that `acks=all` needs. Unset: 2 with three or more replicas, else 1.
    min_insync_replicas: Option<i32>, at_least(1), inherits("min.insync.replicas");
    /// Whether a replica that lacks acknowledged records may lead when no other can.
    unclean_leader_election_enable: bool = "false", inherits("unclean.leader.election.enable");
    /// The replicas that send at `leader.replication.throttled.rate`: `PARTITION:BROKER` pairs or `*`.
    leader_replication_throttled_replicas: ThrottledReplicas = "";
    /// The replicas that fetch at `follower.replication.throttled.rate`, written likewise.
    follower_replication_throttled_replicas: ThrottledReplicas = "";
}

/// Kafka's topic settings for features that Klamm lacks. They are described, and keep their defaults.
pub fn unsupported() -> [Setting; 10] {
    let doc = "Not supported.";
    let flag = |key| Setting::new::<bool>(key, doc).default("false");
    let tiered = |key| flag(key).lacks("tiered storage");
    let tiering = |key, default, broker_key| {
        Setting::new::<i64>(key, doc).default(default).inherits(broker_key).lacks("tiered storage")
    };
    let lz4 = "compression.lz4.level";
    [
        Setting::new::<i32>(lz4, doc).default("9").inherits(lz4).lacks("choice of lz4 level"),
        flag("preallocate").inherits("log.preallocate").lacks("preallocation of segments"),
        flag("errors.deadletterqueue.group.enable").lacks("share groups"),
        tiered("remote.storage.enable"),
        tiered("remote.log.copy.disable"),
        tiered("remote.log.delete.on.disable"),
        tiering("remote.copy.lag.ms", "0", "log.remote.copy.lag.ms"),
        tiering("remote.copy.lag.bytes", "-1", "log.remote.copy.lag.bytes"),
        tiering("local.retention.ms", "-2", "log.local.retention.ms"),
        tiering("local.retention.bytes", "-2", "log.local.retention.bytes"),
    ]
}
