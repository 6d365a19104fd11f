//! Broker settings: data directories, syncs and the upkeep of logs.

macro_rules! logs { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// The data directories. New partitions go to the one that holds the fewest.
    log_dirs: Vec<String> = "./klamm-data", inherits("log.dir");
    /// The directory for cluster metadata. Unset: the first of `log.dirs`.
    metadata_log_dir: Option<String>;
    /// Whether `acks=all`, offset commits and transaction outcomes wait for the disk. When off they
    /// survive `kill -9`, but not a power cut.
    log_sync_enable: bool = "true";
    /// The longest that a record written under `acks=0` or `acks=1` waits for its sync.
    log_sync_interval_ms: i64 = "1000", at_least(1), live();
    /// How often segments are checked against their topic's retention.
    log_retention_check_interval_ms: i64 = "300000", at_least(1);
    /// Whether topics with `cleanup.policy=compact` are compacted.
    log_cleaner_enable: bool = "true";
    /// How long compaction rests when it finds nothing to do.
    log_cleaner_backoff_ms: i64 = "15000", at_least(0), live();
    /// The most memory that compaction uses for its map of keys.
    log_cleaner_dedupe_buffer_size: i64 = "33554432", at_least(1), live();
    /// How long a partition remembers a producer that has stopped writing.
    producer_id_expiration_ms: i32 = "86400000", at_least(1), live();
    /// How often partitions forget expired producers.
    producer_id_expiration_check_interval_ms: i32 = "600000", at_least(1);
}}}
