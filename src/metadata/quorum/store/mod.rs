//! The cluster id, vote, log and snapshot: all in memory, and durable in one file.
//!
//! The file holds the [`Change`]s that led to the state. One task writes them, a frame and a sync
//! for all that have queued up. A snapshot starts the file anew.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::mem;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::file::{self, FrameFile};
use super::{Entry, LogId, Membership, Types, Vote, decode, encode, entry_size};
use crate::host::Host;

/// What one message to a follower carries, unless a single entry is larger.
const MAX_READ_BYTES: usize = 1 << 20;

const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Store {
    state: Arc<Mutex<State>>,
    /// Raft waits for each write that it asks for, which bounds the queue.
    jobs: mpsc::UnboundedSender<Job>,
    /// Held until deferred changes are durable.
    settling: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub last: Option<LogId>,
    pub membership: Membership,
    pub image: Bytes,
}

/// Variants are stored by position: add new ones at the end.
#[derive(Clone, Serialize, Deserialize)]
enum Change {
    Cluster(String),
    Vote(Vote),
    Entry(Entry),
    TruncateAfter(Option<LogId>),
    Committed(LogId),
    Snapshot(Snapshot),
    Purge(LogId),
}

#[derive(Default)]
struct State {
    exists: bool,
    cluster_id: Option<String>,
    vote: Option<Vote>,
    entries: VecDeque<Entry>,
    purged: Option<LogId>,
    committed: Option<LogId>,
    snapshot: Option<Snapshot>,
    /// These go out with the next write.
    unwritten: Vec<Change>,
    deferring: bool,
}

struct Job {
    changes: Vec<Change>,
    /// The whole state after them, to start the file anew with.
    whole: Option<Vec<Change>>,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Store {
    pub fn path_in(dir: &Path) -> PathBuf {
        file::path_in(dir)
    }

    pub async fn open(host: Host, dir: PathBuf) -> io::Result<Self> {
        let opener = host.clone();
        let (file, state) = host
            .blocking(move || {
                let (file, frames) = FrameFile::open(opener, &dir)?;
                let mut state = State { exists: !frames.is_empty(), ..State::default() };
                for frame in frames {
                    decode::<Vec<Change>>(&frame)?
                        .into_iter()
                        .for_each(|change| state.apply(change));
                }
                io::Result::Ok((file, state))
            })
            .await?;
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(write_jobs(host, file, queue));
        Ok(Self { state: Arc::new(Mutex::new(state)), jobs, settling: Arc::default() })
    }

    /// Whether the file was there at the start.
    pub fn existed(&self) -> bool {
        self.state.lock().exists
    }

    pub fn cluster_id(&self) -> Option<String> {
        self.state.lock().cluster_id.clone()
    }

    /// Becomes a part of that cluster, unless it is of another. Durable with the next write.
    pub fn adopt(&self, cluster_id: &str) -> bool {
        let mut state = self.state.lock();
        if state.cluster_id.is_none() {
            state.record(Change::Cluster(cluster_id.to_owned()));
        }
        state.cluster_id.as_deref() == Some(cluster_id)
    }

    /// Forgets a cluster id that no entry has followed. Its founder may be gone for good, and the
    /// other founders could not start again while this node reports a cluster.
    pub fn disown_if_empty(&self) {
        let mut state = self.state.lock();
        if state.entries.is_empty() && state.snapshot.is_none() {
            state.cluster_id = None;
        }
    }

    /// Reports writes as durable without making them, until [`Store::settle`]. That is safe for
    /// as long as nothing leaves the process, and lets a lone node start on a single sync.
    pub fn defer(&self) {
        self.state.lock().deferring = true;
    }

    pub async fn settle(&self) -> io::Result<()> {
        let _settling = self.settling.lock().await;
        let deferred = mem::take(&mut self.state.lock().deferring);
        if deferred { self.flush().await } else { Ok(()) }
    }

    /// Makes every change so far durable.
    pub async fn flush(&self) -> io::Result<()> {
        self.write([], false).await
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        self.state.lock().snapshot.clone()
    }

    pub fn snapshot_bytes(&self) -> usize {
        self.state.lock().snapshot.as_ref().map_or(0, |snapshot| snapshot.image.len())
    }

    /// Keeps a snapshot of our own log. It becomes durable when it first replaces entries.
    pub fn keep_snapshot(&self, snapshot: Snapshot) {
        self.state.lock().apply(Change::Snapshot(snapshot));
    }

    pub async fn install_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        self.write([Change::Snapshot(snapshot)], true).await
    }

    /// The first entries of `start..end`; none if `start` has been purged.
    pub fn read(&self, start: u64, end: u64) -> Vec<Entry> {
        let state = self.state.lock();
        let Some(skipped) = start.checked_sub(state.first_index()) else { return Vec::new() };
        let mut bytes = 0;
        let wanted = |entry: &&Entry| {
            let first = bytes == 0;
            bytes += entry_size(entry);
            entry.log_id.index < end && (first || bytes <= MAX_READ_BYTES)
        };
        state.entries.iter().skip(skipped as usize).take_while(wanted).cloned().collect()
    }

    async fn write(
        &self,
        changes: impl IntoIterator<Item = Change>,
        replaces: bool,
    ) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.submit(changes, replaces, Box::new(|result| drop(sender.send(result))));
        receiver.await.unwrap_or_else(|_| Err(writer_gone()))
    }

    fn submit(
        &self,
        changes: impl IntoIterator<Item = Change>,
        replaces: bool,
        done: Box<dyn FnOnce(io::Result<()>) + Send>,
    ) {
        let mut state = self.state.lock();
        changes.into_iter().for_each(|change| state.record(change));
        if state.deferring && !replaces {
            return done(Ok(()));
        }
        let (changes, whole) =
            (mem::take(&mut state.unwritten), replaces.then(|| state.as_changes()));
        if let Err(mpsc::error::SendError(job)) = self.jobs.send(Job { changes, whole, done }) {
            (job.done)(Err(writer_gone()));
        }
    }
}

