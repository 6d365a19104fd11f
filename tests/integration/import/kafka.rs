//! Directories laid out as a stopped Kafka leaves them. `compat/run import` uses real ones.

use std::fs;
use std::path::PathBuf;

use bytes::BufMut;
use tempfile::TempDir;
use uuid::Uuid;

use crate::support::Batch;

pub const CLUSTER_ID: &str = "AQIDBAUGBwgJCgsMDQ4PEA";
pub const TOPIC_ID: Uuid = Uuid::from_u128(7);

/// Three nodes, and the topic `t` with one partition that has a replica on each.
pub struct Kafka {
    pub root: TempDir,
}

impl Kafka {
    /// Each node's replica has one batch for each of its values.
    pub fn new(replicas: [&[&str]; 3], isr: &[i32]) -> Self {
        let kafka = Self { root: tempfile::tempdir().unwrap() };
        let metadata = [topic(), partition(isr), topic_config("flush.ms", "7")];
        for (node, values) in (1..).zip(replicas) {
            kafka.write_log(node, "__cluster_metadata-0", &metadata);
            kafka.write_log(node, "t-0", values);
            let identity = format!("version=1\nnode.id={node}\ncluster.id={CLUSTER_ID}\n");
            fs::write(kafka.dir(node).join("meta.properties"), identity).unwrap();
            let synced = format!("0\n1\nt 0 {}\n", values.len());
            fs::write(kafka.dir(node).join("recovery-point-offset-checkpoint"), synced).unwrap();
        }
        kafka
    }

    pub fn dir(&self, node: i32) -> PathBuf {
        self.root.path().join(format!("kafka-{node}"))
    }

    pub fn segment(&self, node: i32, partition: &str) -> PathBuf {
        self.dir(node).join(partition).join("00000000000000000000.log")
    }

    /// Replaces a node's replica with an empty segment, as compaction leaves one, and a record from 1970.
    pub fn age(&self, node: i32) {
        let batch =
            Batch { leader_epoch: 0, ..Batch::new() }.record(1000, Some(b"k"), Some(b"old"));
        let (first, mut batch) = (self.segment(node, "t-0"), batch.encode());
        batch[..8].copy_from_slice(&1_i64.to_be_bytes());
        fs::write(first.with_file_name("00000000000000000001.log"), batch).unwrap();
        fs::write(first, "").unwrap();
    }

    /// The path of a broker's settings with these lines.
    pub fn settings(&self, lines: &str) -> String {
        let file = self.root.path().join("server.properties");
        fs::write(&file, format!("process.roles=broker,controller\n{lines}")).unwrap();
        file.display().to_string()
    }

    fn write_log(&self, node: i32, partition: &str, values: &[impl AsRef<[u8]>]) {
        let batches = (0_i64..).zip(values).flat_map(|(offset, value)| {
            let mut batch = Batch { leader_epoch: 0, ..Batch::of(&[value]) }.encode();
            batch[..8].copy_from_slice(&offset.to_be_bytes());
            batch
        });
        fs::create_dir_all(self.dir(node).join(partition)).unwrap();
        fs::write(self.segment(node, partition), Vec::from_iter(batches)).unwrap();
    }
}

fn topic() -> Vec<u8> {
    record(2, &[&string("t"), TOPIC_ID.as_bytes()])
}

fn partition(isr: &[i32]) -> Vec<u8> {
    let (index, none) = (0_i32.to_be_bytes(), nodes(&[]));
    let leader_and_epochs = [isr[0], 5, 9].map(i32::to_be_bytes).concat();
    let (replicas, isr) = (nodes(&[1, 2, 3]), nodes(isr));
    record(3, &[&index, TOPIC_ID.as_bytes(), &replicas, &isr, &none, &none, &leader_and_epochs])
}

fn topic_config(key: &str, value: &str) -> Vec<u8> {
    record(4, &[&[2], &string("t"), &string(key), &string(value)])
}

/// The frame's version, the record's type and version, its fields, and no tags.
fn record(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[1, kind, 0][..], &fields.concat(), &[0]].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&[text.len() as u8 + 1], text.as_bytes()].concat()
}

fn nodes(ids: &[i32]) -> Vec<u8> {
    let mut bytes = vec![ids.len() as u8 + 1];
    ids.iter().for_each(|id| bytes.put_i32(*id));
    bytes
}
