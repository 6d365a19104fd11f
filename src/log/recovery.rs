//! Opens a volume after a stop of any kind.
//!
//! Each log starts from its summary in the catalog. It adopts the valid batches that its files hold
//! beyond that, cuts a torn tail, and then takes the rest from the journal. A checkpoint makes the
//! result durable. A bad batch that no crash explains takes its log offline, and nothing is cut.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::cut::{is_torn, keep_cut};
use super::data_dirs::decode_id;
use super::fault::{At, Fault, Result, allow};
use super::files::{Files, PARTITION_METADATA};
use super::flush::{Extent, flush_all};
use super::index::{Entry, Index};
use super::open_files::OpenFile;
use super::partition_log::{Log, Status};
use super::scanner::{LONG_READS, Scanner};
use super::segment::{Kind, Segment};
use super::summary::{Name, Summary};
use super::volume::{
    Catalog, DELETE_SUFFIX, FUTURE_SUFFIX, JournalEntry, JournalFiles, List, Session, Volume, id_in,
};
use crate::config::{LiveConfig, TopicConfig};
use crate::host::{Host, Mode};
use crate::record::Batch;

pub struct Recovered {
    pub volume: Arc<Volume>,
    /// Nothing that was written can have been lost.
    pub clean: bool,
}

/// Blocks. `defaults` serve until each log is told its topic's settings.
pub fn recover(
    host: &Host,
    config: &LiveConfig,
    defaults: &Arc<TopicConfig>,
    path: PathBuf,
) -> Result<Recovered> {
    let disk = host.disk();
    let (catalog, mut contents) = Catalog::open(disk, &path)?;
    let (session, has_journal) = (contents.session.take(), contents.has_journal);
    let volume = Volume::new(host.clone(), config.clone(), path.clone(), catalog)?;
    let entries = disk.list(&path).at(&path)?;
    let mut dirs: BTreeSet<String> =
        entries.iter().filter(|e| e.is_dir).map(|e| e.name.clone()).collect();

    let (mut logs, mut topics) = (Vec::new(), BTreeSet::new());
    for stored in contents.into_logs(&path) {
        let (id, mut name, summary) = stored?;
        name.topic = topics.get(&name.topic).cloned().unwrap_or(name.topic);
        topics.insert(name.topic.clone());
        let log = Log::new(id, name, summary, volume.clone(), defaults.clone());
        if dirs.remove(&format!("{id:016x}{DELETE_SUFFIX}")) {
            log.state.lock().status = Status::Deleted;
            volume.dismiss(id, &log, true);
            continue;
        }
        // A move got as far as the catalog.
        if dirs.remove(&format!("{id:016x}{FUTURE_SUFFIX}")) {
            disk.rename(&volume.path_for(id, FUTURE_SUFFIX), &log.dir(&volume)).at(&path)?;
            volume.sync_dir()?;
            dirs.insert(log.name.to_string());
        }
        logs.push((dirs.remove(&log.name.to_string()), log));
    }
    for entry in entries.iter().filter(|entry| !entry.is_dir || dirs.contains(&entry.name)) {
        if [DELETE_SUFFIX, FUTURE_SUFFIX].iter().any(|suffix| id_in(&entry.name, suffix).is_some())
        {
            volume.discard(path.join(&entry.name), entry.is_dir);
        }
    }
    for (has_dir, log) in &logs {
        enlist(&volume, log);
        reconcile(log, *has_dir)?;
    }
    let mut logs: Vec<_> = logs.into_iter().map(|(_, log)| log).collect();
    for dir in &dirs {
        logs.extend(import(&volume, defaults, dir)?);
    }

    let stopped_cleanly = session.as_ref().is_some_and(|session| session.clean);
    let journal = match &session {
        Some(session) if !session.clean => replay(&volume, &logs, session.generation, has_journal)?,
        _ => Vec::new(),
    };
    let mut is_cut = false;
    for (file, torn) in journal.iter().filter(|(_, torn)| !torn.is_empty()) {
        keep_cut(disk, &path, file, torn.clone(), "a frame is torn")?;
        is_cut = true;
    }
    let journal: Vec<_> = journal.into_iter().map(|(file, _)| file).collect();
    let lost = !logs.is_empty() && (is_cut || may_have_lost(host, session.as_ref()));
    volume.set_unreported_loss(lost);
    for log in &logs {
        let mut state = log.state.lock();
        let start = state.summary.start;
        if state.summary.end < start {
            // Its start was made durable, but the records up to there were not.
            state.tail.drop_segments_before(start);
            state.summary.trim(start, start);
            state.list(log, List::Changed);
        }
        let end = state.summary.end;
        state.lost_from = (lost || state.lost_from.is_some()).then_some(end);
        (state.written, state.synced, state.sync_wanted) = (end, end, end);
    }
    // An empty volume leaves its first checkpoint to the background, for a quick first start.
    if !logs.is_empty() {
        if !stopped_cleanly {
            sync_everything(&volume, &logs)?;
        }
        make_durable(&volume, &journal)?;
    }
    Ok(Recovered { volume, clean: stopped_cleanly && !lost })
}

