//! The image's entry point, with environments as compose files for Kafka's image give them.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::support::program::{Running, command, command_of, run};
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
fn with_a_quorum_the_listeners_follow_from_the_advertised_ones() {
    let (port, controller) = (free_port(), format!("127.0.0.1:{}", free_port()));
    let advertised = format!("PLAINTEXT://broker.invalid:{port},CONTROLLER://{controller}");
    let container = Container::new(&[
        ("KAFKA_ADVERTISED_LISTENERS", &advertised),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", &format!("1@{controller}")),
    ]);
    assert_eq!(container.health(), None);
    let mut node = Running::start(&mut container.command(&["--log-format", "json"]));
    node.after("\"message\":\"Ready in");
    let brokers = Client::connect(format!("127.0.0.1:{port}")).metadata(&[]).brokers;
    assert_eq!(&*brokers[0].host, "broker.invalid");
    assert_eq!(wait_for("health", || container.health()), "Healthy: 1 live broker\n");
}

#[test]
fn a_lone_node_advertises_the_mapped_port() {
    let address = format!("127.0.0.1:{}", free_port());
    let container = Container::new(&[("KAFKA_LISTENERS", &format!("PLAINTEXT://{address}"))]);
    let mut node = Running::start(&mut container.command(&["serve", "--log-format", "json"]));
    node.after("Ready in");
    let brokers = Client::connect(address).metadata(&[]).brokers;
    assert_eq!((&*brokers[0].host, brokers[0].port), ("localhost", 9092));
}

/// The defaults take port 9092, so an alias prints the command in place of running it.
#[test]
fn each_form_of_the_command_gets_its_file() {
    let container =
        Container::new(&[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://localhost:19092")]);
    let defaults = ENTRY_POINT.replace("container.sh", "container.properties");
    let dir = container.data.path();
    fs::copy(&defaults, dir.join("copy")).unwrap();
    fs::write(dir.join("own"), "node.id=2").unwrap();
    let script = "alias exec='echo ${KAFKA_LISTENERS-}'\n. \"$0\"";
    for (words, expected) in [
        ("", "klamm serve DEFAULTS"),
        ("--log-format json", "klamm serve DEFAULTS --log-format json"),
        ("serve --log-format json", "klamm serve DEFAULTS --log-format json"),
        ("serve copy --log-format json", "klamm serve copy --log-format json"),
        ("serve --log-level=warn copy", "klamm serve --log-level=warn copy"),
        ("serve --override a=b own", "PLAINTEXT://:19092 klamm serve --override a=b own"),
    ] {
        let mut command = command_of("sh", &["-c", script, ENTRY_POINT]);
        command.args(words.split_whitespace()).current_dir(dir).envs(container.variables.clone());
        assert_eq!(run(&mut command, b"").unwrap().replace(&defaults, "DEFAULTS").trim(), expected);
    }
}

#[test]
fn help_and_version_are_the_programs_own() {
    for option in ["-h", "--help", "-V", "--version"] {
        let own = run(&mut command(&[option]), b"").unwrap();
        assert_eq!(run(&mut Container::new(&[]).command(&[option]), b""), Ok(own));
    }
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
