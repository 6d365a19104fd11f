//! Verifies a data directory offline, and repairs it while keeping all that it removes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::data_dirs::{self, IDENTITY};
use super::fault::{At, Fault, Result, allow};
use super::files::Files;
use super::open_files::OpenFile;
use super::recovery::{rebuild, recover};
use super::scanner::{LONG_READS, Scanner};
use super::segment::Kind;
use super::summary::Summary;
use super::volume::{Catalog, DELETE_SUFFIX, FUTURE_SUFFIX, JournalFiles, Volume, id_in};
use crate::config::{Config, LiveConfig};
use crate::host::{Disk, Entry, Host, Mode};

/// Where a repair keeps the files that it replaces.
const KEPT_DIR: &str = "damaged";

#[derive(Debug, Default)]
pub struct Report {
    pub partitions: usize,
    pub batches: u64,
    /// Each names a file and a byte.
    pub damage: Vec<String>,
    /// What was done about it.
    pub repairs: Vec<String>,
}

/// Blocks. Reads all that is known to be synced, and changes nothing unless it is to `repair`.
pub fn check(host: &Host, dir: &Path, repair: bool) -> anyhow::Result<Report> {
    let disk = host.disk();
    let entries = disk.list(dir).with_context(|| format!("cannot list {dir:?}"))?;
    ensure!(entries.iter().any(|entry| entry.name == IDENTITY), "{dir:?} is not a data directory");
    data_dirs::refuse_foreign(disk, dir)?;
    let _lock = data_dirs::lock(disk, dir)?;
    let mut checker = Checker { disk, dir, report: Report::default() };
    let shared = checker.verify()?;
    if repair && !checker.report.damage.is_empty() {
        checker.repair(host, shared)?;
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
        if let Some(session) = contents.session.take()
            && let Err(fault) =
                JournalFiles::replay(self.disk, self.dir, session.generation, |_, _| Ok(()))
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
        for stored in contents.into_logs(self.dir) {
            let (id, name, summary) = stored?;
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
        let mut sound = true;
        for (at, segment) in summary.segments.iter().enumerate().filter(|(_, s)| s.size > 0) {
            let path = |kind: Kind| dir.join(kind.file_name(segment.base));
            let open = |kind| {
                allow(OpenFile::open(self.disk, path(kind), Mode::Existing), Fault::is_not_found)
            };
            let cleaned = segment.rewrite.map(Kind::Cleaned).map(open).transpose()?.flatten();
            let verified = match cleaned.or(open(Kind::Log)?) {
                Some(file) => {
                    self.verify_segment(&file, segment.size, segment.base, summary.segment_end(at))
                }
                None => Err(Fault::damaged(&path(Kind::Log), 0, "it is missing")),
            };
            if let Err(fault) = verified {
                self.note(fault)?;
                sound = false;
            }
        }
        Ok(sound)
    }

    fn verify_segment(&mut self, file: &OpenFile, size: u64, base: i64, end: i64) -> Result<()> {
        let mut scanner = Scanner::new(file, 0..size.min(file.size()?), LONG_READS);
        let mut next = base;
        let after = |next: i64, reason: &dyn fmt::Display| format!("{reason} (offset {next})");
        loop {
            let position = scanner.position();
            match scanner.next_batch() {
                Ok(Some((_, batch))) if (next..end).contains(&batch.last_offset()) => {
                    next = batch.next_offset();
                    self.report.batches += 1;
                }
                Ok(Some(_)) => {
                    return Err(Fault::damaged(
                        &file.path,
                        position,
                        after(next, &"offsets are out of order"),
                    ));
                }
                Ok(None) if position == size => return Ok(()),
                Ok(None) => {
                    let reason = after(next, &format!("it had {size} bytes"));
                    return Err(Fault::damaged(&file.path, position, reason));
                }
                Err(Fault::Damaged { path, position, reason }) => {
                    return Err(Fault::Damaged { path, position, reason: after(next, &reason) });
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    fn repair(&mut self, host: &Host, shared: Option<(PathBuf, u64)>) -> Result<()> {
        if let Some((path, position)) = &shared {
            self.repair_shared(path, *position)?;
        }
        let config = Config::default();
        let defaults = Arc::new(config.topic(&BTreeMap::new()));
        let volume =
            recover(host, &LiveConfig::new(config), &defaults, self.dir.to_owned())?.volume;
        let repaired = self.repair_logs(&volume);
        volume.release();
        repaired
    }

    fn repair_shared(&mut self, path: &Path, position: u64) -> Result<()> {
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
            let journal =
                OpenFile::open(self.disk, JournalFiles::path(self.dir, generation), Mode::Existing);
            allow(journal, Fault::is_not_found)?.map(|journal| self.keep(&journal)).transpose()?;
        }
        self.report
            .repairs
            .push(format!("rebuilt {path:?} from the segments; it is kept as {kept:?}"));
        self.disk.remove_file(path).at(path)
    }

    fn repair_logs(&mut self, volume: &Arc<Volume>) -> Result<()> {
        volume.checkpoint_now(false)?;
        volume.set_unreported_loss(true);
        for log in volume.all_logs() {
            let old = log.state.lock().summary.clone();
            let mut again = Checker { report: Report::default(), ..*self };
            if again.verify_log(&log.dir(volume), &old)? && old.damage.is_none() {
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
            next = self.salvage(files, base, bases.get(at + 1).copied().unwrap_or(i64::MAX / 2))?;
        }
        // Offsets that were lost must not be given out again.
        if next < old.end {
            self.disk.create_dir(&files.dir).at(&files.dir)?;
            files.create(old.end, Kind::Log)?;
        }
        Ok(next.max(old.end))
    }

    /// Returns the offset after the segment's last valid batch.
    fn salvage(&mut self, files: &Files<'_>, base: i64, end: i64) -> Result<i64> {
        let file = files.open(base, Kind::Log)?;
        let size = file.size()?;
        let mut scanner = Scanner::new(&file, 0..size, LONG_READS);
        let (mut valid, mut next) = (Vec::<std::ops::Range<u64>>::new(), base);
        while scanner.position() < size {
            let position = scanner.position();
            match allow(scanner.next_batch(), |fault| matches!(fault, Fault::Damaged { .. }))?
                .flatten()
            {
                Some((_, batch))
                    if (batch.base_offset() >= next || position == 0)
                        && (next..end).contains(&batch.last_offset()) =>
                {
                    next = batch.next_offset();
                    let after = position + batch.len() as u64;
                    match valid.last_mut().filter(|range| range.end == position) {
                        Some(range) => range.end = after,
                        None => valid.push(position..after),
                    }
                }
                // A length cannot be trusted, so the next batch may begin anywhere.
                _ => scanner.seek(position + 1),
            }
        }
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
