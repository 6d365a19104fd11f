//! Waiting for appends. One request waits once, however many partitions it wrote to.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::error::ErrorCode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    None,
    /// Written by the leader.
    Leader,
    /// Synced on every in-sync replica.
    All,
}

/// Each successful append takes the next slot, starting from 0.
pub struct Commit {
    pub(super) acks: Acks,
    replicated: AtomicBool,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Default)]
struct Slots {
    /// A slot that is still waiting holds what its request would be told on giving up.
    results: SmallVec<[Result<(), ErrorCode>; 4]>,
    waiting: usize,
    waker: Option<Waker>,
}

impl Commit {
    pub fn new(acks: Acks) -> Self {
        Self { acks, replicated: AtomicBool::new(false), slots: Arc::default() }
    }

    pub async fn wait(&self) {
        poll_fn(|cx| {
            let mut slots = self.slots.lock();
            if slots.waiting == 0 {
                return Poll::Ready(());
            }
            slots.waker = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// REQUEST_TIMED_OUT while the slot still waits.
    pub fn result(&self, slot: usize) -> Result<(), ErrorCode> {
        self.slots.lock().results[slot]
    }

    /// Every slot's result, in order.
    pub fn results(self) -> impl Iterator<Item = Result<(), ErrorCode>> {
        self.slots.lock().results.clone().into_iter()
    }

    /// Whether any of its appends went to a partition that has followers.
    pub fn is_replicated(&self) -> bool {
        self.replicated.load(Ordering::Relaxed)
    }

    pub(super) fn set_replicated(&self) {
        self.replicated.store(true, Ordering::Relaxed);
    }

    pub(super) fn add_finished(&self, result: Result<(), ErrorCode>) {
        self.slots.lock().results.push(result);
    }
}

/// The appends of one partition that wait for an offset to be reached, oldest first.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<Waiter>);

struct Waiter {
    end_offset: i64,
    slots: Arc<Mutex<Slots>>,
    slot: usize,
}

impl Waiters {
    pub fn add(&mut self, commit: &Commit, end_offset: i64, reached: i64) {
        if end_offset <= reached {
            return commit.add_finished(Ok(()));
        }
        let mut slots = commit.slots.lock();
        self.0.push_back(Waiter {
            end_offset,
            slots: commit.slots.clone(),
            slot: slots.results.len(),
        });
        slots.results.push(Err(ErrorCode::RequestTimedOut));
        slots.waiting += 1;
    }

    pub fn release(&mut self, reached: i64) {
        while let Some(waiter) = self.0.pop_front_if(|waiter| waiter.end_offset <= reached) {
            waiter.finish(Ok(()));
        }
    }

    pub fn fail(&mut self, error: ErrorCode) {
        std::mem::take(&mut self.0).into_iter().for_each(|waiter| waiter.finish(Err(error)));
    }
}

impl Waiter {
    fn finish(self, result: Result<(), ErrorCode>) {
        let mut slots = self.slots.lock();
        slots.results[self.slot] = result;
        slots.waiting -= 1;
        if slots.waiting == 0
            && let Some(waker) = slots.waker.take()
        {
            waker.wake();
        }
    }
}
