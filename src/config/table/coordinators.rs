//! Broker settings: the group and transaction coordinators.

macro_rules! coordinators { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// The partitions of `__consumer_offsets`, read when it is created.
    offsets_topic_num_partitions: i32 = "50", at_least(1);
    /// The replicas of `__consumer_offsets`. Unset: 3, or the number of brokers if smaller.
    offsets_topic_replication_factor: Option<i16>, at_least(1);
    /// The segment size of `__consumer_offsets`, read when it is created.
    offsets_topic_segment_bytes: i32 = "104857600", at_least(1048576);
    /// How long an offset commit waits for its replicas.
    offsets_commit_timeout_ms: i32 = "5000", at_least(1);
    /// How long an offset is kept once its group is empty or no longer reads its topic.
    offsets_retention_minutes: i32 = "10080", at_least(1);
    /// How often expired offsets are removed.
    offsets_retention_check_interval_ms: i64 = "600000", at_least(1);
    /// The longest metadata that can be committed with an offset.
    offset_metadata_max_bytes: i32 = "4096", at_least(0);
    /// The shortest session timeout that a member of a classic group may ask for.
    group_min_session_timeout_ms: i32 = "6000";
    /// The longest session timeout that a member of a classic group may ask for.
    group_max_session_timeout_ms: i32 = "1800000";
    /// How long a new classic group waits for more members before its first rebalance.
    group_initial_rebalance_delay_ms: i32 = "0", at_least(0);
    /// The most members of a classic group.
    group_max_size: i32 = "2147483647", at_least(1);
    /// The least `consumer.session.timeout.ms` that a group may have.
    group_consumer_min_session_timeout_ms: i32 = "45000", at_least(1);
    /// The greatest `consumer.session.timeout.ms` that a group may have.
    group_consumer_max_session_timeout_ms: i32 = "60000", at_least(1);
    /// The least `consumer.heartbeat.interval.ms` that a group may have.
    group_consumer_min_heartbeat_interval_ms: i32 = "5000", at_least(1);
    /// The greatest `consumer.heartbeat.interval.ms` that a group may have.
    group_consumer_max_heartbeat_interval_ms: i32 = "15000", at_least(1);
    /// The most members of a consumer group.
    group_consumer_max_size: i32 = "2147483647", at_least(1);
    /// The assignors that members of consumer groups may ask for. The first is the default.
    group_consumer_assignors: Vec<String> = "uniform,range", one_of(&[
        "uniform",
        "range",
        "org.apache.kafka.coordinator.group.assignor.UniformAssignor",
        "org.apache.kafka.coordinator.group.assignor.RangeAssignor"
    ]);
    /// How often the topics that match a subscribed pattern are looked up again.
    group_consumer_regex_refresh_interval_ms: i32 = "600000", at_least(10000);
    /// The least `consumer.assignment.interval.ms` that a group may have.
    group_consumer_min_assignment_interval_ms: i32 = "0", at_least(0);
    /// The greatest `consumer.assignment.interval.ms` that a group may have.
    group_consumer_max_assignment_interval_ms: i32 = "15000", at_least(0);
    /// The group protocols served. `share` and `streams` are allowed in the list, and not served.
    group_coordinator_rebalance_protocols: Vec<String> = "classic,consumer",
        one_of(&["classic", "consumer", "share", "streams"]);
    /// Which ways a live group may convert between the classic and the consumer protocol.
    group_consumer_migration_policy: String = "bidirectional",
        one_of(&["bidirectional", "upgrade", "downgrade", "disabled"]);
    /// The partitions of `__transaction_state`, read when it is created.
    transaction_state_log_num_partitions: i32 = "50", at_least(1);
    /// The replicas of `__transaction_state`. Unset: 3, or the number of brokers if smaller.
    transaction_state_log_replication_factor: Option<i16>, at_least(1);
    /// The `min.insync.replicas` of `__transaction_state`, read when it is created.
    transaction_state_log_min_isr: Option<i32>, at_least(1);
    /// The segment size of `__transaction_state`, read when it is created.
    transaction_state_log_segment_bytes: i32 = "104857600", at_least(1048576);
    /// The longest transaction timeout that a producer may ask for.
    transaction_max_timeout_ms: i32 = "900000", at_least(1);
    /// Whether a transactional write is refused unless its partition is in the open transaction.
    transaction_partition_verification_enable: bool = "true", live();
    /// How long an unused transactional id is kept.
    transactional_id_expiration_ms: i32 = "604800000", at_least(1);
}}}
