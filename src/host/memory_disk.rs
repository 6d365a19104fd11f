//! A disk in memory that loses, in a seeded power cut, whatever a real one may lose.
//!
//! Each unsynced sector, file size and directory change survives or not on its own. A failed sync
//! drops the writes that it was to save but leaves them readable, as Linux does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Disk, Entry, File, Lock, Mode, Space};

const SECTOR: usize = 512;

type Inode = u64;
/// A directory and a name in it.
type Link = (Inode, String);
const ROOT: Inode = 0;

/// Clones are the same disk.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

struct State {
    random: StdRng,
    /// Inodes that are not here are directories.
    files: BTreeMap<Inode, Contents>,
    links: BTreeMap<Link, Inode>,
    durable_links: BTreeMap<Link, Inode>,
    /// Directory changes that are not synced, oldest first. Each happens whole or not at all.
    changes: Vec<Vec<(Link, Option<Inode>)>>,
    last_inode: Inode,
    locks: BTreeSet<Inode>,
    boot: u64,
    /// Files and locks work only in the process that opened them.
    process: u64,
    capacity: u64,
    operations: u64,
    crash_at: Option<u64>,
    fail_at: Option<u64>,
    fail_syncs: bool,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// The least that it was cut to since the last sync.
    cut_to: Option<usize>,
    handles: usize,
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: StdRng::seed_from_u64(seed),
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            durable_links: BTreeMap::new(),
            changes: Vec::new(),
            last_inode: ROOT,
            locks: BTreeSet::new(),
            boot: 0,
            process: 0,
            capacity: 1 << 40,
            operations: 0,
            crash_at: None,
            fail_at: None,
            fail_syncs: false,
        })))
    }

    /// How many calls have changed or synced something.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// After `count` more such calls, all calls fail until [`Self::kill`] or [`Self::power_loss`].
    pub fn crash_after(&self, count: u64) {
        let mut state = self.0.lock();
        state.crash_at = Some(state.operations + count);
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lock().has_crashed()
    }

    /// After `count` more such calls, one fails.
    pub fn fail_after(&self, count: u64) {
        let mut state = self.0.lock();
        state.fail_at = Some(state.operations + count);
    }

    pub fn fail_syncs(&self, fail: bool) {
        self.0.lock().fail_syncs = fail;
    }

    /// Files cannot grow once they hold this many bytes in all.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// The process dies. What it wrote stays, synced or not.
    pub fn kill(&self) {
        let mut state = self.0.lock();
        state.process += 1;
        state.locks.clear();
        state.files.values_mut().for_each(|file| file.handles = 0);
        (state.crash_at, state.fail_at) = (None, None);
    }

    pub fn power_loss(&self) {
        self.kill();
        let state = &mut *self.0.lock();
        state.boot += 1;
        // In quarters: some cuts spare nothing, and some nearly all.
        let luck = state.random.next_u64() % 4;
        let mut survives = || state.random.next_u64() % 4 < luck;
        let mut lost = BTreeSet::new();
        for change in std::mem::take(&mut state.changes) {
            if survives() && change.iter().all(|(link, _)| !lost.contains(link)) {
                apply(&mut state.durable_links, &change);
            } else {
                lost.extend(change.into_iter().map(|(link, _)| link));
            }
        }
        for file in state.files.values_mut() {
            file.write_back(&mut survives);
            file.cached.clone_from(&file.durable);
        }
        state.links.clone_from(&state.durable_links);
        state.collect_garbage();
    }

    fn look(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.0.lock();
        if state.has_crashed() { Err(io::Error::other("the disk is gone")) } else { Ok(state) }
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.look()?;
        if state.is_due_to_fail() { Err(injected()) } else { Ok(state) }
    }
}

fn injected() -> io::Error {
    io::Error::other("injected input/output error")
}

