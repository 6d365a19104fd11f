//! Writing a plan into a Klamm data directory.
//!
//! The directory names its cluster first and gets its quorum log last, and no node starts on one
//! in between. A marker file says that all in it is ours to replace, so an import can be run again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Progress;
use super::plan::{Log, Plan};
use super::segment::Segment;
use super::source::{Source, list};
use crate::config::{Config, LiveConfig, Properties};
use crate::host::{Host, Mode};
use crate::log::{
    DataDirs, IDENTITY, LogStore, PARTITION_METADATA, encode_id, partition_metadata, refuse_foreign,
};
use crate::metadata::{self, Broker, Member, Record};

const MARKER: &str = ".importing";

/// Between two reports of progress.
const COPY_BYTES: u64 = 64 << 20;

pub struct Destination {
    host: Host,
    path: PathBuf,
    config: Config,
}

#[derive(PartialEq, Eq)]
pub enum Found {
    /// Nothing, or an import that was interrupted.
    Room,
    Imported,
}

impl Destination {
    pub fn new(path: &Path, node_id: i32) -> Result<Self> {
        let mut config = Config::new(Properties::from([
            ("node.id".into(), node_id.to_string()),
            // The logs are opened without their topics' settings, so nothing may expire.
            ("log.retention.ms".into(), "-1".into()),
        ]))?;
        config.log_dirs = vec![path.to_owned()];
        Ok(Self { host: Host::system(), path: path.to_owned(), config })
    }

    /// Refuses a directory that is in other use or cannot be written. Changes nothing.
    pub fn inspect(&self, source: &Source) -> Result<Found> {
        let path = &self.path;
        let real = self.nearest_existing()?;
        for dir in &source.dirs {
            ensure!(
                !real.starts_with(dir.path.canonicalize()?),
                "{path:?} is inside Kafka's directory {:?}; choose another with --data-dir",
                dir.path
            );
        }
        ensure!(real.is_dir(), "{real:?} is not a directory; choose another with --data-dir");
        if path.exists() {
            refuse_foreign(self.host.disk(), path)?;
        }
        let identity = fs::read_to_string(path.join(IDENTITY)).unwrap_or_default();
        let stored = |key| identity.lines().find_map(|line| line.strip_prefix(key));
        let cluster_id = stored("cluster.id=");
        let ours = cluster_id.is_some_and(|id| id.starts_with(&format!("{}.", source.cluster_id)));
        let founded = metadata::exists_in(&self.host, path);
        if ours && founded {
            Ok(Found::Imported)
        } else if !founded && (cluster_id.is_none() || (ours && path.join(MARKER).exists())) {
            if let Some(id) = stored("node.id=").filter(|id| *id != self.config.node_id.to_string())
            {
                bail!(
                    "{path:?} belongs to node {id}; pass --node-id {id}, or choose an empty directory"
                );
            }
            // The file has no name, so it leaves no trace.
            tempfile::tempfile_in(&real).with_context(|| {
                format!("cannot write in {real:?}; check its owner and permissions")
            })?;
            Ok(Found::Room)
        } else {
            bail!("{path:?} holds a Klamm node already; choose an empty directory with --data-dir")
        }
    }

    /// How many bytes the disk lacks for `plan`, counting what an interrupted import has copied.
    pub fn shortfall(&self, plan: &Plan) -> Result<u64> {
        let usable = self.host.disk().space(&self.nearest_existing()?)?.usable_bytes;
        let copies = plan.logs.iter().flat_map(|log| {
            log.segments.iter().map(|segment| self.path.join(&log.name).join(segment.name()))
        });
        let copied: u64 = copies.filter_map(|copy| Some(fs::metadata(copy).ok()?.len())).sum();
        Ok(plan.bytes().saturating_sub(usable + copied))
    }

    /// The directory itself, or the one that it would be created under.
    fn nearest_existing(&self) -> Result<PathBuf> {
        let absolute = std::path::absolute(&self.path)?;
        let found = absolute.ancestors().find_map(|dir| dir.canonicalize().ok());
        found.with_context(|| format!("no part of {absolute:?} exists"))
    }

    pub async fn write(&self, source: &Source, plan: &Plan, progress: Progress<'_>) -> Result<()> {
        let dirs = DataDirs::open(self.host.clone(), &self.config)?;
        // Someone may have used the directory while the plan was being made.
        ensure!(
            self.inspect(source)? == Found::Room,
            "{:?} has just been imported into",
            self.path
        );
        let failed =
            || format!("cannot import into {:?}; run the import again to go on", self.path);
        self.fill(&dirs, plan, progress).await.with_context(failed)
    }

