//! `klamm import`: which replica it takes, what it refuses, and that it can be run again.

mod kafka;

use std::fs;
use std::path::{Path, PathBuf};

use self::kafka::{CLUSTER_ID, Kafka, TOPIC_ID};
use crate::support::Client;
use crate::support::program::{Running, command, run};

const ALL: [i32; 3] = [1, 2, 3];

impl Kafka {
    fn in_sync() -> Self {
        Self::new([&["a", "b"]; 3], &ALL)
    }

    fn target(&self) -> PathBuf {
        self.root.path().join("klamm")
    }

    fn import(&self, nodes: &[i32], options: &[&str]) -> Result<String, (i32, String)> {
        self.import_into(&self.target(), nodes, options)
    }

    fn import_into(
        &self,
        target: &Path,
        nodes: &[i32],
        options: &[&str],
    ) -> Result<String, (i32, String)> {
        let mut import = command(&["import", "--data-dir"]);
        run(import.arg(target).args(nodes.iter().map(|&node| self.dir(node))).args(options), b"")
    }

    fn serve(&self) -> Running {
        Running::start(command(&["serve", "--listen", "0", "--data-dir"]).arg(self.target()))
    }

    /// The values that Klamm serves from the imported directory.
    fn served(&self) -> String {
        let mut node = self.serve();
        run(&mut command(&["consume", "t", "-b", &node.address()]), b"").unwrap()
    }

    fn spoil_last_batch(&self, node: i32) {
        let mut bytes = fs::read(self.segment(node, "t-0")).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(self.segment(node, "t-0"), bytes).unwrap();
    }
}

#[track_caller]
fn assert_refused(outcome: Result<String, (i32, String)>, cause: &str) {
    let (code, error) = outcome.unwrap_err();
    assert!(code == 1 && error.contains(cause), "{code}: {error}");
}

#[test]
fn the_furthest_replica_in_sync_is_served_under_kafkas_ids() {
    let kafka = Kafka::new([&["a"], &["a", "b"], &["a", "never", "committed"]], &[1, 2]);
    let report = kafka.import(&ALL, &[]).unwrap();
    assert!(report.contains("\n  klamm topic alter -r 3 -- t\n"), "{report}");
    assert_eq!(kafka.served(), "a\nb\n");

    let mut node = kafka.serve();
    let metadata = Client::connect(node.address()).metadata(&["t"]);
    assert_eq!(metadata.cluster_id.as_deref(), Some(CLUSTER_ID));
    assert_eq!(metadata.topics[0].topic_id, TOPIC_ID);
    assert!(metadata.topics[0].partitions[0].leader_epoch > 5);
    let described = run(&mut command(&["topic", "describe", "t", "-b", &node.address()]), b"");
    assert!(described.unwrap().ends_with("\nflush.ms=7\n"));
}

#[test]
fn a_damaged_replica_gives_way_to_a_sound_one() {
    let kafka = Kafka::in_sync();
    [1, 3].into_iter().for_each(|node| kafka.spoil_last_batch(node));
    kafka.import(&ALL, &[]).unwrap();
    assert_eq!(kafka.served(), "a\nb\n");
}

#[test]
fn a_loss_needs_consent() {
    let behind = Kafka::new([&["a"], &["a", "b"], &["a", "b"]], &[2, 3]);
    let damaged = Kafka::in_sync();
    damaged.spoil_last_batch(1);
    for (kafka, loss) in [(behind, "from offset 1 on"), (damaged, "unreadable from offset 1")] {
        assert_refused(kafka.import(&[1], &[]), "--accept-losses");
        assert!(!kafka.target().exists());
        let report = kafka.import(&[1], &["--accept-losses"]).unwrap();
        assert!(report.lines().any(|l| l.starts_with("Lost: ") && l.contains(loss)), "{report}");
        assert_eq!(kafka.served(), "a\n");
    }
}

#[test]
fn records_that_only_kafkas_defaults_kept_need_its_file() {
    for (line, in_force) in [
        ("log.retention.hours=-1", "\nretention.ms=-1\n"),
        ("log.cleanup.policy=compact", "\ncleanup.policy=compact\n"),
    ] {
        let kafka = Kafka::new([&["a"]; 3], &ALL);
        kafka.age(1);
        assert_refused(kafka.import(&[1], &[]), "--accept-losses");
        let report = kafka.import(&[1], &["--dry-run", "--accept-losses"]).unwrap();
        assert!(report.contains("Lost: The oldest records of {\"t\"}"), "{report}");

        let file = kafka.settings(&format!("sasl.enabled.mechanisms=GSSAPI\n{line}"));
        let report = kafka.import(&[1], &["--server-properties", &file]).unwrap();
        assert!(!report.contains("oldest records"), "{report}");
        let mut node = kafka.serve();
        let klamm =
            |words: &[&str], address| run(command(words).args(["-b", address]), b"").unwrap();
        let address = node.address();
        assert!(klamm(&["topic", "describe", "t", "--all"], &address).contains(in_force));
        assert_eq!(klamm(&["consume", "t"], &address), "old\n");
    }
}