fn apply(links: &mut BTreeMap<Link, Inode>, change: &[(Link, Option<Inode>)]) {
    for (link, inode) in change {
        match inode {
            Some(inode) => links.insert(link.clone(), *inode),
            None => links.remove(link),
        };
    }
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

fn children(links: &BTreeMap<Link, Inode>, dir: Inode) -> impl Iterator<Item = (&Link, &Inode)> {
    links.range((dir, String::new())..(dir + 1, String::new()))
}

/// Adds everything below `dir`.
fn reach(links: &BTreeMap<Link, Inode>, dir: Inode, reached: &mut BTreeSet<Inode>) {
    for (_, &child) in children(links, dir) {
        if reached.insert(child) {
            reach(links, child, reached);
        }
    }
}

impl State {
    fn has_crashed(&self) -> bool {
        self.crash_at.is_some_and(|at| self.operations >= at)
    }

    fn is_due_to_fail(&mut self) -> bool {
        self.operations += 1;
        self.fail_at == Some(self.operations - 1)
    }

    fn sync_fails(&mut self) -> bool {
        self.is_due_to_fail() || self.fail_syncs
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        let step = |dir, name| self.links.get(&(dir, name)).copied();
        names(path).try_fold(ROOT, step).ok_or(ErrorKind::NotFound.into())
    }

    fn link_of(&self, path: &Path) -> io::Result<Link> {
        let dir = self.find(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        Ok((dir, names(path).last().ok_or(ErrorKind::InvalidInput)?))
    }

    fn relink(&mut self, change: Vec<(Link, Option<Inode>)>) {
        apply(&mut self.links, &change);
        self.changes.push(change);
    }

    fn create(&mut self, link: Link) -> Inode {
        self.last_inode += 1;
        self.relink(vec![(link, Some(self.last_inode))]);
        self.last_inode
    }

    fn open(&mut self, path: &Path, mode: Mode) -> io::Result<Inode> {
        match self.find(path) {
            Ok(inode) if self.files.contains_key(&inode) => Ok(inode),
            Ok(_) => Err(ErrorKind::IsADirectory.into()),
            Err(error) if mode == Mode::Existing => Err(error),
            Err(_) => {
                let inode = self.create(self.link_of(path)?);
                self.files.insert(inode, Contents::default());
                Ok(inode)
            }
        }
    }

    /// Makes durable the changes to the directories that `chosen` accepts, and those they build on.
    fn sync_links(&mut self, chosen: impl Fn(Inode) -> bool) {
        let (mut needed, mut synced) = (BTreeSet::new(), Vec::new());
        for change in std::mem::take(&mut self.changes).into_iter().rev() {
            if change.iter().any(|(link, _)| chosen(link.0) || needed.contains(link)) {
                needed.extend(change.iter().map(|(link, _)| link.clone()));
                synced.push(change);
            } else {
                self.changes.push(change);
            }
        }
        self.changes.reverse();
        synced.iter().rev().for_each(|change| apply(&mut self.durable_links, change));
        if synced.iter().flatten().any(|(_, inode)| inode.is_none()) {
            self.collect_garbage();
        }
    }

    fn collect_garbage(&mut self) {
        let (mut live, mut durable) = (BTreeSet::from([ROOT]), BTreeSet::new());
        reach(&self.links, ROOT, &mut live);
        reach(&self.durable_links, ROOT, &mut durable);
        for inode in self.changes.iter().flatten().filter_map(|(_, inode)| *inode) {
            durable.insert(inode);
            reach(&self.durable_links, inode, &mut durable);
        }
        live.append(&mut durable);
        self.files.retain(|inode, file| live.contains(inode) || file.handles > 0);
        self.links.retain(|link, _| live.contains(&link.0));
        self.durable_links.retain(|link, _| live.contains(&link.0));
    }

    fn used(&self) -> u64 {
        let mut live = BTreeSet::new();
        reach(&self.links, ROOT, &mut live);
        live.iter().filter_map(|inode| self.files.get(inode)).map(|f| f.cached.len() as u64).sum()
    }
}

impl Contents {
    fn resize(&mut self, size: usize) {
        if size < self.cached.len() {
            self.cut_to = Some(self.cut_to.map_or(size, |earlier| earlier.min(size)));
        }
        self.cached.resize(size, 0);
    }

    /// Takes to the device those unsynced changes that `survives` picks, and forgets the rest.
    fn write_back(&mut self, mut survives: impl FnMut() -> bool) {
        if let Some(size) = self.cut_to.take().filter(|_| survives()) {
            self.durable.truncate(size);
        }
        if self.cached.len() > self.durable.len() && survives() {
            self.durable.resize(self.cached.len(), 0);
        }
        for sector in std::mem::take(&mut self.dirty) {
            let range = sector * SECTOR..self.cached.len().min((sector + 1) * SECTOR);
            if !range.is_empty() && survives() {
                self.durable.resize(self.durable.len().max(range.end), 0);
                self.durable[range.clone()].copy_from_slice(&self.cached[range]);
            }
        }
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let changes =
            mode == Mode::Truncate || (mode == Mode::Create && self.look()?.find(path).is_err());
        let mut state = if changes { self.change()? } else { self.look()? };
        let (inode, process) = (state.open(path, mode)?, state.process);
        let file = state.files.entry(inode).or_default();
        file.handles += 1;
        if mode == Mode::Truncate {
            file.resize(0);
        }
        Ok(Arc::new(Handle { disk: self.clone(), inode, process, is_lock: false }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        names(path).fold(ROOT, |dir, name| {
            let link = (dir, name);
            state.links.get(&link).copied().unwrap_or_else(|| state.create(link))
        });
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let state = self.look()?;
        let entries = children(&state.links, state.find(dir)?);
        let is_dir = |inode| !state.files.contains_key(inode);
        Ok(entries
            .map(|(link, inode)| Entry { name: link.1.clone(), is_dir: is_dir(inode) })
            .collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.find(from)?;
        if state.find(to).is_ok_and(|target| children(&state.links, target).next().is_some()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let change = vec![(state.link_of(from)?, None), (state.link_of(to)?, Some(inode))];
        state.relink(change);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.change()?;
        state.find(path)?;
        let link = state.link_of(path)?;
        state.relink(vec![(link, None)]);
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        for Entry { name, is_dir } in self.list(path)? {
            let child = path.join(name);
            if is_dir { self.remove_dir(&child)? } else { self.remove_file(&child)? }
        }
        self.remove_file(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.look()?;
        let dir = state.find(path)?;
        if state.sync_fails() {
            return Err(injected());
        }
        state.sync_links(|inode| inode == dir);
        Ok(())
    }

    fn sync_all(&self, _: &Path) -> io::Result<()> {
        let mut state = self.look()?;
        let fails = state.sync_fails();
        state.files.values_mut().for_each(|file| file.write_back(|| !fails));
        if fails {
            return Err(injected());
        }
        state.sync_links(|_| true);
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let mut state = self.look()?;
        let inode = state.open(path, Mode::Create)?;
        if !state.locks.insert(inode) {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.files.entry(inode).or_default().handles += 1;
        Ok(Box::new(Handle { disk: self.clone(), inode, process: state.process, is_lock: true }))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let state = self.look()?;
        let usable_bytes = state.capacity.saturating_sub(state.used());
        Ok(Space { total_bytes: state.capacity, usable_bytes })
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.0.lock().boot.to_string())
    }
}

struct Handle {
    disk: MemoryDisk,
    inode: Inode,
    process: u64,
    is_lock: bool,
}

impl Handle {
    fn contents<'s>(&self, state: &'s mut State) -> io::Result<&'s mut Contents> {
        let file = state.files.get_mut(&self.inode).filter(|_| state.process == self.process);
        file.ok_or_else(|| io::Error::other("the process that opened this file is dead"))
    }
}

impl File for Handle {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let mut state = self.disk.look()?;
        let range = position as usize..position as usize + buffer.len();
        let bytes = self.contents(&mut state)?.cached.get(range).ok_or(ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }

    fn write_vectored_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let room = if state.capacity < 1 << 40 {
            state.capacity.saturating_sub(state.used())
        } else {
            1 << 40
        };
        let file = self.contents(&mut state)?;
        let limit = file.cached.len().saturating_add(usize::try_from(room).unwrap_or(usize::MAX));
        let mut start = position as usize;
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let end = limit.min(start + part.len());
            if start < end {
                file.resize(file.cached.len().max(end));
                file.cached[start..end].copy_from_slice(&part[..end - start]);
                file.dirty.extend(start / SECTOR..end.div_ceil(SECTOR));
            }
            start += part.len();
            if end < start {
                return Err(ErrorKind::StorageFull.into());
            }
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents(&mut *self.disk.look()?)?.cached.len() as u64)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.contents(&mut *self.disk.change()?)?.resize(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.look()?;
        let fails = state.sync_fails();
        let file = self.contents(&mut state)?;
        if fails {
            file.dirty.clear();
            return Err(injected());
        }
        file.write_back(|| true);
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.disk.0.lock();
        if let Ok(file) = self.contents(&mut state) {
            file.handles -= 1;
            if self.is_lock {
                state.locks.remove(&self.inode);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_loss_spares_what_was_synced_and_tears_the_rest() {
        let mut outcomes = BTreeSet::new();
        for seed in 0..100 {
            let disk = MemoryDisk::new(seed);
            disk.replace(Path::new("kept"), &[1; SECTOR]).unwrap();
            let file = disk.open(Path::new("kept"), Mode::Existing).unwrap();
            file.write_at(&[2; 2 * SECTOR], SECTOR as u64).unwrap();
            disk.open(Path::new("unlinked"), Mode::Create).unwrap().sync().unwrap();
            disk.power_loss();
            let sectors: Vec<u8> =
                disk.read(Path::new("kept")).unwrap().into_iter().step_by(SECTOR).collect();
            assert_eq!(sectors[0], 1);
            assert!(file.size().is_err());
            outcomes.insert((sectors, disk.read(Path::new("unlinked")).is_ok()));
        }
        for outcome in [(vec![1], false), (vec![1, 0, 2], true), (vec![1, 2, 2], true)] {
            assert!(outcomes.contains(&outcome), "{outcome:?} in {outcomes:?}");
        }
    }
}