fn enlist(volume: &Volume, log: &Arc<Log>) {
    let mut state = log.state.lock();
    state.registered = true;
    volume.logs.lock().insert(state.id, log.clone());
}

/// Whether the page cache may have been lost, with records in it that readers have seen.
fn may_have_lost(host: &Host, session: Option<&Session>) -> bool {
    session.is_none_or(|session| {
        let same_boot = session.boot_id.is_some() && session.boot_id == host.boot_id();
        session.unreported_loss || !(session.clean || same_boot)
    })
}

/// A process may have died between cutting a file and syncing it. That log looks untouched, yet
/// a power loss would bring back what was cut, in place of what has been appended since.
fn sync_everything(volume: &Volume, logs: &[Arc<Log>]) -> Result<()> {
    match volume.host.disk().sync_all(&volume.path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            logs.iter().try_for_each(|log| log.files()?.sync_found())?;
            volume.sync_dir()
        }
        synced => synced.syncing(&volume.path),
    }
}

fn make_durable(volume: &Arc<Volume>, journal: &[OpenFile]) -> Result<()> {
    volume.refuse_until_first_checkpoint();
    match volume.checkpoint_now(false) {
        // The segments have no room for what the journal holds, so it stays there for now.
        Err(fault) if fault.is_disk_full() => {
            volume.report(&fault);
            journal.iter().try_for_each(OpenFile::sync)?;
            let changed = volume.list(List::Changed).clone();
            changed.iter().try_for_each(|log| log.files()?.sync_found())?;
            volume.sync_dir()
        }
        checkpoint => checkpoint.map(|_| volume.measure_space(false)),
    }
}

/// Appends the journal's entries that continue their logs. Returns what the journal does.
fn replay(
    volume: &Arc<Volume>,
    logs: &[Arc<Log>],
    generation: u64,
    created: bool,
) -> Result<Vec<(OpenFile, Range<u64>)>> {
    let by_id: BTreeMap<u64, _> =
        logs.iter().map(|log| (log.state.lock().summary.journal_id, log)).collect();
    let (now_ms, mut has_room) = (volume.host.now_ms(), true);
    let mut stranded: BTreeMap<u64, Vec<u8>> = BTreeMap::new();
    let apply = |entry: &JournalEntry<'_>, batch: &Batch<'_>| {
        let Some(log) = by_id.get(&entry.journal_id) else { return Ok(()) };
        let mut state = log.state.lock();
        if entry.offset == state.summary.end && state.summary.is_next(batch) {
            if entry.begins_segment {
                state.roll();
            }
            state.store(log, batch, entry.batch, None, batch.marker(), now_ms);
        } else if entry.offset > state.summary.end && state.summary.damage.is_some() {
            stranded.entry(entry.journal_id).or_default().extend(batch.as_bytes());
        }
        drop(state);
        if has_room && volume.memory.unflushed() > volume.flush_threshold() {
            let resident = volume.list(List::Resident).clone();
            has_room =
                allow(flush_all(&resident, Extent::Everything), Fault::is_disk_full)?.is_some();
        }
        Ok(())
    };
    let used = JournalFiles::replay(volume.host.disk(), &volume.path, generation, created, apply)?;
    for (journal_id, batches) in stranded {
        by_id[&journal_id].files()?.keep_for_repair(&batches)?;
    }
    Ok(used)
}

/// Brings a log and its directory into agreement.
fn reconcile(log: &Arc<Log>, has_dir: bool) -> Result<()> {
    let files = log.files()?;
    let mut found: BTreeSet<_> =
        if has_dir { files.list()?.into_iter().collect() } else { BTreeSet::new() };
    // Nobody else has the log yet.
    let mut summary = log.state.lock().summary.clone();
    let before = (summary.end, summary.segments.len());
    files.finish_swaps(&summary, &mut found)?;
    let mut cut = false;
    let adopted = files.check_synced(&summary, &found).and_then(|()| match summary.damage {
        None => files.adopt(&mut summary, &found, false).map(|torn| cut = torn),
        Some(_) => Ok(()),
    });
    let newly_damaged = note_damage(&mut summary, adopted)?;
    if let Some(damage) = &summary.damage {
        tracing::error!("{damage}");
    } else {
        files.keep_later_segments(&summary, &found)?;
        files.remove_strays(&summary, &found)?;
    }
    let changed = cut || newly_damaged || before != (summary.end, summary.segments.len());
    let mut state = log.state.lock();
    if changed {
        state.files_synced = -1;
        state.lost_from = cut.then_some(summary.end);
        state.list(log, List::Changed);
    }
    state.summary = summary;
    Ok(())
}

