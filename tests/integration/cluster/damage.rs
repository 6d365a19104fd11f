//! `klamm check` as the real program, on the directories of real nodes.

use std::path::Path;

use super::*;
use crate::support::program::{command, run};
use crate::support::{Batch, wait_for};

const SEGMENT: &str = "t-0/00000000000000000000.log";

fn check(dir: &Path, options: &[&str]) -> Result<String, (i32, String)> {
    run(command(&["check"]).arg(dir).args(options), b"")
}

/// Three records on each node, and the last node stopped with the middle one rotten.
fn with_rot(nodes: usize) -> Cluster {
    let (mut cluster, last) = (Cluster::start(nodes).unwrap(), nodes as i32);
    create_on(&mut client(&cluster, 1), "t", &Vec::from_iter(cluster.ids().rev()));
    for value in ["first", "second", "third"] {
        client(&cluster, 1).leader("t", 0).produce("t", 0, Batch::of(&[value]));
    }
    let dir = cluster.data_dir(last);
    assert!(check(&dir, &[]).unwrap_err().1.contains("locked by another process"));
    cluster.stop(last).unwrap();
    assert_eq!(check(&dir, &[]).unwrap().trim(), "Checked 1 partition; sound batches: 3");
    let mut bytes = fs::read(dir.join(SEGMENT)).unwrap();
    let at = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[at] ^= 1;
    fs::write(dir.join(SEGMENT), bytes).unwrap();
    assert_eq!(check(&dir, &[]).unwrap_err().0, 1);
    cluster
}

#[test]
fn repair_removes_a_rotten_batch_and_keeps_the_file() {
    let mut cluster = with_rot(1);
    let dir = cluster.data_dir(1);
    let rotten = fs::read(dir.join(SEGMENT)).unwrap();
    let report = check(&dir, &["--repair"]).unwrap();
    assert!(
        report.contains(".log\" is damaged at byte 73") && report.contains("(offset 1)"),
        "{report}"
    );
    assert_eq!(fs::read(dir.join("damaged/1-00000000000000000000.log")).unwrap(), rotten);
    check(&dir, &[]).unwrap();
    cluster.restart(1).unwrap();
    assert_eq!(records(&mut client(&cluster, 1), "t"), 2);
}

#[test]
fn a_rotten_replica_is_refilled_from_its_leader() {
    let mut cluster = with_rot(3);
    check(&cluster.data_dir(3), &["--refill"]).unwrap();
    cluster.restart(3).unwrap();
    await_isr(&mut client(&cluster, 1), "t", &[1, 2, 3]);
    let segment = |id| fs::read(cluster.data_dir(id).join(SEGMENT)).ok();
    let sound = wait_for("the segment", || segment(1).filter(|bytes| bytes.ends_with(b"third\0")));
    wait_until("the copy", || segment(3).as_ref() == Some(&sound));
}

#[test]
fn rot_in_the_last_change_to_the_metadata_is_named_and_costs_no_topic() {
    let mut cluster = Cluster::start(1).unwrap();
    let dir = cluster.data_dir(1);
    client(&cluster, 1).create_topic("t", 1);
    client(&cluster, 1).produce("t", 0, Batch::of(&["kept"]));
    cluster.kill(1);
    let sound = fs::read(dir.join(QUORUM_LOG)).unwrap();
    let mut rotten = sound.clone();
    // Just before the seal.
    rotten[sound.iter().rposition(|&byte| byte != 0).unwrap() - 14] ^= 1;
    fs::write(dir.join(QUORUM_LOG), rotten).unwrap();
    assert!(format!("{:#}", cluster.restart(1).unwrap_err()).contains("damaged at byte"));
    assert!(check(&dir, &["--repair"]).unwrap_err().1.contains("metadata log"));
    fs::remove_file(dir.join(QUORUM_LOG)).unwrap();
    assert_eq!(check(&dir, &[]).unwrap_err().0, 1);
    fs::write(dir.join(QUORUM_LOG), sound).unwrap();
    cluster.kill(1);
    cluster.restart(1).unwrap();
    assert_eq!(records(&mut client(&cluster, 1), "t"), 1);
}
