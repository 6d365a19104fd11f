//! The client commands, as the real program against embedded brokers.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use klamm::Cluster;
use rdkafka::Message;
use rdkafka::message::Headers;
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::support::program::{Running, command, run};
use crate::support::{Client, PATIENCE, librdkafka, wait_until};

struct Shell(Cluster);

impl Shell {
    fn new(nodes: usize) -> Self {
        Self(Cluster::start(nodes).unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(&line.split(' ').collect::<Vec<_>>());
        command.args(["--brokers", &self.0.bootstrap_servers(), "--timeout", "1m"]);
        command
    }

    #[track_caller]
    fn pipe(&self, input: &str, line: &str) -> String {
        run(&mut self.command(line), input.as_bytes()).unwrap()
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.pipe("", line)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, cause: &str) {
        let (code, error) = run(&mut self.command(line), b"line\n").unwrap_err();
        assert!(code == 1 && error.contains(cause), "{line}: {code}: {error}");
    }

    /// How many replicas and leaderships each broker has.
    fn loads(&self) -> Vec<(u64, u64)> {
        let load = |broker: &Value| {
            (broker["replicas"].as_u64().unwrap(), broker["leaders"].as_u64().unwrap())
        };
        self.json("cluster status")["brokers"].as_array().unwrap().iter().map(load).collect()
    }
}

#[test]
fn topics_are_created_changed_and_deleted() {
    let shell = Shell::new(1);
    assert_eq!(
        shell.run("topic create t -p 2 -c retention.ms=5000"),
        "Created t: 2 partitions, 1 replica each\n"
    );
    shell.run("topic alter t -p 3 -c flush.ms=7 --unset retention.ms");
    shell.pipe("a\nb\n", "produce t -p 2");
    let described = shell.json("topic describe t");
    assert_eq!(described["configs"], json!({ "flush.ms": "7" }));
    assert_eq!(
        described["partitions"][2],
        json!({ "partition": 2, "leader": 1, "replicas": [1], "in_sync": [1], "start": 0, "end": 2 })
    );
    assert_eq!(
        shell.run("topic list"),
        "TOPIC  PARTITIONS  REPLICATION-FACTOR  UNDER-REPLICATED\nt      3           1                   0\n"
    );
    shell.run("topic delete t");
    assert_eq!(shell.json("topic list"), json!([]));
}

#[test]
fn failures_name_their_cause() {
    let shell = Shell::new(1);
    shell.run("topic create t");
    shell.assert_fails("topic create t", "already exists");
    shell.assert_fails("topic create u -c retension.ms=1", "retension.ms");
    shell.assert_fails("topic alter t -r 2", "1 are live");
    shell.run("topic alter t -p 1");
    shell.assert_fails("topic alter t --unset retension.ms", "retension.ms");
    shell.run("topic create wide -p 2");
    for change in ["-p 1", "-r 2"] {
        shell.assert_fails(&format!("topic alter wide {change} -c retention.ms=5"), "cannot alter");
    }
    assert_eq!(shell.json("topic describe wide")["configs"], json!({}));
    let tls = format!("SSL://{}", shell.0.address(1));
    assert!(run(&mut command(&["topic", "list", "-b", &tls]), b"").unwrap_err().1.contains("TLS"));
    shell.assert_fails("consume missing", "\"missing\" does not exist");
    shell.assert_fails("consume t -p 1", "no partition 1");
    shell.assert_fails("produce t -p 1", "no partition 1");
    shell.assert_fails("produce t --keys", "line 1");
    shell.assert_fails("produce t --json", "line 1");
    shell.assert_fails("group lag nobody", "\"nobody\" does not exist");
    shell.assert_fails("cluster drain 1", "Add a broker");
    assert_eq!(run(&mut shell.command("consume t --from someday"), b"").unwrap_err().0, 2);
}

#[test]
fn producing_to_a_topic_that_will_not_be_created_fails_at_once() {
    let shell =
        Shell(Cluster::builder().set("auto.create.topics.enable", "false").start().unwrap());
    let mut produce = command(&["produce", "t", "-b", &shell.0.address(1), "--timeout", "1h"]);
    let mut producer = Running::start(&mut produce);
    producer.after("\"t\" does not exist");
    assert_eq!(producer.exit_status().code(), Some(1));
}

#[test]
fn health_tells_a_broker_from_a_stopped_or_silent_one() {
    let mut shell = Shell::new(1);
    assert_eq!(shell.run("health"), "Healthy: 1 live broker\n");
    shell.0.kill(1);
    shell.assert_fails("health", &shell.0.address(1));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let (code, error) =
        run(&mut command(&["health", "-b", &address, "--timeout", "50ms"]), b"").unwrap_err();
    assert!(code == 1 && error.contains(&address), "{error}");
}

#[test]
fn health_fails_without_a_quorum() {
    let mut shell = Shell::new(3);
    [2, 3].into_iter().for_each(|id| shell.0.kill(id));
    let health = ["health", "-b", &shell.0.address(1), "--timeout", "200ms"];
    wait_until("the quorum to be missed", || {
        run(&mut command(&health), b"").is_err_and(|(_, error)| error.contains("its quorum"))
    });
}

#[test]
fn batches_keep_to_the_topics_limit() {
    let shell = Shell::new(1);
    shell.run("topic create t -c max.message.bytes=1000");
    shell.pipe(&"line\n".repeat(500), "produce t -H a=b -H c=d");
    assert_eq!(shell.run("consume t").lines().count(), 500);
}

#[test]
fn following_takes_in_added_partitions() {
    let shell = Shell::new(1);
    shell.pipe("first\n", "produce t");
    let follow = |line| Running::start(&mut shell.command(line));
    let mut followers = ["consume t -f --from -1", "consume t -f --from -1 -g g"].map(follow);
    followers.iter_mut().for_each(|follower| _ = follower.after("first"));
    shell.run("topic alter t -p 2");
    shell.pipe("second\nthird\n", "produce t -p 1");
    for follower in &mut followers {
        follower.after("third");
        assert_eq!(follower.printed, ["first", "second", "third"]);
    }
}

#[test]
fn keys_land_where_javas_hash_puts_them() {
    let shell = Shell::new(1);
    shell.run("topic create ours theirs -p 7");
    let keys: Vec<_> = (0..40).map(|n| format!("{}键{n}", "k".repeat(n % 5))).collect();
    let lines: String = keys.iter().map(|key| format!("{key}\tvalue\r\n")).collect();
    shell.pipe(&lines, "produce ours --keys -H origin=cli -z zstd");
    let producer = librdkafka::producer(shell.0.address(1), &[("partitioner", "murmur2")]);
    let records: Vec<_> = keys.iter().map(|key| (key, "value")).collect();
    let placed = librdkafka::send(&producer, "theirs", &records);

    let consumer = librdkafka::consumer(shell.0.address(1), "g", &["ours"], &[]);
    for record in librdkafka::receive(&consumer, keys.len()) {
        let index = keys.iter().position(|key| record.key() == Some(key.as_bytes())).unwrap();
        assert_eq!((record.partition(), record.offset()), placed[index]);
        assert_eq!(record.payload(), Some(&b"value"[..]));
        let header = record.headers().unwrap().get(0);
        assert_eq!((header.key, header.value), ("origin", Some(&b"cli"[..])));
    }
}

#[test]
fn json_carries_a_record_from_one_topic_to_another() {
    let shell = Shell::new(1);
    let mut record = json!({
        "timestamp": 1000,
        "key": { "base64": "/wA=" },
        "value": null,
        "headers": [{ "key": "h", "value": "1" }, { "key": "h", "value": null }],
    });
    shell.pipe(&format!("  \n{record}"), "produce a --json");
    shell.pipe(&shell.run("consume a --json"), "produce b --json");
    (record["topic"], record["partition"], record["offset"]) = (json!("b"), json!(0), json!(0));
    assert_eq!(shell.json("consume b"), record);
}

#[test]
fn consuming_starts_at_an_offset_or_a_time() {
    let shell = Shell::new(1);
    let lines: String = (0..5)
        .map(|n| format!("{}\n", json!({ "timestamp": n * 1000, "value": n.to_string() })))
        .collect();
    shell.pipe(&lines, "produce t --json");
    for (options, expected) in [
        ("--from start", "0\n1\n2\n3\n4\n"),
        ("--from 1 -n 2", "1\n2\n"),
        ("--from -1", "4\n"),
        ("--from 99", ""),
        ("--from 1970-01-01T00:00:02.5Z", "3\n4\n"),
        ("--from 1h", ""),
        ("--from 4 --meta --keys", "t-0\t4\t1970-01-01T00:00:04.000Z\t\t4\n"),
    ] {
        assert_eq!(shell.run(&format!("consume t {options}")), expected, "{options}");
    }
}

#[test]
fn aborted_records_are_printed_only_on_request() {
    let shell = Shell::new(1);
    shell.run("topic create t");
    let producer = librdkafka::producer(shell.0.address(1), &[("transactional.id", "x")]);
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["aborted", "committed"] {
        producer.begin_transaction().unwrap();
        librdkafka::send(&producer, "t", &[("k", value)]);
        match value {
            "aborted" => producer.abort_transaction(PATIENCE).unwrap(),
            _ => producer.commit_transaction(PATIENCE).unwrap(),
        }
    }
    wait_until("the commit marker", || shell.run("consume t") == "committed\n");
    assert_eq!(shell.run("consume t --uncommitted"), "aborted\ncommitted\n");
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    let shell = Shell::new(1);
    shell.pipe(&"a line of text\n".repeat(100_000), "produce t");
    assert_eq!(shell.run("consume t").lines().count(), 100_000);
    let mut child = shell.command("consume t").spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn a_group_resumes_shows_its_lag_and_is_reset() {
    let shell = Shell::new(1);
    shell.pipe("a\nb\nc\n", "produce t");
    assert_eq!(shell.run("consume t -g g -n 2"), "a\nb\n");
    assert_eq!(shell.json("group lag g")["lag"], 1);
    assert_eq!(shell.run("consume t -g g"), "c\n");
    shell.run("group reset g --to start --dry-run");
    assert_eq!(shell.run("consume t -g g"), "");
    assert_eq!(
        shell.json("group reset g --to -2"),
        json!([{ "topic": "t", "partition": 0, "from": 3, "to": 1 }])
    );
    assert_eq!(shell.run("consume t -g g"), "b\nc\n");
    assert_eq!(
        shell.json("group list"),
        json!([{ "group": "g", "protocol": "classic", "state": "Empty" }])
    );
    shell.run("group delete g");
    assert_eq!(shell.json("group list"), json!([]));
}

#[test]
fn a_member_shares_partitions_with_other_clients() {
    let shell = Shell::new(1);
    shell.run("topic create t -p 2");
    let _ours = Running::start(&mut shell.command("consume t -g g --follow"));
    let theirs = librdkafka::consumer(shell.0.address(1), "g", &["t"], &[]);
    let modern =
        librdkafka::consumer(shell.0.address(1), "h", &["t"], &[("group.protocol", "consumer")]);
    let readers = |group| -> Option<BTreeSet<String>> {
        let lag = run(&mut shell.command(&format!("group lag {group} --json")), b"").ok()?;
        let lag: Value = serde_json::from_str(&lag).unwrap();
        lag["partitions"]
            .as_array()?
            .iter()
            .map(|row| Some(row["client"].as_str()?.to_owned()))
            .collect()
    };
    wait_until("each member to have its share", || {
        _ = (theirs.poll(std::time::Duration::ZERO), modern.poll(std::time::Duration::ZERO));
        readers("g") == Some(["klamm".into(), "rdkafka".into()].into())
            && readers("h") == Some(["rdkafka".into()].into())
    });
    shell.assert_fails("group reset g --to end --topic t", "2 members");
}

#[test]
fn a_pipeline_loses_and_repeats_nothing_when_its_leader_dies() {
    let mut shell = Shell::new(3);
    shell.run("topic create t");
    let mut consumer = Running::start(&mut shell.command("consume t --follow"));
    let mut producer = Running::start(&mut shell.command("produce t"));
    let mut input = producer.child.stdin.take().unwrap();
    writeln!(input, "before").unwrap();
    consumer.after("before");
    let leader = Client::connect(shell.0.address(1)).topic("t").partitions[0].leader_id;
    shell.0.kill(leader.0);
    writeln!(input, "after").unwrap();
    drop(input);
    assert!(producer.exit_status().success());
    consumer.after("after");
    assert_eq!(consumer.printed, ["before", "after"]);
}

#[test]
fn replicas_are_drained_balanced_and_multiplied() {
    let shell = Shell::new(3);
    shell.run("topic create t -p 6 -r 1");
    let lines: String = (0..50).map(|n| format!("{n}\t{n}\n")).collect();
    shell.pipe(&lines, "produce t --keys");
    assert_eq!(shell.json("cluster drain 1 --dry-run").as_array().unwrap().len(), 2);
    assert_eq!(shell.loads(), [(2, 2); 3]);
    shell.run("cluster drain 1");
    assert_eq!(shell.loads(), [(0, 0), (3, 3), (3, 3)]);
    shell.run("cluster balance");
    assert_eq!(shell.loads(), [(2, 2); 3]);
    shell.run("topic alter t -r 3");
    assert_eq!(shell.loads(), [(6, 2); 3]);
    assert_eq!(shell.run("consume t").lines().count(), 50);
    assert_eq!(shell.json("cluster status")["quorum"]["voters"], json!([1, 2, 3]));
}

#[test]
fn a_client_properties_file_logs_in() {
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let server = format!(r#"{module} username="ada" password="secret" user_ada="secret";"#);
    let cluster = Cluster::builder()
        .set("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT")
        .set("sasl.enabled.mechanisms", "PLAIN")
        .set("sasl.mechanism.inter.broker.protocol", "PLAIN")
        .set("listener.name.plaintext.plain.sasl.jaas.config", server);
    let shell = Shell(cluster.start().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let list = |password: &str| {
        let login = format!(r#"sasl.jaas.config={module} username="ada" password="{password}";"#);
        std::fs::write(
            &file,
            format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{login}"),
        )
        .unwrap();
        run(shell.command("topic list --json").arg("-F").arg(file.path()), b"")
    };
    assert_eq!(list("secret").unwrap(), "[]\n");
    assert!(list("wrong").unwrap_err().1.to_lowercase().contains("password"));
    shell.assert_fails("topic list", "--client-config");
}

#[test]
fn completions_know_the_commands() {
    assert!(
        run(&mut command(&["completions", "bash"]), b"").unwrap().contains("--replication-factor")
    );
}

#[test]
fn a_misspelt_command_gets_a_suggestion() {
    let (code, error) = run(&mut command(&["topics", "list"]), b"").unwrap_err();
    assert!(code == 2 && error.contains("'topic'"), "{error}");
}
