//! Applies committed entries to the image, and publishes the result.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, SnapshotMeta};
use tokio::sync::watch;

use super::{Entry, LogId, Membership, Snapshot, Store, Types, decode, encode, entry_size};
use crate::host::Host;
use crate::metadata::controller::Process;
use crate::metadata::image::Image;
use crate::metadata::records::Record;

/// A log this short is not worth a snapshot, however small the image.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 1 << 20;

/// Sees each image before anyone else does.
pub type Listener = Box<dyn Fn(&Arc<Image>) + Send + Sync>;

/// Has one writer at a time: Raft on a controller, the heartbeat loop on any other node.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    host: Host,
    store: Store,
    process: Process,
    applied: ArcSwap<Applied>,
    images: watch::Sender<Arc<Image>>,
    listener: OnceLock<Listener>,
    broker_epoch: OnceLock<i64>,
    bytes_since_snapshot: AtomicUsize,
}

#[derive(Clone, Default)]
struct Applied {
    last: Option<LogId>,
    membership: Arc<Membership>,
    image: Arc<Image>,
}

impl Machine {
    pub fn new(host: Host, store: Store, process: Process) -> io::Result<Self> {
        let snapshot = store.snapshot();
        let machine = Self(Arc::new(Shared {
            host,
            store,
            process,
            applied: ArcSwap::default(),
            images: watch::Sender::default(),
            listener: OnceLock::new(),
            broker_epoch: OnceLock::new(),
            bytes_since_snapshot: AtomicUsize::new(0),
        }));
        snapshot.map_or(Ok(()), |snapshot| machine.restore(&snapshot))?;
        Ok(machine)
    }

    /// Shows `listener` the current image, then each later one.
    pub fn listen(&self, listener: Listener) {
        self.0.listener.get_or_init(|| listener)(&self.image());
    }

    pub fn image(&self) -> Arc<Image> {
        self.0.applied.load().image.clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.0.images.subscribe()
    }

    /// Resolves once the image reflects `offset` entries.
    pub async fn reached(&self, offset: u64) {
        let _ = self.subscribe().wait_for(|image| image.offset >= offset).await;
    }

    pub fn membership(&self) -> Arc<Membership> {
        self.0.applied.load().membership.clone()
    }

    pub fn broker_epoch(&self) -> Option<i64> {
        self.0.broker_epoch.get().copied()
    }

    /// Says yes once each time that the log has outgrown the image, so the work of snapshots
    /// stays proportional to the work of changes.
    pub fn wants_snapshot(&self) -> bool {
        let limit = self.0.store.snapshot_bytes().max(MIN_BYTES_BETWEEN_SNAPSHOTS);
        let reset = |bytes| (bytes > limit).then_some(0);
        self.0.bytes_since_snapshot.fetch_update(Relaxed, Relaxed, reset).is_ok()
    }

    pub async fn snapshot(&self) -> Snapshot {
        let Applied { last, membership, image } = Applied::clone(&self.0.applied.load());
        let image = self.0.host.blocking(move || encode(&image)).await;
        Snapshot { last, membership: Membership::clone(&membership), image }
    }

    pub fn restore(&self, snapshot: &Snapshot) -> io::Result<()> {
        let membership = Arc::new(snapshot.membership.clone());
        self.publish(snapshot.last, membership, decode(&snapshot.image)?);
        Ok(())
    }

    pub fn advance(&self, entries: Vec<Entry>) -> io::Result<()> {
        let Applied { mut last, mut membership, image } = Applied::clone(&self.0.applied.load());
        let mut image = Image::clone(&image);
        for entry in entries {
            self.0.bytes_since_snapshot.fetch_add(entry_size(&entry), Relaxed);
            last = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(new) => membership = Arc::new(Membership::new(last, new)),
                EntryPayload::Normal(batch) => {
                    decode::<Vec<Record>>(&batch.0)?.iter().for_each(|record| image.apply(record));
                }
            }
        }
        self.publish(last, membership, image);
        Ok(())
    }

    fn publish(&self, last: Option<LogId>, membership: Arc<Membership>, mut image: Image) {
        let Shared { store, process, applied, images, listener, broker_epoch, .. } = &*self.0;
        image.offset = last.next_index();
        if image.cluster_id.is_empty() {
            image.cluster_id = store.cluster_id().unwrap_or_default().into();
        }
        if let Some(broker) = image.brokers.get(&process.id).filter(|b| b.process() == *process) {
            broker_epoch.get_or_init(|| broker.epoch);
        }
        let image = Arc::new(image);
        if let Some(listener) = listener.get() {
            listener(&image);
        }
        applied.store(Arc::new(Applied { last, membership, image: image.clone() }));
        images.send_replace(image);
    }
}

impl Snapshot {
    pub fn from_raft(meta: &SnapshotMetaOf<Types>, image: bytes::Bytes) -> Self {
        Self { last: meta.last_log_id, membership: meta.last_membership.clone(), image }
    }

    pub fn into_raft(self) -> SnapshotOf<Types, bytes::Bytes> {
        let meta = SnapshotMeta { last_log_id: self.last, last_membership: self.membership };
        openraft::Snapshot { meta, snapshot: self.image }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = bytes::Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let applied = self.0.applied.load();
        Ok((applied.last, Membership::clone(&applied.membership)))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        self.advance(entries)?;
        responders.into_iter().flatten().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        image: bytes::Bytes,
    ) -> io::Result<()> {
        let snapshot = Snapshot::from_raft(meta, image);
        self.restore(&snapshot)?;
        self.0.store.install_snapshot(snapshot).await
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, bytes::Bytes>>> {
        Ok(self.0.store.snapshot().map(Snapshot::into_raft))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = bytes::Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, bytes::Bytes>> {
        let snapshot = self.snapshot().await;
        self.0.store.keep_snapshot(snapshot.clone());
        Ok(snapshot.into_raft())
    }
}
