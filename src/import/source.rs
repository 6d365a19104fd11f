//! Kafka's log directories: whose they are, and their checkpoint files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::host::lock_against_java;

/// Directories of one cluster. Kafka cannot start on a locked one while this lives.
pub struct Source {
    pub cluster_id: String,
    pub dirs: Vec<LogDir>,
}

pub struct LogDir {
    pub path: PathBuf,
    pub node_id: i32,
    /// Where DeleteRecords has moved each log's start, by directory name.
    pub start_offsets: BTreeMap<String, i64>,
    /// How far Kafka had synced each log, by directory name.
    pub recovery_points: BTreeMap<String, i64>,
    _lock: Option<fs::File>,
}

impl Source {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut source = Self { cluster_id: String::new(), dirs: Vec::new() };
        for path in paths {
            let (cluster_id, dir) = LogDir::open(path)?;
            if let Some(first) = source.dirs.first() {
                ensure!(
                    cluster_id == source.cluster_id,
                    "{:?} and {path:?} belong to different Kafka clusters; import one at a time",
                    first.path
                );
            }
            source.cluster_id = cluster_id;
            source.dirs.push(dir);
        }
        Ok(source)
    }
}

impl LogDir {
    fn open(path: &Path) -> Result<(String, Self)> {
        let meta = fs::File::open(path.join("meta.properties")).with_context(|| {
            format!(
                "cannot read meta.properties in {path:?}; name the directories in Kafka's log.dirs"
            )
        })?;
        let meta = java_properties::read(meta)
            .with_context(|| format!("cannot parse meta.properties in {path:?}"))?;
        let node_id = meta.get("node.id").and_then(|id| id.trim().parse().ok());
        let (Some(node_id), Some(cluster_id)) = (node_id, meta.get("cluster.id")) else {
            bail!("{path:?} is not from a KRaft cluster; migrate Kafka from ZooKeeper first");
        };
        let _lock = match lock_against_java(&path.join(".lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("Kafka is running on {path:?}; stop it first")
            }
            lock => {
                Some(lock.with_context(|| format!("cannot check whether Kafka runs on {path:?}"))?)
            }
        };
        let dir = Self {
            path: path.to_owned(),
            node_id,
            start_offsets: read_checkpoint(&path.join("log-start-offset-checkpoint"))?,
            recovery_points: read_checkpoint(&path.join("recovery-point-offset-checkpoint"))?,
            _lock,
        };
        Ok((cluster_id.clone(), dir))
    }
}

/// A version, a count, then lines of topic, partition and offset.
fn read_checkpoint(path: &Path) -> Result<BTreeMap<String, i64>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
        text => text.with_context(|| format!("cannot read {path:?}"))?,
    };
    let entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [topic, partition, offset] => Some((format!("{topic}-{partition}"), offset.parse().ok()?)),
        _ => None,
    };
    text.lines()
        .skip(2)
        .map(entry)
        .collect::<Option<_>>()
        .with_context(|| format!("{path:?} is damaged"))
}

/// The names of what `dir` holds, sorted.
pub fn list(dir: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(dir).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    let mut names: Vec<String> = names.with_context(|| format!("cannot list {dir:?}"))?;
    names.sort();
    Ok(names)
}
