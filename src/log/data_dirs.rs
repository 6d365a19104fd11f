//! The data directories: their locks, and the identity of the node that owns them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::config::Config;
use crate::host::{Disk, Host, Lock};

const FORMAT_VERSION: &str = "1";
/// Kafka's tools read this file too. Ours differs from Kafka's by [`FORMAT_KEY`].
pub const IDENTITY: &str = "meta.properties";
const FORMAT_KEY: &str = "klamm.format";
const LOCK: &str = ".lock";

pub struct DataDirs {
    host: Host,
    /// The first holds the cluster metadata.
    paths: Vec<PathBuf>,
    identity: Mutex<Identity>,
    clean_shutdown: AtomicBool,
    _locks: Vec<Lock>,
}

#[derive(Debug, Clone, PartialEq)]
struct Identity {
    node_id: i32,
    /// One for all of a node's directories: it stands for all that the node has promised to keep.
    directory_id: Uuid,
    cluster_id: Option<String>,
    /// How many directories the node has, so that a missing one is noticed.
    count: usize,
}

impl DataDirs {
    /// Blocks. Creates what is missing.
    pub fn open(host: Host, config: &Config) -> Result<Self> {
        let mut paths: Vec<PathBuf> = config.metadata_log_dir.iter().map(PathBuf::from).collect();
        paths.extend(
            config
                .log_dirs
                .iter()
                .filter(|dir| {
                    Some(dir.as_path()) != config.metadata_log_dir.as_deref().map(Path::new)
                })
                .cloned(),
        );
        let disk = host.disk();
        let (mut locks, mut found) = (Vec::new(), Vec::new());
        for path in &paths {
            disk.create_dir(path).with_context(|| {
                format!("cannot create the data directory {path:?}; choose another with --data-dir or log.dirs")
            })?;
            refuse_foreign(disk, path)?;
            locks.push(lock(disk, path)?);
            found.push(Identity::read(disk, path)?);
        }
        let identity = agree(&host, config.node_id, &paths, &found)?;
        // Each file counts the directories up to its own, so a crash here leaves none missing.
        let new = paths.iter().zip(&found).filter(|(_, found)| found.is_none());
        for (count, (path, _)) in (found.iter().flatten().count() + 1..).zip(new) {
            Identity { count, ..identity.clone() }.write(disk, path, true)?;
        }
        for path in &paths {
            if Identity::read(disk, path)?.as_ref() != Some(&identity) {
                identity.write(disk, path, false)?;
            }
        }
        let (identity, clean_shutdown) = (Mutex::new(identity), AtomicBool::new(false));
        Ok(Self { host, paths, identity, clean_shutdown, _locks: locks })
    }

    pub fn directory_id(&self) -> Uuid {
        self.identity.lock().directory_id
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.identity.lock().cluster_id.clone()
    }

    /// Blocks until it is durable.
    pub fn set_cluster_id(&self, cluster_id: &str) -> Result<()> {
        let identity =
            Identity { cluster_id: Some(cluster_id.to_owned()), ..self.identity.lock().clone() };
        self.paths.iter().try_for_each(|path| identity.write(self.host.disk(), path, false))?;
        *self.identity.lock() = identity;
        Ok(())
    }

    pub fn metadata_dir(&self) -> &Path {
        &self.paths[0]
    }

    /// Whether the last stop left every log synced. False until the log store has opened.
    pub fn clean_shutdown(&self) -> bool {
        self.clean_shutdown.load(Relaxed)
    }

    pub(super) fn note_clean_shutdown(&self, clean: bool) {
        self.clean_shutdown.store(clean, Relaxed);
    }
}

pub(super) fn must_hold_metadata(disk: &dyn Disk, dir: &Path) -> Result<bool> {
    Ok(Identity::read(disk, dir)?.is_some_and(|node| node.count == 1 && node.cluster_id.is_some()))
}

pub(super) fn lock(disk: &dyn Disk, dir: &Path) -> Result<Lock> {
    disk.lock(&dir.join(LOCK)).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => anyhow!(
            "the data directory {dir:?} is locked by another process; stop it, or choose another directory with --data-dir or log.dirs"
        ),
        _ => anyhow!("cannot lock the data directory {dir:?}: {error}; check its owner and permissions"),
    })
}