fn note_damage(summary: &mut Summary, result: Result<()>) -> Result<bool> {
    match result {
        Err(fault @ Fault::Damaged { .. }) => {
            Ok(summary.damage.replace(offline_because(fault)).is_none())
        }
        other => other.map(|()| false),
    }
}

pub fn offline_because(damage: impl Display) -> Box<str> {
    let advice =
        "unless it is refilled from a replica, run `klamm check --repair` on the data directory";
    format!("The partition is offline, because {damage}; {advice}.").into()
}

/// Takes in a partition directory that the catalog does not know, by reading all of it.
fn import(
    volume: &Arc<Volume>,
    defaults: &Arc<TopicConfig>,
    dir: &str,
) -> Result<Option<Arc<Log>>> {
    let name = || {
        let (topic, partition) = dir.rsplit_once('-')?;
        let partition = partition.parse().ok()?;
        let text = volume.host.disk().read(&volume.path.join(dir).join(PARTITION_METADATA)).ok()?;
        let topic_id = decode_id(str::from_utf8(&text).ok()?.split_once("topic_id: ")?.1.trim())?;
        Some(Name { topic: topic.into(), topic_id, partition })
            .filter(|name| name.to_string() == dir)
    };
    let Some(name) = name() else { return Ok(None) };
    tracing::warn!("Reading all of {:?}, which the catalog does not know", volume.path.join(dir));
    let host = &volume.host;
    let log = Log::new(host.random(), name, Summary::empty(0, 0), volume.clone(), defaults.clone());
    enlist(volume, &log);
    rebuild(&log)?;
    Ok(Some(log))
}

/// Forgets a log's summary, and makes a new one from its segment files.
pub fn rebuild(log: &Arc<Log>) -> Result<()> {
    let files = log.files()?;
    let mut found: BTreeSet<_> = files.list()?.into_iter().collect();
    for (base, kind) in found.extract_if(.., |file| Kind::INDEXES.contains(&file.1)) {
        files.remove(base, kind)?;
    }
    let first = found.iter().find(|file| file.1 == Kind::Log).map_or(0, |file| file.0);
    let mut summary = Summary::empty(files.volume.host.random(), first);
    let adopted = files.adopt(&mut summary, &found, true);
    note_damage(&mut summary, adopted.map(drop))?;
    summary.damage.iter().for_each(|damage| tracing::error!("{damage}"));
    let mut state = log.state.lock();
    summary.placement = state.summary.placement;
    (state.summary, state.created, state.files_synced) = (summary, None, -1);
    state.list(log, List::Changed);
    Ok(())
}

