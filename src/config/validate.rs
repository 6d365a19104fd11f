//! Checks on single values, and the rules that tie several settings together.

use super::listener::{is_loopback, split_address};
use super::{Config, ConfigError, GroupConfig, Kind, Properties, Scope, TopicConfig};

/// Checks the whole set of a topic's overrides.
pub fn validate_topic(config: &Config, overrides: &Properties) -> Result<(), ConfigError> {
    check_each(Scope::Topic, overrides)?;
    check_topic(&config.topic(overrides))
}

/// Checks the whole set of a group's overrides.
pub fn validate_group(config: &Config, overrides: &Properties) -> Result<(), ConfigError> {
    check_each(Scope::Group, overrides)?;
    check_group(config, &config.group(overrides))
}

/// Checks the whole set of dynamic settings of one broker, or of the cluster's defaults.
pub fn validate_broker(config: &Config, overrides: &Properties) -> Result<(), ConfigError> {
    let fixed = |key: &&String| Scope::Broker.find(key).is_some_and(|row| !row.live);
    if let Some(key) = overrides.keys().find(fixed) {
        return Err(ConfigError::new(format!(
            "Cannot update {key:?} dynamically. Set it in server.properties and restart"
        )));
    }
    check_each(Scope::Broker, overrides)?;
    check_topic(&config.with_overrides(&Properties::new(), overrides).topic(&Properties::new()))
}

/// Checks each value against its row. A broker may have keys without one, as in Kafka.
pub fn check_each(scope: Scope, properties: &Properties) -> Result<(), ConfigError> {
    // Replies carry keys and values in strings of 16-bit length.
    for (key, text) in properties {
        let secret = scope.find(key).is_some_and(|row| row.kind == Kind::Password);
        let length = key.len().max(if secret { 0 } else { text.len() });
        require(length <= i16::MAX as usize, || {
            format!("The setting {key:?} is longer than {} bytes", i16::MAX)
        })?;
    }
    properties.iter().try_for_each(|(key, text)| match (scope.find(key), scope) {
        (Some(row), _) => row.check(key, text),
        (None, Scope::Broker) => Ok(()),
        (None, Scope::Topic) => Err(ConfigError::new(format!("Unknown topic config name: {key}"))),
        (None, Scope::Group) => Err(ConfigError::new(format!("Unknown group config name: {key}"))),
    })
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::new(message())) }
}

fn check_topic(topic: &TopicConfig) -> Result<(), ConfigError> {
    let (min, max) = (topic.min_compaction_lag_ms, topic.max_compaction_lag_ms);
    require(min <= max, || {
        format!("min.compaction.lag.ms ({min}) must not exceed max.compaction.lag.ms ({max})")
    })?;
    require(topic.compression_gzip_level != 0, || {
        "compression.gzip.level must be between 1 and 9, or -1".to_owned()
    })
}

fn check_group(config: &Config, group: &GroupConfig) -> Result<(), ConfigError> {
    let session = group.consumer_session_timeout_ms;
    let heartbeat = group.consumer_heartbeat_interval_ms;
    let within = |name: &str, value: i32, min: i32, max: i32| {
        require((min..=max).contains(&value), || {
            format!(
                "consumer.{name} ({value}) must be between group.consumer.min.{name} ({min}) \
                 and group.consumer.max.{name} ({max})"
            )
        })
    };
    within(
        "session.timeout.ms",
        session,
        config.group_consumer_min_session_timeout_ms,
        config.group_consumer_max_session_timeout_ms,
    )?;
    within(
        "heartbeat.interval.ms",
        heartbeat,
        config.group_consumer_min_heartbeat_interval_ms,
        config.group_consumer_max_heartbeat_interval_ms,
    )?;
    within(
        "assignment.interval.ms",
        group.consumer_assignment_interval_ms,
        config.group_consumer_min_assignment_interval_ms,
        config.group_consumer_max_assignment_interval_ms,
    )?;
    require(heartbeat < session, || {
        "consumer.heartbeat.interval.ms must be less than consumer.session.timeout.ms".to_owned()
    })
}