pub fn refuse_foreign(disk: &dyn Disk, dir: &Path) -> Result<()> {
    let entries =
        disk.list(dir).with_context(|| format!("cannot list the data directory {dir:?}"))?;
    let remedy = "choose an empty directory with --data-dir or log.dirs";
    if entries.iter().any(|entry| entry.name == IDENTITY) {
        let text = disk
            .read(&dir.join(IDENTITY))
            .with_context(|| format!("cannot read {IDENTITY} in {dir:?}"))?;
        let is_ours = String::from_utf8_lossy(&text).contains(FORMAT_KEY);
        ensure!(
            is_ours,
            "the data directory {dir:?} belongs to Apache Kafka; copy it with `klamm import`, or {remedy}"
        );
        return Ok(());
    }
    let harmless =
        |name: &str| name.starts_with(['.']) || name.starts_with(IDENTITY) || name == "lost+found";
    match entries.iter().find(|entry| !harmless(&entry.name)) {
        Some(entry) => {
            bail!("the data directory {dir:?} is not Klamm's: it holds {:?}; {remedy}", entry.name)
        }
        None => Ok(()),
    }
}

/// The identity that all of `paths` have, or are about to be given.
fn agree(
    host: &Host,
    node_id: i32,
    paths: &[PathBuf],
    found: &[Option<Identity>],
) -> Result<Identity> {
    let known: Vec<_> =
        paths.iter().zip(found).filter_map(|(path, found)| Some((path, found.as_ref()?))).collect();
    let Some(&(first_path, first)) = known.first() else {
        return Ok(Identity {
            node_id,
            directory_id: host.uuid(),
            cluster_id: None,
            count: paths.len(),
        });
    };
    for (path, identity) in &known {
        let stored = identity.node_id;
        ensure!(
            stored == node_id,
            "the data directory {path:?} belongs to node {stored}, but node.id is {node_id}; set node.id={stored}, or choose another directory"
        );
        ensure!(
            identity.directory_id == first.directory_id,
            "the data directories {first_path:?} and {path:?} belong to different brokers; take one out of log.dirs"
        );
    }
    let cluster_id = known.iter().find_map(|(_, identity)| identity.cluster_id.clone());
    let count = known.iter().map(|(_, identity)| identity.count).max().unwrap_or(0);
    // Without a lost directory's logs the node must not pass for the replica that it was.
    ensure!(
        known.len() >= count,
        "this node had {count} data directories, and only {} of them are in log.dirs and metadata.log.dir; bring the others back, or empty them all to have the node refilled from its replicas",
        known.len()
    );
    ensure!(
        found[0].is_some() || cluster_id.is_none(),
        "the cluster metadata is not in {:?}; keep the directory that has it first in log.dirs, or name it in metadata.log.dir",
        paths[0]
    );
    Ok(Identity { node_id, directory_id: first.directory_id, cluster_id, count: paths.len() })
}

impl Identity {
    fn read(disk: &dyn Disk, dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(IDENTITY);
        let text = match disk.read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| format!("cannot read {path:?}"))?,
        };
        let text = String::from_utf8_lossy(&text);
        let values: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
        if let Some(version) = values.get(FORMAT_KEY).filter(|v| **v != FORMAT_VERSION) {
            bail!(
                "the data directory {dir:?} has format {version:?}, and this Klamm reads format {FORMAT_VERSION}; run the release that wrote it"
            );
        }
        let parse = || {
            Some(Self {
                node_id: values.get("node.id")?.parse().ok()?,
                directory_id: decode_id(values.get("directory.id")?)?,
                cluster_id: values.get("cluster.id").map(|id| (*id).to_owned()),
                count: values.get("directory.count")?.parse().ok()?,
            })
        };
        parse().map(Some).with_context(|| format!("{path:?} is damaged; restore it from a backup"))
    }

    fn write(&self, disk: &dyn Disk, dir: &Path, is_new: bool) -> Result<()> {
        let mut text = format!(
            "version=1\n{FORMAT_KEY}={FORMAT_VERSION}\nnode.id={}\ndirectory.id={}\ndirectory.count={}\n",
            self.node_id,
            encode_id(self.directory_id),
            self.count
        );
        text.extend(self.cluster_id.iter().map(|id| format!("cluster.id={id}\n")));
        disk.replace(&dir.join(IDENTITY), text.as_bytes())
            .with_context(|| format!("cannot write to the data directory {dir:?}"))?;
        if let Some(parent) = dir.parent().filter(|_| is_new) {
            match disk.sync_dir(parent) {
                // Then we cannot have created the directory either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                other => other.with_context(|| format!("cannot sync {parent:?}"))?,
            }
        }
        Ok(())
    }
}

/// An id as Kafka spells it.
pub fn encode_id(id: Uuid) -> String {
    URL_SAFE_NO_PAD.encode(id)
}

pub(super) fn decode_id(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}