#[test]
fn only_a_brokers_file_is_taken_and_what_it_expires_is_named() {
    let kafka = Kafka::in_sync();
    let dry_run = |file: &str| kafka.import(&[1], &["--dry-run", "--server-properties", file]);
    let identity = kafka.dir(1).join("meta.properties");
    assert_refused(dry_run(identity.to_str().unwrap()), "no process.roles");
    assert_refused(dry_run(&kafka.settings("process.roles=controller")), "no process.roles");

    let expires = |lines| {
        let report = dry_run(&kafka.settings(lines)).unwrap();
        report.contains("deleted at the first start: the oldest records of {\"t\"}")
    };
    assert!(!expires("") && expires("log.retention.bytes=0"));
    kafka.age(1);
    assert!(expires("") && !expires("log.retention.ms=-1"));
}

#[cfg(unix)]
#[test]
fn the_printed_command_keeps_kafkas_expiries_and_the_rest_is_named() {
    let kafka = Kafka::in_sync();
    let file = kafka.settings(
        "offsets.retention.minutes=525600\ntransactional.id.expiration.ms=2000000000\n\
         producer.id.expiration.ms=99999999\nmessage.max.bytes=9\nssl.key.password=hush",
    );
    let target = kafka.root.path().join("ann's $data 1");
    let report = kafka.import_into(&target, &ALL, &["--server-properties", &file]).unwrap();
    let left = r#"The settings ["message.max.bytes", "process.roles", "ssl.key.password"] of"#;
    assert!(report.contains(left) && !report.contains("hush"), "{report}");
    assert!(report.contains("dynamic default: producer.id.expiration.ms=99999999"), "{report}");

    let (_, start) = report.lines().find_map(|line| line.split_once("with: klamm ")).unwrap();
    assert!(start.ends_with(
        " --override offsets.retention.minutes=525600 \
         --override transactional.id.expiration.ms=2000000000"
    ));
    let script = format!("exec \"$0\" {start} --listen 0");
    let mut shell = crate::support::program::command_of("sh", &["-c", &script]);
    let mut node = Running::start(shell.arg(env!("CARGO_BIN_EXE_klamm")));
    assert_eq!(run(&mut command(&["consume", "t", "-b", &node.address()]), b"").unwrap(), "a\nb\n");
}

#[test]
fn a_dry_run_refuses_the_directories_that_an_import_would() {
    let kafka = Kafka::in_sync();
    let path = |name| kafka.root.path().join(name);
    fs::create_dir(path("home")).unwrap();
    fs::write(path("home/notes.txt"), "mine").unwrap();
    Running::start(command(&["serve", "--listen", "0", "--data-dir"]).arg(path("used"))).address();
    for (target, cause) in [
        ("home", "it holds \"notes.txt\""),
        ("home/notes.txt", "is not a directory"),
        ("home/notes.txt/below", "is not a directory"),
        ("used", "holds a Klamm node already"),
        ("kafka-1/inside", "inside Kafka's directory"),
        ("kafka-3", "belongs to Apache Kafka"),
    ] {
        assert_refused(kafka.import_into(&path(target), &[1, 2], &["--dry-run"]), cause);
        assert_refused(kafka.import_into(&path(target), &[1, 2], &[]), cause);
    }
    assert_eq!(fs::read_dir(path("home")).unwrap().count(), 1);
    assert!(kafka.import(&ALL, &["--dry-run"]).unwrap().contains("can go ahead"));
    assert!(!kafka.target().exists());
}

#[test]
fn an_interrupted_import_serves_nothing_until_it_is_finished() {
    let kafka = Kafka::in_sync();
    kafka.import(&ALL, &[]).unwrap();
    // As if it had been killed in the middle of a segment.
    fs::remove_file(kafka.target().join("quorum.log")).unwrap();
    fs::write(kafka.target().join(".importing"), "").unwrap();
    let copy = kafka.target().join("t-0/00000000000000000000.log");
    fs::File::options().write(true).open(copy).unwrap().set_len(30).unwrap();

    kafka.serve().after("run it again");
    assert_refused(kafka.import(&ALL, &["--dry-run", "--node-id", "2"]), "--node-id 1");
    kafka.import(&ALL, &[]).unwrap();
    assert_eq!(kafka.served(), "a\nb\n");
    assert!(kafka.import(&ALL, &[]).unwrap().contains("Nothing was changed"));
}

#[test]
fn directories_of_two_clusters_or_of_none_are_refused() {
    let kafka = Kafka::in_sync();
    let identity = kafka.dir(2).join("meta.properties");
    fs::write(&identity, "version=1\nnode.id=2\ncluster.id=another\n").unwrap();
    assert_refused(kafka.import(&ALL, &[]), "different Kafka clusters");
    fs::write(&identity, "version=0\nbroker.id=2\n").unwrap();
    assert_refused(kafka.import(&[2], &[]), "ZooKeeper");
    assert_refused(kafka.import(&[4], &[]), "log.dirs");
}
