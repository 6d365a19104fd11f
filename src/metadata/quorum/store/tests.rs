use openraft::EntryPayload;
use uuid::Uuid;

use super::*;
use crate::host::{Disk, MemoryDisk};
use crate::metadata::quorum::{Batch, Member};

const ME: Member = Member { id: 1, directory_id: Uuid::nil() };

fn machine(seed: u64) -> (Arc<MemoryDisk>, Host) {
    let disk = Arc::new(MemoryDisk::new(seed));
    disk.create_dir(Path::new("/data")).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    (disk.clone(), Host::seeded(disk, seed))
}

async fn open(host: &Host) -> Store {
    Store::open(host.clone(), "/data".into()).await.unwrap()
}

fn contents(store: &Store) -> Bytes {
    encode(&store.state.lock().as_changes())
}

/// Makes one of the changes that Raft makes, and waits until it is durable.
async fn change(host: &Host, store: &mut Store, term: u64) -> io::Result<()> {
    let vote = Vote::new(term, ME);
    let last = store.get_log_state().await?.last_log_id;
    let first = store.state.lock().entries.front().map(|entry| entry.log_id);
    match (host.random() % 8, first) {
        (0, _) => store.save_vote(&vote).await,
        (1, Some(_)) => store.truncate_after(first).await,
        (2, Some(first)) => {
            let (membership, image) = (Membership::default(), encode(&term));
            store.keep_snapshot(Snapshot { last: Some(first), membership, image });
            store.purge(first).await?;
            store.flush().await
        }
        _ => {
            let log_id = LogId::new(vote.leader_id, last.map_or(0, |last| last.index + 1));
            let batch = Batch(vec![term as u8; host.random() as usize % 9000].into());
            store
                .write(
                    [Change::Entry(Entry { log_id, payload: EntryPayload::Normal(batch) })],
                    false,
                )
                .await
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_keeps_all_that_was_acknowledged() {
    for seed in 0..200 {
        let (disk, host) = machine(seed);
        let mut store = open(&host).await;
        for round in 0..5 {
            disk.crash_after(host.random() % 30);
            let mut acknowledged = contents(&store);
            for term in round * 100.. {
                if change(&host, &mut store, term).await.is_err() {
                    break;
                }
                acknowledged = contents(&store);
            }
            let in_doubt = contents(&store);
            if host.random().is_multiple_of(3) {
                disk.kill()
            } else {
                disk.power_loss()
            }
            let recovered = contents(&open(&host).await);
            assert!(recovered == acknowledged || recovered == in_doubt, "seed {seed}");

            // What a restart has seen may be promised, so it has to last.
            disk.power_loss();
            store = open(&host).await;
            assert!(contents(&store) == recovered, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deferred_changes_reach_the_disk_together_when_settled() {
    let (disk, host) = machine(1);
    let (mut store, before) = (open(&host).await, disk.operations());
    store.defer();
    store.adopt("cluster");
    store.save_vote(&Vote::new(1, ME)).await.unwrap();
    assert_eq!(disk.operations(), before);
    store.settle().await.unwrap();
    disk.power_loss();
    assert_eq!(contents(&open(&host).await), contents(&store));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_delays_a_write_and_a_failed_sync_ends_all_writing() {
    let (disk, host) = machine(1);
    let mut store = open(&host).await;
    let vote = |term| Vote::new(term, ME);
    store.save_vote(&vote(1)).await.unwrap();
    disk.set_capacity(disk.used());
    let delayed = tokio::time::timeout(FULL_DISK_RETRY * 3, store.save_vote(&vote(2))).await;
    assert!(delayed.is_err());
    disk.set_capacity(u64::MAX);
    store.flush().await.unwrap();
    assert_eq!(open(&host).await.read_vote().await.unwrap(), Some(vote(2)));

    disk.fail_syncs(true);
    assert!(store.save_vote(&vote(3)).await.is_err());
    disk.fail_syncs(false);
    assert!(store.save_vote(&vote(4)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn changes_go_on_for_a_while_on_a_full_disk_even_across_a_snapshot() {
    let (disk, host) = machine(1);
    let mut store = open(&host).await;
    let id = |index| LogId::new(Vote::new(1, ME).leader_id, index);
    let entry = |index| [Change::Entry(Entry { log_id: id(index), payload: EntryPayload::Blank })];
    store.write(entry(0), false).await.unwrap();
    store.write(entry(1), false).await.unwrap();
    disk.set_capacity(disk.used());
    let (membership, image) = (Membership::default(), vec![1; 1 << 20].into());
    store.keep_snapshot(Snapshot { last: Some(id(0)), membership, image });
    store.purge(id(0)).await.unwrap();
    for index in 2..100 {
        let write = tokio::time::timeout(FULL_DISK_RETRY / 2, store.write(entry(index), false));
        write.await.expect("no wait for room").unwrap();
    }
    disk.power_loss();
    assert_eq!(open(&host).await.read(0, 100).len(), 100);
}