fn writer_gone() -> io::Error {
    io::Error::other("an earlier write to the quorum's log failed")
}

/// Ends at the first failure: nothing written after it could be trusted.
async fn write_jobs(host: Host, file: FrameFile, mut queue: mpsc::UnboundedReceiver<Job>) {
    let file = Arc::new(Mutex::new(file));
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, usize::MAX).await > 0 {
        let replacing = jobs.iter().rposition(|job| job.whole.is_some());
        let whole = replacing.map(|at| {
            let later = jobs[at + 1..].iter().flat_map(|job| &job.changes);
            encode(&jobs[at].whole.iter().flatten().chain(later).collect::<Vec<_>>())
        });
        let changes: Vec<_> = jobs.iter().flat_map(|job| &job.changes).collect();
        let result = if changes.is_empty() && whole.is_none() {
            Ok(())
        } else {
            let body = encode(&changes);
            write_frame(&host, &file, body, whole).await
        };
        for job in jobs.drain(..) {
            (job.done)(
                result.as_ref().copied().map_err(|error| io::Error::other(error.to_string())),
            );
        }
        if result.is_err() {
            return;
        }
    }
}

async fn write_frame(
    host: &Host,
    file: &Arc<Mutex<FrameFile>>,
    body: Bytes,
    whole: Option<Bytes>,
) -> io::Result<()> {
    loop {
        let (file, body, whole) = (file.clone(), body.clone(), whole.clone());
        let write = move || {
            let mut file = file.lock();
            // On a full disk the file goes on growing into its reserve, until the next snapshot.
            match whole.filter(|whole| file.has_room_for(whole)) {
                Some(whole) => file.replace(&whole),
                None => file.append(&body),
            }
        };
        match host.blocking(write).await {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                tracing::warn!(
                    "The disk is full: cluster metadata cannot change until there is room"
                );
                tokio::time::sleep(FULL_DISK_RETRY).await;
            }
            result => return result,
        }
    }
}

impl State {
    fn record(&mut self, change: Change) {
        if matches!(
            (&change, self.unwritten.last()),
            (Change::Committed(_), Some(Change::Committed(_)))
        ) {
            self.unwritten.pop();
        }
        // Entries go only together with our own snapshot of them, which is written when the file
        // starts anew. A purge beyond the entries follows a snapshot that was written as a change.
        let is_own_purge = matches!(&change, Change::Purge(last) if self.holds(last));
        self.unwritten.extend((!is_own_purge).then(|| change.clone()));
        self.apply(change);
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Cluster(id) => self.cluster_id = Some(id),
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Entry(entry) => self.entries.push_back(entry),
            Change::TruncateAfter(last) => {
                self.entries
                    .retain(|entry| last.is_some_and(|last| entry.log_id.index <= last.index));
            }
            Change::Committed(id) => self.committed = Some(id),
            Change::Snapshot(snapshot) => {
                // One that was being built may finish after a later one has arrived.
                if self.snapshot.as_ref().is_none_or(|kept| kept.last <= snapshot.last) {
                    self.snapshot = Some(snapshot);
                }
            }
            Change::Purge(last) => {
                self.entries.retain(|entry| entry.log_id.index > last.index);
                self.purged = Some(last);
            }
        }
    }

    fn as_changes(&self) -> Vec<Change> {
        let singles = [
            self.cluster_id.clone().map(Change::Cluster),
            self.vote.map(Change::Vote),
            self.snapshot.clone().map(Change::Snapshot),
            self.purged.map(Change::Purge),
            self.committed.map(Change::Committed),
        ];
        singles
            .into_iter()
            .flatten()
            .chain(self.entries.iter().cloned().map(Change::Entry))
            .collect()
    }

    fn holds(&self, id: &LogId) -> bool {
        let at = id.index.checked_sub(self.first_index());
        at.and_then(|at| self.entries.get(at as usize)).is_some_and(|entry| entry.log_id == *id)
    }

    fn first_index(&self) -> u64 {
        self.entries.front().map_or(u64::MAX, |entry| entry.log_id.index)
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let state = self.state.lock();
        let within = |entry: &Entry| range.contains(&entry.log_id.index);
        let from_start = (range.start_bound(), std::ops::Bound::Unbounded);
        let skipped =
            state.entries.partition_point(|entry| !from_start.contains(&entry.log_id.index));
        Ok(state.entries.range(skipped..).take_while(|entry| within(entry)).cloned().collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.read(start, end))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.lock().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state.lock();
        let last_log_id = state.entries.back().map(|entry| entry.log_id).or(state.purged);
        Ok(LogState { last_purged_log_id: state.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write([Change::Vote(*vote)], false).await
    }

    /// Not worth a write of its own: it only lets a restart begin from a later image.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        if let Some(id) = committed {
            self.state.lock().record(Change::Committed(id));
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.state.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let done = Box::new(|result| callback.io_completed(result));
        self.submit(entries.into_iter().map(Change::Entry), false, done);
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write([Change::TruncateAfter(last)], false).await
    }

    /// Does not wait for the disk: until the new file is in place, the old one is as good.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.submit([Change::Purge(last)], true, Box::new(drop));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
