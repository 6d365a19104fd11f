//! Verifies a data directory offline, and repairs it while keeping all that it removes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::cut::{KEPT_DIR, is_torn};
use super::data_dirs::{self, IDENTITY};
use super::fault::{At, Fault, Result, allow};
use super::files::{Files, PARTITION_METADATA};
use super::open_files::OpenFile;
use super::recovery::{offline_because, rebuild, recover};
use super::salvage::{MAX_OFFSET, good_runs};
use super::scanner::{LONG_READS, Scanner};
use super::segment::Kind;
use super::summary::Summary;
use super::volume::{Catalog, DELETE_SUFFIX, FUTURE_SUFFIX, JournalFiles, List, Volume, id_in};
use crate::config::{Config, LiveConfig};
use crate::host::{Disk, Entry, Host, Mode};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Removes what is damaged.
    Repair,
    /// Marks damaged partitions, so that the node takes them anew from their leaders.
    Refill,
}

#[derive(Debug, Default)]
pub struct Report {
    pub partitions: usize,
    pub batches: u64,
    /// Each names a file and a byte.
    pub damage: Vec<String>,
    /// What was done about it.
    pub repairs: Vec<String>,
    /// Whether it is the one directory of a cluster's node, and so has to hold the metadata.
    pub holds_metadata: bool,
}

/// Blocks. Reads everything, and changes nothing without a `remedy`.
pub fn check(host: &Host, dir: &Path, remedy: Option<Remedy>) -> anyhow::Result<Report> {
    let disk = host.disk();
    let entries = disk.list(dir).with_context(|| format!("cannot list {dir:?}"))?;
    ensure!(entries.iter().any(|entry| entry.name == IDENTITY), "{dir:?} is not a data directory");
    data_dirs::refuse_foreign(disk, dir)?;
    let _lock = data_dirs::lock(disk, dir)?;
    let mut checker = Checker { disk, dir, report: Report::default() };
    let shared = checker.verify()?;
    checker.report.holds_metadata = data_dirs::must_hold_metadata(disk, dir)?;
    if let Some(remedy) = remedy.filter(|_| !checker.report.damage.is_empty()) {
        ensure!(
            remedy == Remedy::Repair || shared.is_none(),
            "{}. All partitions share that file: empty all of the node's log.dirs to have it refilled",
            checker.report.damage[0]
        );
        checker.repair(host, shared, remedy)?;
    }
    Ok(checker.report)
}

struct Checker<'a> {
    disk: &'a dyn Disk,
    dir: &'a Path,
    report: Report,
}

