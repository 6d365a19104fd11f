//! Bugs that the simulation switches on, one at a time, to show that its checks catch them.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A restarted replica cuts its logs back to their high watermarks (as before KIP-101).
    TruncateToHighWatermark,
    FollowerReportsBeforeSync,
    NoDeduplication,
    CoordinatorRepliesBeforeCommit,
    /// A new coordinator does not take up the transactions that it finds.
    TransactionsNotResumed,
}

thread_local! {
    /// A simulation runs in one thread, so other tests are not affected.
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    pub fn plant(bug: Option<Self>) {
        PLANTED.set(bug);
    }

    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
