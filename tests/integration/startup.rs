//! The program's start and stop, and the mistakes that people make on the way.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use crate::support::program::{Running, command};
use crate::support::{Batch, Client};

/// A node on a free port, whose working directory is `dir`.
fn serve(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = command(&["serve", "--listen", "127.0.0.1:0"]);
    command.args(arguments).current_dir(dir);
    command
}

#[track_caller]
fn assert_refuses(command: &mut Command, causes: &[&str]) {
    let mut node = Running::start(command);
    let error = node.after("error: ");
    assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
    assert_eq!(node.exit_status().code(), Some(1));
}

#[test]
fn with_no_command_it_serves_and_says_where() {
    let dir = tempdir().unwrap();
    let mut node = Running::start(command(&["--listen", "0"]).current_dir(&dir));
    assert_eq!(node.after("Console at "), format!("http://{}/", node.address()));
    assert_eq!(Client::connect(node.address()).metadata(&[]).brokers.len(), 1);
    let stored = node.after("Storing in ");
    assert!(Path::new(&stored).is_dir() && stored.ends_with("klamm-data"), "{stored}");
}

#[cfg(unix)]
#[test]
fn acknowledged_records_survive_each_way_of_stopping() {
    use rustix::process::Signal;

    let dir = tempdir().unwrap();
    for (written, signal) in
        [Signal::TERM, Signal::INT, Signal::KILL, Signal::TERM].into_iter().enumerate()
    {
        let mut node = Running::start(&mut serve(dir.path(), &["--override", "create.topics=t"]));
        let mut client = Client::connect(node.address()).leader("t", 0);
        assert_eq!(client.read_all("t", 0).len(), written);
        client.produce("t", 0, Batch::of(&["record"]));
        node.signal(signal);
        assert_eq!(node.exit_status().success(), signal != Signal::KILL);
    }
}

#[cfg(unix)]
#[test]
fn a_node_that_waits_for_its_quorum_can_be_stopped() {
    let dir = tempdir().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let voters = format!("controller.quorum.voters=2@{}", silent.local_addr().unwrap());
    let settings = ["--override", "process.roles=broker", "--override", &voters];
    let mut node = Running::start(&mut serve(dir.path(), &settings));
    node.after("Listening on");
    node.signal(rustix::process::Signal::TERM);
    assert!(node.exit_status().success());
}

#[test]
fn a_kafka_file_saved_on_windows_starts_and_its_idle_keys_are_named() {
    let dir = tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let file = format!(
        "\u{feff}process.roles=broker,controller
        node.id=7 
        controller.quorum.bootstrap.servers=localhost:{port}
        listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:{port}
        advertised.listeners=PLAINTEXT://localhost:0,CONTROLLER://localhost:{port}
        inter.broker.listener.name=PLAINTEXT
        controller.listener.names=CONTROLLER
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
        num.io.threads=8
        log.dirs=données
        log.retention.hours=168
        log.retension.bytes=1"
    );
    std::fs::write(dir.path().join("server.properties"), file.replace('\n', "\r\n")).unwrap();
    let mut node = Running::start(command(&["serve", "server.properties"]).current_dir(&dir));
    let broker = Client::connect(node.address()).metadata(&[]).brokers.remove(0);
    assert_eq!((broker.node_id.0, broker.host.as_str()), (7, "localhost"));
    assert!(dir.path().join("données").is_dir());
    assert!(node.after("num.io.threads").contains("threads"));
    assert!(node.after("log.retension.bytes").contains("no such setting"));
}

#[test]
fn options_override_the_environment_which_overrides_the_file() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("file"), "node.id=2\nnum.partitions=2\nbroker.rack=file")
        .unwrap();
    let mut command = serve(dir.path(), &["file", "--override", "node.id=4"]);
    command.envs([
        ("KAFKA_NODE_ID", "3"),
        ("KAFKA_NUM_PARTITIONS", "3"),
        ("KAFKA_CREATE_TOPICS", "t"),
    ]);
    let mut node = Running::start(&mut command);
    let metadata = Client::connect(node.address()).metadata(&["t"]);
    assert_eq!(metadata.brokers[0].node_id.0, 4);
    assert_eq!(metadata.topics[0].partitions.len(), 3);
    assert_eq!(metadata.brokers[0].rack.as_deref(), Some("file"));
}

#[test]
fn declared_topics_exist_once_a_cluster_is_ready() {
    let declared = "orders:4:3,state:1::compact:retention.ms=5";
    let cluster =
        klamm::Cluster::builder().nodes(3).set("create.topics", declared).start().unwrap();
    for id in cluster.ids() {
        let mut client = Client::connect(cluster.address(id));
        let orders = client.topic("orders").partitions;
        assert_eq!((orders.len(), orders[0].replica_nodes.len()), (4, 3));
        let keyless = client.leader("state", 0).try_produce("state", 0, Batch::of(&["x"]));
        assert_eq!(keyless.error_code, kafka_protocol::ResponseError::InvalidRecord.code());
    }
}