    async fn fill(&self, dirs: &DataDirs, plan: &Plan, progress: Progress<'_>) -> Result<()> {
        let disk = self.host.disk();
        disk.replace(&self.path.join(MARKER), b"")?;
        // Clients see Kafka's id. Nodes compare the whole, and so tell two imports of it apart.
        let cluster_id = format!("{}.{}", plan.image.cluster_id, encode_id(dirs.directory_id()));
        dirs.set_cluster_id(&cluster_id)?;

        let names: BTreeSet<_> = plan.logs.iter().map(|log| log.name.as_str()).collect();
        let own = |name: &str| name.starts_with('.') || [IDENTITY, "lost+found"].contains(&name);
        remove_all_but(&self.path, |name| own(name) || names.contains(name))?;
        let (mut done, total) = (0, plan.bytes());
        for log in &plan.logs {
            self.copy_log(log, &mut |bytes| {
                done += bytes;
                progress(done, total);
            })?;
        }
        disk.sync_dir(&self.path)?;
        self.index_logs(dirs, plan).await?;

        let member = Member { id: plan.node_id, directory_id: dirs.directory_id() };
        let broker = Broker {
            id: member.id,
            directory_id: member.directory_id,
            syncs: true,
            ..Broker::default()
        };
        let mut image = plan.image.clone();
        image.apply(&Record::Broker(broker));
        metadata::seed(self.host.clone(), &self.path, &cluster_id, member, &image).await?;
        Ok(disk.remove_file(&self.path.join(MARKER))?)
    }

    fn copy_log(&self, log: &Log, advance: &mut impl FnMut(u64)) -> Result<()> {
        let (disk, dir) = (self.host.disk(), self.path.join(&log.name));
        disk.create_dir(&dir)?;
        let segments: BTreeMap<_, _> =
            log.segments.iter().map(|segment| (segment.name(), segment)).collect();
        remove_all_but(&dir, |name| segments.contains_key(name))?;
        for (name, segment) in segments {
            self.copy_segment(segment, &dir.join(name), advance)
                .with_context(|| format!("cannot copy {:?}", segment.path))?;
        }
        Ok(disk
            .replace(&dir.join(PARTITION_METADATA), partition_metadata(log.topic_id).as_bytes())?)
    }

    /// A copy, not a link, since each broker cuts and appends to its files in place. The
    /// original's time, set after the sync, marks a copy that a later run can keep.
    fn copy_segment(
        &self,
        segment: &Segment,
        target: &Path,
        advance: &mut impl FnMut(u64),
    ) -> io::Result<()> {
        let original = fs::File::open(&segment.path)?;
        let modified = original.metadata()?.modified()?;
        if fs::metadata(target)
            .is_ok_and(|copy| copy.len() == segment.len && copy.modified().ok() == Some(modified))
        {
            advance(segment.len);
            return Ok(());
        }
        let file = self.host.disk().open(target, Mode::Truncate)?;
        let mut copy = file.as_system().ok_or(io::ErrorKind::Unsupported)?;
        let mut left = segment.len;
        while left > 0 {
            let copied = io::copy(&mut (&original).take(left.min(COPY_BYTES)), &mut copy)?;
            if copied == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            left -= copied;
            advance(copied);
        }
        copy.sync_data()?;
        copy.set_modified(modified)
    }

    /// Recovery takes in the directories that it does not know, and derives their indexes, leader
    /// epochs, producer state and aborted transactions.
    async fn index_logs(&self, dirs: &DataDirs, plan: &Plan) -> Result<()> {
        let store =
            LogStore::open(self.host.clone(), LiveConfig::new(self.config.clone()), dirs).await?;
        let opened: BTreeMap<_, _> = store
            .logs()
            .into_iter()
            .map(|log| (format!("{}-{}", log.topic(), log.partition()), log))
            .collect();
        for Log { name, start_offset, .. } in &plan.logs {
            let log =
                opened.get(name).with_context(|| format!("the copy of {name} was not found"))?;
            if let Some(failure) = log.failure() {
                bail!("the copy of {name} is unusable: {failure}");
            }
            let offsets = log.offsets();
            log.set_high_watermark(offsets.end);
            if *start_offset > offsets.end {
                log.restart_at(*start_offset).await?;
            } else if *start_offset > offsets.start {
                log.advance_start(*start_offset).await?;
            }
        }
        store.shutdown().await
    }
}

fn remove_all_but(dir: &Path, keep: impl Fn(&str) -> bool) -> Result<()> {
    for path in list(dir)?.iter().filter(|name| !keep(name)).map(|name| dir.join(name)) {
        if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
    }
    Ok(())
}
