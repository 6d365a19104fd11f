//! What clients can leave in the real program's log and directories.

use std::path::Path;

use kafka_protocol::messages::*;

use super::*;
use crate::support::program::{Running, command};
use crate::support::{Batch, group_id, topic_name, wait_until};

fn serve(dir: &Path) -> Running {
    let mut serve = command(&["serve", "--data-dir", "data"]);
    for (key, value) in [
        ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.jaas.config", PLAIN_USERS),
        ("authorizer.class.name", AUTHORIZER),
        ("super.users", "User:admin"),
    ] {
        serve.args(["--override", &format!("{key}={value}")]);
    }
    Running::start(serve.current_dir(dir))
}

#[test]
fn names_can_neither_forge_a_log_line_nor_flood_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let mut node = serve(dir.path());
    let name = format!("a\nforged{}", "x".repeat(10_000));
    assert_eq!(Client::connect(node.address()).log_in(&name, &name).error_code, 58);
    let mut ann = Client::logged_in(node.address(), "ann");
    ann.call(&Client::produce_request(&name, 0, Batch::of(&["a"])), 9);
    let groups = (0..5000).map(|number| group_id(&format!("a\nforged{number}")));
    ann.call(&DeleteGroupsRequest::default().with_groups_names(groups.collect()), 2);
    ann.send_bytes(&[0xff; 4]);

    node.after("Closing the connection");
    assert!(node.printed.iter().any(|line| line.contains(r#"Topic("a\nforged"#)));
    assert!(!node.printed.iter().any(|line| line.starts_with("forged") || line.len() > 1000));
    assert!(node.printed.len() < 2500, "{} lines", node.printed.len());
}

#[cfg(unix)]
#[test]
fn files_are_private_and_stay_in_the_data_directory() {
    use std::os::unix::fs::PermissionsExt;

    fn count_private(path: &Path) -> usize {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        let children = path.read_dir().into_iter().flatten();
        1 + children.map(|child| count_private(&child.unwrap().path())).sum::<usize>()
    }

    let dir = tempfile::tempdir().unwrap();
    let mut node = serve(dir.path());
    let mut admin = Client::logged_in(node.address(), "admin");
    let mut create = CreateTopicsRequest::default();
    for name in ["../up", "..", "/root", r"..\up"] {
        let topic = add(&mut create.topics);
        (topic.name, topic.num_partitions, topic.replication_factor) = (topic_name(name), 1, 1);
    }
    assert!(admin.call(&create, 7).topics.iter().all(|topic| topic.error_code == 17));
    admin.create_topic("t", 1);
    admin.produce("t", 0, Batch::of(&["a"]));
    let mut commit = OffsetCommitRequest::default().with_group_id(group_id("../../up"));
    let topic = add(&mut commit.topics);
    topic.name = topic_name("t");
    add(&mut topic.partitions);
    admin.call(&FindCoordinatorRequest::default().with_key(text("g")), 3);
    wait_until("the commit", || admin.call(&commit, 8).topics[0].partitions[0].error_code == 0);
    node.signal(rustix::process::Signal::TERM);
    assert!(node.exit_status().success());

    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    assert!(count_private(&dir.path().join("data")) > 15);
}
