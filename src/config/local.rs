//! Settings that the command line and embedded clusters write on their user's behalf.

use std::path::Path;

use super::value::items;
use super::{Config, ConfigError, Properties};

/// The two loopback ports of a local node.
#[derive(Clone, Copy, Debug)]
pub struct LocalPorts {
    pub client: u16,
    pub controller: u16,
}

/// The settings of each node. Ids count from 1, and node N stores in `root/node-N`.
pub fn local_cluster(ports: &[LocalPorts], root: &Path) -> Vec<Properties> {
    let voter = |(id, ports): (i32, &LocalPorts)| format!("{id}@127.0.0.1:{}", ports.controller);
    let voters = (1..).zip(ports).map(voter).collect::<Vec<_>>().join(",");
    let node = |(id, LocalPorts { client, controller }): (i32, &LocalPorts)| {
        let listeners =
            format!("PLAINTEXT://127.0.0.1:{client},CONTROLLER://127.0.0.1:{controller}");
        Properties::from([
            ("node.id".into(), id.to_string()),
            ("listeners".into(), listeners),
            ("controller.quorum.voters".into(), voters.clone()),
            ("log.dirs".into(), root.join(format!("node-{id}")).display().to_string()),
        ])
    };
    (1..).zip(ports).map(node).collect()
}

/// Moves the first client listener to `address`: `HOST:PORT`, or a port on loopback.
pub fn move_client_listener(settings: &mut Properties, address: &str) -> Result<(), ConfigError> {
    let config = Config::new(settings.clone())?;
    let Some(moved) = config.listeners.iter().find(|listener| !listener.controller) else {
        return Err(ConfigError::new(
            "A node with only the controller role has no client listener",
        ));
    };
    let prefix = format!("{}://", moved.name);
    let is_moved = |entry: &&str| entry.to_uppercase().starts_with(&prefix);
    let host = if address.contains(':') { "" } else { "127.0.0.1:" };
    let entry = format!("{prefix}{host}{address}");

    let given = settings.get("listeners").into_iter().flat_map(|list| items(list));
    let listeners: Vec<_> = [&*entry].into_iter().chain(given.filter(|e| !is_moved(e))).collect();
    settings.insert("listeners".to_owned(), listeners.join(","));
    // An advertised port that was the listener's own would now lead nowhere. Another is a mapping.
    let stale = format!(":{}", moved.port);
    if let Some(list) = settings.get_mut("advertised.listeners") {
        let port = address.rsplit(':').next().unwrap_or(address);
        let follow = |entry| match str::strip_suffix(entry, &stale) {
            Some(start) if is_moved(&entry) => format!("{start}:{port}"),
            _ => entry.to_owned(),
        };
        *list = items(list).map(follow).collect::<Vec<_>>().join(",");
    }
    Ok(())
}
