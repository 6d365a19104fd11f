//! Broker settings: how followers copy their leaders.

macro_rules! replication { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// How long a follower may fail to catch up before it leaves the in-sync replicas.
    replica_lag_time_max_ms: i64 = "30000", at_least(1);
    /// The bytes that a follower asks for from each partition.
    replica_fetch_max_bytes: i32 = "1048576", at_least(0);
    /// The bytes that a follower asks for in one fetch.
    replica_fetch_response_max_bytes: i32 = "10485760", at_least(0);
    /// The bytes that a follower's fetch waits for.
    replica_fetch_min_bytes: i32 = "1", at_least(0);
    /// How long a follower's fetch waits for records.
    replica_fetch_wait_max_ms: i32 = "500", at_least(0);
    /// The longest pause before a follower retries a partition that failed.
    replica_fetch_backoff_ms: i32 = "1000", at_least(0);
    /// How long a follower waits for a reply before it reconnects.
    replica_socket_timeout_ms: i32 = "30000", at_least(1);
    /// When set, a consumer with `client.rack` is sent to an in-sync replica in that rack.
    replica_selector_class: Option<String>,
        one_of(&["org.apache.kafka.common.replica.RackAwareReplicaSelector"]);
    /// The bytes a second that this broker sends for throttled replicas.
    leader_replication_throttled_rate: i64 = "9223372036854775807", at_least(0), live();
    /// The bytes a second that this broker fetches for throttled replicas.
    follower_replication_throttled_rate: i64 = "9223372036854775807", at_least(0), live();
    /// The bytes a second at which a partition moves between this broker's data directories.
    replica_alter_log_dirs_io_max_bytes_per_second: i64 = "9223372036854775807", at_least(0), live();
}}}