impl Files<'_> {
    /// Puts in place what compaction wrote, if the catalog already describes it.
    fn finish_swaps(&self, summary: &Summary, found: &mut BTreeSet<(i64, Kind)>) -> Result<()> {
        for segment in &summary.segments {
            if let Some(cleaned) = segment.rewrite.map(Kind::Cleaned)
                && found.remove(&(segment.base, cleaned))
            {
                self.rename(segment.base, cleaned, Kind::Log)?;
                self.sync_dir()?;
                found.insert((segment.base, Kind::Log));
            }
        }
        Ok(())
    }

    /// Syncs the segment files past the catalog's, without the flush that would take note of them.
    fn sync_found(&self) -> Result<()> {
        let linked = self.log.state.lock().summary.linked;
        let found = self.list()?;
        for &(base, _) in found.iter().filter(|file| file.1 == Kind::Log && Some(file.0) >= linked)
        {
            self.open(base, Kind::Log)?.sync()?;
        }
        if found.is_empty() { Ok(()) } else { self.sync_dir() }
    }

    /// A file that is shorter than what was synced has not been torn by a crash.
    fn check_synced(&self, summary: &Summary, found: &BTreeSet<(i64, Kind)>) -> Result<()> {
        let full = &summary.segments[..summary.segments.len() - 1];
        for segment in summary.segments.iter().filter(|segment| segment.size > 0) {
            if !found.contains(&(segment.base, Kind::Log)) {
                return Err(Fault::damaged(
                    &self.path(segment.base, Kind::Log),
                    0,
                    "it is missing",
                ));
            }
        }
        for segment in full.iter().filter(|segment| segment.size > 0) {
            self.open_segment(segment)?;
        }
        Ok(())
    }

    /// The file and its size. It stays out of the cache, as most will not be needed again.
    fn open_segment(&self, segment: &Segment) -> Result<(OpenFile, u64)> {
        let file = OpenFile::open(self.disk(), self.path(segment.base, Kind::Log), Mode::Existing)?;
        match file.size()? {
            size if size >= segment.size => Ok((file, size)),
            size => Err(Fault::damaged(&file.path, size, format!("it had {} bytes", segment.size))),
        }
    }

    /// Extends `summary` by the valid batches that follow it. Says whether it cut a torn tail.
    /// With `all_synced` there can be none, and there may be gaps between segments.
    fn adopt(
        &self,
        summary: &mut Summary,
        found: &BTreeSet<(i64, Kind)>,
        all_synced: bool,
    ) -> Result<bool> {
        let interval_bytes = self.log.state.lock().config.index_interval_bytes;
        let now_ms = self.volume.host.now_ms();
        while found.contains(&(summary.active().base, Kind::Log)) {
            let (base, from) = (summary.active().base, summary.active().size);
            let (file, size) = self.open_segment(summary.active())?;
            if size > from {
                let indexes = &summary.active().indexes;
                self.trim_index(base, &indexes.offsets)?;
                self.trim_index(base, &indexes.times)?;
                self.trim_index(base, &indexes.aborts)?;
            }
            let mut scanner = Scanner::new(&file, from..size, LONG_READS);
            let torn = loop {
                match scanner.next_batch() {
                    Ok(None) => break None,
                    Ok(Some((position, batch))) if summary.is_next(&batch) => {
                        let (_, abort) = summary.apply(&batch, batch.marker(), now_ms);
                        let segment = summary.active_mut();
                        segment.indexes.add(base, &batch, position, interval_bytes);
                        abort.into_iter().for_each(|abort| segment.indexes.aborts.push(abort));
                    }
                    Ok(Some((position, _))) => {
                        break Some(Fault::damaged(
                            &file.path,
                            position,
                            "its offsets go backwards",
                        ));
                    }
                    Err(fault @ Fault::Damaged { .. }) if !all_synced => break Some(fault),
                    Err(fault) => return Err(fault),
                }
            };
            let valid = summary.active().size;
            if !all_synced {
                // After a failed sync, pages that never reached the device look clean.
                allow(file.copy_to(&file, from..valid), Fault::is_disk_full)?;
            }
            if let Some(fault) = torn {
                if all_synced || !is_torn(&file, valid)? {
                    return Err(fault);
                }
                let reason = format!("the batch at offset {} is torn", summary.end);
                keep_cut(self.disk(), &self.volume.path, &file, valid..size, reason)?;
                file.set_size(valid)?;
                return Ok(true);
            }
            let mut later = found
                .range((base.saturating_add(1), Kind::Log)..)
                .filter(|file| file.1 == Kind::Log);
            match later.next() {
                Some(&(next, _)) if next == summary.end || (all_synced && next > summary.end) => {
                    summary.segments.push(Segment::new(next));
                    summary.end = next;
                    if !summary.producers.is_empty() {
                        let snapshot = super::snapshot::encode(&summary.producers);
                        self.log.state.lock().snapshots.push((next, snapshot));
                    }
                }
                _ => break,
            }
        }
        Ok(false)
    }

    /// The segments after a torn or lost batch are about to go too.
    fn keep_later_segments(&self, summary: &Summary, found: &BTreeSet<(i64, Kind)>) -> Result<()> {
        let later =
            found.iter().filter(|file| file.1 == Kind::Log && file.0 > summary.active().base);
        for &(base, kind) in later {
            let file = OpenFile::open(self.disk(), self.path(base, kind), Mode::Existing)?;
            if let size @ 1.. = file.size()? {
                let reason = format!("the log ends before it, at offset {}", summary.end);
                keep_cut(self.disk(), &self.volume.path, &file, 0..size, reason)?;
            }
        }
        Ok(())
    }

    /// Drops the entries that were written after the catalog's last look.
    fn trim_index<E: Entry>(&self, base: i64, index: &Index<E>) -> Result<()> {
        let file = OpenFile::open(self.disk(), self.path(base, E::KIND), Mode::Existing);
        match allow(file, Fault::is_not_found)? {
            Some(file) if file.size()? > index.written_len() as u64 => {
                file.set_size(index.written_len() as u64)
            }
            _ => Ok(()),
        }
    }

    /// Removes the files that `summary` has no use for, and makes sure that they stay away.
    pub fn remove_strays<'a>(
        &self,
        summary: &Summary,
        found: impl IntoIterator<Item = &'a (i64, Kind)>,
    ) -> Result<()> {
        let mut removed = false;
        for &(offset, kind) in found {
            let wanted = match kind {
                Kind::Snapshot => (summary.segments[0].base..=summary.end).contains(&offset),
                Kind::Cleaned(_) => false,
                _ => summary.segments[summary.locate(offset)].base == offset,
            };
            if !wanted {
                self.remove(offset, kind)?;
                removed = true;
            }
        }
        if removed { self.sync_dir() } else { Ok(()) }
    }
}
