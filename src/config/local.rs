//! The settings of a cluster whose nodes all run on this machine.

use std::path::Path;

use super::Properties;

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
        let listeners = format!("PLAINTEXT://127.0.0.1:{client},CONTROLLER://127.0.0.1:{controller}");
        Properties::from([
            ("node.id".into(), id.to_string()),
            ("listeners".into(), listeners),
            ("controller.quorum.voters".into(), voters.clone()),
            ("log.dirs".into(), root.join(format!("node-{id}")).display().to_string()),
        ])
    };
    (1..).zip(ports).map(node).collect()
}
