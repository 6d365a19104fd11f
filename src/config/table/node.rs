//! Broker settings: a node's identity, the quorum and the controller.

macro_rules! node { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// This node's number, unique in its cluster.
    node_id: i32 = "1", at_least(0), inherits("broker.id");
    /// Whether this node serves partitions, votes in the metadata quorum, or both.
    process_roles: Vec<String> = "broker,controller", one_of(&["broker", "controller"]);
    /// The rack or zone of this broker. A partition's replicas are spread across racks.
    broker_rack: Option<String>;
    /// The voters of the metadata quorum, as `ID@HOST:PORT`. A node that lists none runs alone.
    controller_quorum_voters: Vec<String> = "";
    /// The voters as `HOST:PORT`, used when `controller.quorum.voters` is empty.
    controller_quorum_bootstrap_servers: Vec<String> = "";
    /// How long a voter goes without word from the quorum's leader before it calls an election.
    controller_quorum_fetch_timeout_ms: i32 = "1000", at_least(100);
    /// How long the controller goes without a broker's heartbeat before it fences the broker.
    broker_session_timeout_ms: i32 = "1600", at_least(1);
    /// The time between a broker's heartbeats to the controller.
    broker_heartbeat_interval_ms: i32 = "250", at_least(1);
    /// Whether a stopping broker first hands its leaderships to other replicas.
    controlled_shutdown_enable: bool = "true";
    /// Whether leadership returns by itself to each partition's preferred replica.
    auto_leader_rebalance_enable: bool = "true";
    /// How often the controller looks for partitions that their preferred replica could lead.
    leader_imbalance_check_interval_seconds: i64 = "5", at_least(1);
    /// Whether asking for an unknown topic's metadata creates it.
    auto_create_topics_enable: bool = "true";
    /// Topics to create, if missing, before the node is ready: `NAME:PARTITIONS:FACTOR:KEY=VALUE`,
    /// with as many parts as needed, as in `orders:4,state:1:3:cleanup.policy=compact`.
    create_topics: Vec<String>;
    /// Whether topics can be deleted.
    delete_topic_enable: bool = "true";
    /// The partitions of a topic created without a count.
    num_partitions: i32 = "1", at_least(1);
    /// The replicas of a topic created without a factor. Unset: 3, or the number of brokers if smaller.
    default_replication_factor: Option<i16>, at_least(1);
    /// The most partitions in one DescribeTopicPartitions reply.
    max_request_partition_size_limit: i32 = "2000", at_least(1);
}}}