/// The rules that a node's settings must keep together before it starts.
pub fn check_node(config: &Config) -> Result<(), ConfigError> {
    check_roles(config)?;
    check_listeners(config)?;
    check_reachable(config)?;
    config.check_guards_apply()?;
    config.declared_topics()?;
    check_topic(&config.topic(&Properties::new()))?;
    check_group(config, &config.group(&Properties::new()))?;
    require(!config.log_dirs.is_empty(), || "log.dirs must name a directory".to_owned())?;
    for (index, dir) in config.log_dirs.iter().enumerate() {
        require(!config.log_dirs[..index].contains(dir), || {
            format!("log.dirs lists {dir:?} twice")
        })?;
    }
    require(!config.group_consumer_assignors.is_empty(), || {
        "group.consumer.assignors must name an assignor".to_owned()
    })?;
    let (heartbeat, session) =
        (config.broker_heartbeat_interval_ms, config.broker_session_timeout_ms);
    require(heartbeat < session, || {
        format!(
            "broker.heartbeat.interval.ms ({heartbeat}) must be less than \
             broker.session.timeout.ms ({session})"
        )
    })
}

fn check_roles(config: &Config) -> Result<(), ConfigError> {
    let id = config.node_id;
    require(config.is_broker() || config.is_controller(), || {
        "process.roles must be broker, controller or both".to_owned()
    })?;
    if config.is_controller() {
        return Ok(());
    }
    require(!config.voters.is_empty(), || {
        "A node with process.roles=broker needs controllers. Set controller.quorum.voters or \
         controller.quorum.bootstrap.servers, or add the controller role"
            .to_owned()
    })?;
    require(config.voters.iter().all(|voter| voter.id != Some(id)), || {
        format!(
            "controller.quorum.voters lists node.id {id}, which has no controller role. \
             Add the role to process.roles, or give this node another id"
        )
    })
}

fn check_listeners(config: &Config) -> Result<(), ConfigError> {
    let has = |controller| config.listeners.iter().any(|l| l.controller == controller);
    require(has(false) == config.is_broker(), || {
        "A node has a listener for clients if, and only if, it has the broker role. \
         Correct listeners, controller.listener.names or process.roles"
            .to_owned()
    })?;
    require(config.is_controller() || !has(true), || {
        "listeners has a controller listener, but process.roles has no controller. \
         Remove the listener or add the role"
            .to_owned()
    })?;
    let lone = config.voters.is_empty() && config.is_broker();
    require(!config.is_controller() || lone || has(true), || {
        "A controller needs a listener named in controller.listener.names. \
         Add one to listeners, as in CONTROLLER://:9093"
            .to_owned()
    })?;
    if !lone {
        config.protocol_of(&config.controller_listener_name())?;
    }
    let named = [&config.inter_broker_listener_name, &config.security_inter_broker_protocol];
    require(named.contains(&&None), || {
        "Set only one of inter.broker.listener.name and security.inter.broker.protocol".to_owned()
    })?;
    require(!config.is_broker() || config.inter_broker_listener().is_some(), || {
        let name = named.into_iter().flatten().next().cloned().unwrap_or_default();
        format!("The inter-broker listener {name:?} is not among the client listeners in listeners")
    })
}

/// Peers on other machines cannot call back a node that gives them a loopback address.
fn check_reachable(config: &Config) -> Result<(), ConfigError> {
    let only_itself = config.is_controller() && config.voters.len() == 1;
    let remote = config.voters.iter().find(|voter| {
        let is_peer = voter.id.map_or(!only_itself, |id| id != config.node_id);
        is_peer && split_address(&voter.address).is_some_and(|(host, _)| !is_loopback(host))
    });
    let Some(peer) = remote else { return Ok(()) };
    let replication = config
        .inter_broker_listener()
        .filter(|listener| listener.advertised.as_ref().is_some_and(|(host, _)| is_loopback(host)));
    let quorum = config.listeners.iter().find(|l| l.controller && is_loopback(&l.host));
    replication.or(quorum).map_or(Ok(()), |listener| {
        Err(ConfigError::new(format!(
            "The listener {} has a loopback address, which the peer at {} cannot reach. \
             Give it this machine's address in listeners and advertised.listeners",
            listener.name, peer.address
        )))
    })
}
