//! The image's entry point, with environments as compose files for Kafka's image give them.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::support::program::{Running, command_of, run};
use crate::support::{Client, wait_for};

const ENTRY_POINT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/deploy/container.sh");

struct Container {
    data: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Container {
    fn new(variables: &[(&'static str, &str)]) -> Self {
        let variables = variables.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        Self { data: tempdir().unwrap(), variables }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_klamm")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let mut command = command_of("sh", &[&[ENTRY_POINT], arguments].concat());
        command.env("PATH", path).env("KAFKA_LOG_DIRS", self.data.path());
        command.envs(self.variables.clone());
        command
    }

    fn health(&self) -> Option<String> {
        run(&mut self.command(&["check-health"]), b"").ok()
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn listeners_follow_from_the_advertised_ones() {
    let port = free_port();
    let advertised = format!("PLAINTEXT://broker.invalid:{port}");
    let container = Container::new(&[("KAFKA_ADVERTISED_LISTENERS", &advertised)]);
    assert_eq!(container.health(), None);
    let mut node = Running::start(&mut container.command(&["--log-format", "json"]));
    node.after("\"message\":\"Ready in");
    let brokers = Client::connect(format!("127.0.0.1:{port}")).metadata(&[]).brokers;
    assert_eq!(&*brokers[0].host, "broker.invalid");
    assert_eq!(wait_for("health", || container.health()), "Healthy: 1 live broker\n");
}

#[test]
fn a_controller_starts_and_is_healthy() {
    let address = format!("127.0.0.1:{}", free_port());
    let container = Container::new(&[
        ("KAFKA_PROCESS_ROLES", "controller"),
        ("KAFKA_LISTENERS", &format!("CONTROLLER://{address}")),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", &format!("1@{address}")),
    ]);
    let mut node = Running::start(&mut container.command(&[]));
    node.after("Ready in");
    assert!(wait_for("health", || container.health()).contains("controller"));
}

#[test]
fn the_health_check_logs_in_as_the_node() {
    let login = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
        username="node" password="secret" user_node="secret";"#;
    let container = Container::new(&[
        ("KAFKA_LISTENERS", &format!("INNER://127.0.0.1:{}", free_port())),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "INNER:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"),
        ("KAFKA_SASL_ENABLED_MECHANISMS", "PLAIN"),
        ("KAFKA_LISTENER_NAME_INNER_PLAIN_SASL_JAAS_CONFIG", login),
    ]);
    let mut node = Running::start(&mut container.command(&[]));
    node.after("Ready in");
    assert_eq!(wait_for("health", || container.health()), "Healthy: 1 live broker\n");
    assert!(run(&mut container.command(&["completions", "bash"]), b"").is_ok());
}