#[test]
fn a_declared_topic_that_needs_more_nodes_fails_an_embedded_start() {
    let refusal = klamm::Cluster::builder().nodes(2).set("create.topics", "t:1:3").start().err();
    assert_eq!(refusal.unwrap().to_string(), "\"t\" of create.topics needs 3 nodes");
}

#[test]
fn json_logs_have_nothing_else_in_them() {
    let dir = tempdir().unwrap();
    let mut first =
        Running::start(&mut serve(dir.path(), &["--log-format", "json", "--override", "a=b"]));
    first.after("Ready in");
    let mut second = Running::start(&mut serve(dir.path(), &["--log-format", "json"]));
    second.after("ERROR");
    assert_eq!(second.exit_status().code(), Some(1));
    for line in first.printed.iter().chain(&second.printed) {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(event["message"].is_string() && event["level"].is_string(), "{line}");
    }
}

#[test]
fn a_taken_port_is_named_with_the_remedy() {
    let dir = tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_refuses(command(&["--listen", &address]).current_dir(&dir), &[&address, "--listen"]);
    assert!(!dir.path().join("klamm-data").exists());
}

#[test]
fn a_directory_in_use_is_refused_and_its_node_goes_on() {
    let dir = tempdir().unwrap();
    let mut first = Running::start(&mut serve(dir.path(), &["--data-dir", "shared"]));
    let mut client = Client::connect(first.address());
    assert_refuses(&mut serve(dir.path(), &["--data-dir", "shared"]), &["shared"]);
    client.create_topic("t", 1);
}

#[test]
fn a_directory_with_other_files_is_left_alone() {
    let dir = tempdir().unwrap();
    std::fs::create_dir(dir.path().join("papers")).unwrap();
    std::fs::write(dir.path().join("papers/thesis.txt"), "draft").unwrap();
    assert_refuses(&mut serve(dir.path(), &["--data-dir", "papers"]), &["papers"]);
    assert_eq!(std::fs::read_dir(dir.path().join("papers")).unwrap().count(), 1);
}

#[test]
fn bad_settings_stop_the_start() {
    let dir = tempdir().unwrap();
    let refuses =
        |setting, causes| assert_refuses(&mut serve(dir.path(), &["--override", setting]), causes);
    refuses("num.partitions=0", &["num.partitions", "at least 1"][..]);
    refuses("authorizer.class.name=com.example.Ranger", &["authorizer.class.name"]);
    refuses("create.topics=t:many", &["create.topics", "NAME:PARTITIONS"]);
    assert_refuses(&mut serve(dir.path(), &["missing.properties"]), &["missing.properties"]);
    assert!(!dir.path().join("klamm-data").exists());
    refuses("create.topics=t:1:3", &["\"t\" of create.topics"]);
}

/// The first of `count` free ports in a row, below the range that the system hands out.
#[cfg(unix)]
fn free_ports(count: u16) -> u16 {
    let start = 20_000 + (std::process::id() % 1000) as u16 * 10;
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    (start..32_000).find(|&first| (first..first + count).all(is_free)).unwrap()
}

#[cfg(unix)]
#[test]
fn a_local_cluster_outlives_a_node_and_keeps_its_data() {
    use rustix::process::{Pid, Signal, kill_process};

    let dir = tempdir().unwrap();
    let port = free_ports(6);
    let (clients, quorum) = (port.to_string(), (port + 3).to_string());
    let start = || {
        let arguments =
            ["cluster", "--nodes", "3", "--port", &clients, "--controller-port", &quorum];
        let mut cluster = Running::start(command(&arguments).current_dir(&dir));
        cluster.after("Ready at");
        (cluster, Client::connect(format!("127.0.0.1:{port}")))
    };

    let (mut cluster, mut client) = start();
    let settings = std::fs::metadata(dir.path().join("klamm-cluster/node-1.properties")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&settings) & 0o077, 0, "it may hold passwords");
    client.create_topic("t", 1);
    client.leader("t", 0).produce("t", 0, Batch::of(&["kept"]));
    let pid = cluster.after("Node 3: pid ").split(',').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    assert!(cluster.after("Node 3 ended").contains("node-3.properties"));
    assert_eq!(client.leader("t", 0).read_all("t", 0).len(), 1);
    cluster.signal(Signal::TERM);
    assert!(cluster.exit_status().success());
    assert!(client.is_closed());

    let (mut cluster, mut client) = start();
    assert_eq!(client.topic("t").partitions[0].replica_nodes.len(), 3);
    assert_eq!(client.leader("t", 0).read_all("t", 0).len(), 1);
    cluster.signal(Signal::INT);
    assert!(cluster.exit_status().success());
}
