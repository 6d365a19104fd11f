//! Broker settings: listeners, sockets and limits on clients.

macro_rules! network { ($next:ident $($earlier:tt)*) => { $next! { $($earlier)*
    /// Where to listen, as `NAME://HOST:PORT`. An empty host is every interface, port 0 any free one.
    listeners: Vec<String> = "PLAINTEXT://127.0.0.1:9092";
    /// The addresses given to clients and peers, where they differ from `listeners`.
    advertised_listeners: Option<Vec<String>>;
    /// Each listener's protocol, as `NAME:PROTOCOL`. A listener named after a protocol needs no entry.
    listener_security_protocol_map: Vec<String>;
    /// The listeners that carry quorum traffic. Nodes call each other on the first.
    controller_listener_names: Vec<String> = "CONTROLLER";
    /// The listener that brokers replicate through. Unset: `PLAINTEXT`, or else the first.
    inter_broker_listener_name: Option<String>;
    /// Names the inter-broker listener by its protocol, in place of `inter.broker.listener.name`.
    security_inter_broker_protocol: Option<String>,
        one_of(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]);
    /// A socket's send buffer. -1 lets the system size it.
    socket_send_buffer_bytes: i32 = "-1", at_least(-1);
    /// A socket's receive buffer. -1 lets the system size it.
    socket_receive_buffer_bytes: i32 = "-1", at_least(-1);
    /// How many connections may wait to be accepted.
    socket_listen_backlog_size: i32 = "1024", at_least(1);
    /// The largest request. A larger one closes its connection.
    socket_request_max_bytes: i32 = "104857600", at_least(1);
    /// The one budget for requests, replies, decompression and fetch sessions. -1 is 512 MiB.
    queued_max_request_bytes: i64 = "-1", at_least(-1);
    /// The most open connections. With a listener prefix, the most on that listener.
    max_connections: i32 = "2147483647", at_least(0), live();
    /// The most open connections from one address.
    max_connections_per_ip: i32 = "2147483647", at_least(0), live();
    /// Exceptions to `max.connections.per.ip`, as `IP:COUNT,IP:COUNT`.
    max_connections_per_ip_overrides: String = "", live();
    /// How long a silent connection stays open. Negative: for ever.
    connections_max_idle_ms: i64 = "600000";
    /// Whether client listeners also answer HTTP: health checks, metrics and the web console.
    http_enable: bool = "true";
    /// Host names under which HTTP is served, besides IP addresses, `localhost` and advertised names.
    http_allowed_hosts: Vec<String>;
    /// The most record bytes in a fetch reply, except that the first batch always fits.
    fetch_max_bytes: i32 = "57671680", at_least(1024);
    /// The most fetch sessions kept.
    max_incremental_fetch_session_cache_slots: i32 = "1000", at_least(0);
    /// The number of windows over which a quota is measured.
    quota_window_num: i32 = "11", at_least(1);
    /// The length of one quota window.
    quota_window_size_seconds: i32 = "1", at_least(1);
}}}
