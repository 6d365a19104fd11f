//! Group settings, each with the broker setting that gives its default.

use crate::config::setting::{Setting, settings};

settings! {
    /// The settings in force for one consumer group.
    struct GroupConfig;

    /// How long a member may go without a heartbeat before it is removed.
    consumer_session_timeout_ms: i32 = "45000", at_least(1),
        inherits("group.consumer.session.timeout.ms");
    /// The time between heartbeats that members are asked to keep.
    consumer_heartbeat_interval_ms: i32 = "5000", at_least(1),
        inherits("group.consumer.heartbeat.interval.ms");
    /// The least time between two assignments of the group's partitions.
    consumer_assignment_interval_ms: i32 = "1000", at_least(0),
        inherits("group.consumer.assignment.interval.ms");
}