impl Checker<'_> {
    /// Returns the place of any damage in the catalog or the journal.
    fn verify(&mut self) -> Result<Option<(PathBuf, u64)>> {
        let mut contents = match Catalog::read(self.disk, self.dir) {
            Ok((_, contents)) => contents,
            Err(fault) => return self.note(fault).map(Some),
        };
        let mut shared = None;
        let has_journal = contents.has_journal;
        if let Some(session) = contents.session.take().filter(|session| !session.clean)
            && let Err(fault) = JournalFiles::replay(
                self.disk,
                self.dir,
                session.generation,
                has_journal,
                |_, _| Ok(()),
            )
        {
            shared = Some(self.note(fault)?);
        }
        let entries = self.disk.list(self.dir).at(self.dir)?;
        let named = |suffix| -> BTreeMap<u64, &str> {
            entries
                .iter()
                .filter_map(|entry| Some((id_in(&entry.name, suffix)?, &*entry.name)))
                .collect()
        };
        let (deleted, arriving) = (named(DELETE_SUFFIX), named(FUTURE_SUFFIX));
        let is_partition = |entry: &&Entry| {
            let metadata = self.dir.join(&entry.name).join(PARTITION_METADATA);
            let is_leaving =
                [DELETE_SUFFIX, FUTURE_SUFFIX].iter().any(|end| id_in(&entry.name, end).is_some());
            !is_leaving && self.disk.open(&metadata, Mode::Existing).is_ok()
        };
        let mut unknown: BTreeSet<_> =
            entries.iter().filter(is_partition).map(|entry| &entry.name).collect();
        for stored in contents.into_logs(self.dir) {
            let (id, name, summary) = stored?;
            unknown.remove(&name.to_string());
            if !deleted.contains_key(&id) {
                let dir = arriving.get(&id).map_or(name.to_string(), |dir| (*dir).to_owned());
                self.report.partitions += 1;
                let known = self.report.damage.len();
                self.verify_log(&self.dir.join(dir), &summary)?;
                if self.report.damage.len() == known {
                    self.report.damage.extend(summary.damage.map(String::from));
                }
            }
        }
        for name in unknown {
            self.report.partitions += 1;
            self.verify_log(&self.dir.join(name), &Summary::empty(0, 0))?;
        }
        Ok(shared)
    }

    fn note(&mut self, fault: Fault) -> Result<(PathBuf, u64)> {
        let text = fault.to_string();
        let Fault::Damaged { path, position, .. } = fault else { return Err(fault) };
        self.report.damage.push(text);
        Ok((path, position))
    }

    /// Says whether the log is sound. Indexes are left out: the broker verifies and rebuilds them.
    fn verify_log(&mut self, dir: &Path, summary: &Summary) -> Result<bool> {
        let known = self.report.damage.len();
        let listed = allow(self.disk.list(dir).at(dir), Fault::is_not_found)?.unwrap_or_default();
        // What was written since the last checkpoint is in the active segment, and in later ones.
        let later = listed.iter().filter_map(|entry| entry.name.strip_suffix(".log")?.parse().ok());
        let later =
            later.filter(|&base: &i64| base > summary.active().base).map(|base| (base, 0, 0, None));
        let segments = summary.segments.iter().enumerate();
        let segments = segments.map(|(at, s)| (s.base, s.size, summary.segment_end(at), s.rewrite));
        for (base, synced, end, rewrite) in segments.chain(later) {
            let path = |kind: Kind| dir.join(kind.file_name(base));
            let open = |kind| {
                allow(OpenFile::open(self.disk, path(kind), Mode::Existing), Fault::is_not_found)
            };
            let cleaned = rewrite.map(Kind::Cleaned).map(open).transpose()?.flatten();
            let may_have_grown = base >= summary.active().base;
            let verified = match cleaned.or(open(Kind::Log)?) {
                Some(file) => self.verify_segment(&file, synced, may_have_grown, base..end),
                None if synced == 0 => Ok(()),
                None => Err(Fault::damaged(&path(Kind::Log), 0, "it is missing")),
            };
            if let Err(fault) = verified {
                self.note(fault)?;
            }
        }
        Ok(self.report.damage.len() == known)
    }

    /// The first `synced` bytes hold `offsets`. What follows them may be torn.
    fn verify_segment(
        &mut self,
        file: &OpenFile,
        synced: u64,
        may_have_grown: bool,
        offsets: Range<i64>,
    ) -> Result<()> {
        let size = file.size()?.min(if may_have_grown { u64::MAX } else { synced });
        let (mut scanner, mut next) = (Scanner::new(file, 0..size, LONG_READS), offsets.start);
        loop {
            let position = scanner.position();
            let end = if position < synced { offsets.end } else { MAX_OFFSET };
            let reason = match scanner.next_batch() {
                Ok(Some((_, batch)))
                    if (if position == 0 { 0 } else { next }..end)
                        .contains(&batch.base_offset())
                        && (next..end).contains(&batch.last_offset()) =>
                {
                    next = batch.next_offset();
                    self.report.batches += 1;
                    continue;
                }
                Ok(Some(_)) => "offsets are out of order".to_owned(),
                Ok(None) if position >= synced => return Ok(()),
                Ok(None) => format!("it had {synced} bytes"),
                Err(Fault::Damaged { reason, .. }) => reason,
                Err(fault) => return Err(fault),
            };
            if position >= synced && is_torn(file, position)? {
                return Ok(());
            }
            return Err(Fault::damaged(&file.path, position, format!("{reason} (offset {next})")));
        }
    }

    fn repair(
        &mut self,
        host: &Host,
        shared: Option<(PathBuf, u64)>,
        remedy: Remedy,
    ) -> Result<()> {
        if let Some((path, position)) = &shared {
            self.repair_shared(path, *position)?;
        }
        let config = Config::default();
        let defaults = Arc::new(config.topic(&BTreeMap::new()));
        let volume =
            recover(host, &LiveConfig::new(config), &defaults, self.dir.to_owned())?.volume;
        let repaired = self.repair_logs(&volume, remedy);
        volume.release();
        repaired
    }

    fn repair_shared(&mut self, path: &Path, position: u64) -> Result<()> {
        JournalFiles::create(self.disk, self.dir)?;
        let file = OpenFile::open(self.disk, path.to_owned(), Mode::Existing)?;
        let kept = self.keep(&file)?;
        if !path.ends_with(Catalog::FILE_NAME) {
            self.report
                .repairs
                .push(format!("cut {path:?} at byte {position}; it is kept as {kept:?}"));
            file.set_size(position)?;
            return file.sync();
        }
        // Without the catalog, nothing tells whose the journal's entries are.
        for generation in 0..2 {
            self.keep(&OpenFile::open(
                self.disk,
                JournalFiles::path(self.dir, generation),
                Mode::Existing,
            )?)?;
        }
        self.report
            .repairs
            .push(format!("rebuilt {path:?} from the segments; it is kept as {kept:?}"));
        self.disk.remove_file(path).at(path)
    }

    fn repair_logs(&mut self, volume: &Arc<Volume>, remedy: Remedy) -> Result<()> {
        volume.checkpoint_now(false)?;
        if remedy == Remedy::Repair {
            volume.set_unreported_loss(true);
        }
        for log in volume.all_logs() {
            let old = log.state.lock().summary.clone();
            let mut again = Checker { report: Report::default(), ..*self };
            if again.verify_log(&log.dir(volume), &old)? && old.damage.is_none() {
                continue;
            }
            if remedy == Remedy::Refill {
                let mut state = log.state.lock();
                let found = again.report.damage.first();
                state.summary.damage = old.damage.or(found.map(offline_because));
                state.list(&log, List::Changed);
                self.report
                    .repairs
                    .push(format!("marked {} to be refilled from its leader", log.name));
                continue;
            }
            let end = self.salvage_all(&log.files()?, &old)?;
            rebuild(&log)?;
            let summary = &mut log.state.lock().summary;
            let first_segment = summary.segments[0].base;
            summary.trim(old.start.min(end), first_segment);
            summary.high_watermark = old.high_watermark.clamp(summary.start, summary.end);
        }
        volume.checkpoint_now(false).map(drop)
    }

    /// Leaves only valid batches in the log's files. Returns its end offset.
    fn salvage_all(&mut self, files: &Files<'_>, old: &Summary) -> Result<i64> {
        let logs = files.list()?.into_iter().filter(|file| file.1 == Kind::Log);
        let bases: Vec<_> = logs.map(|file| file.0).collect();
        let mut next = 0;
        for (at, &base) in bases.iter().enumerate() {
            // Below the first segment there is only what retention had yet to remove.
            if base < old.segments[0].base {
                files.remove(base, Kind::Log)?;
                continue;
            }
            let (active, end) = (old.active(), bases.get(at + 1).copied().unwrap_or(MAX_OFFSET));
            let is_summed =
                |position| base == active.base && position < active.size && old.damage.is_none();
            next = self.salvage(
                files,
                base,
                |position| if is_summed(position) { old.end } else { end },
            )?;
        }
        // Offsets that were lost must not be given out again.
        if next < old.end {
            self.disk.create_dir(&files.dir).at(&files.dir)?;
            files.create(old.end, Kind::Log)?;
        }
        Ok(next.max(old.end))
    }

    /// Returns the offset after the segment's last valid batch.
    fn salvage(
        &mut self,
        files: &Files<'_>,
        base: i64,
        end_at: impl Fn(u64) -> i64,
    ) -> Result<i64> {
        let file = files.open(base, Kind::Log)?;
        let (size, (valid, next)) = (file.size()?, good_runs(&file, base, end_at)?);
        let removed = size - valid.iter().map(|range| range.end - range.start).sum::<u64>();
        if removed > 0 {
            let kept = self.keep(&file)?;
            let (output, mut position) = (files.create(base, Kind::Cleaned(0))?, 0);
            for range in valid {
                file.copy(range.clone(), &output, position)?;
                position += range.end - range.start;
            }
            output.set_size(position)?;
            output.sync()?;
            files.rename(base, Kind::Cleaned(0), Kind::Log)?;
            self.report.repairs.push(format!(
                "removed {removed} bytes from {:?}; it is kept as {kept:?}",
                file.path
            ));
        }
        Ok(next)
    }

    /// Copies a file, durably, to a name that no earlier repair used.
    fn keep(&self, file: &OpenFile) -> Result<PathBuf> {
        let dir = self.dir.join(KEPT_DIR);
        self.disk.create_dir(&dir).at(&dir)?;
        let number_of = |entry: &Entry| entry.name.split('-').next()?.parse::<u64>().ok();
        let last = self.disk.list(&dir).at(&dir)?.iter().filter_map(number_of).max();
        let number = last.map_or(1, |last| last.saturating_add(1));
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        let copy = OpenFile::open(self.disk, dir.join(format!("{number}-{name}")), Mode::Create)?;
        file.copy_to(&copy, 0..file.size()?)?;
        copy.sync()?;
        [&dir, self.dir].into_iter().try_for_each(|dir| self.disk.sync_dir(dir).syncing(dir))?;
        Ok(copy.path)
    }
}
