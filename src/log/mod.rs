//! Partition logs on disk: segments, indexes, producer state, recovery, retention and compaction.
//!
//! An append only touches memory: the log's `tail`, and the journal of the `volume` (one of
//! `log.dirs`) that holds the log. The volume's tasks then write and sync many appends at once,
//! and write the segments behind. Its catalog says how much of each log is known to be on the
//! device; `recovery` reads only what lies beyond. `docs/storage.md` has the formats and the
//! order of every step.
//!
//! Locks are taken in this order: a volume's `upkeep`, the group that it is writing, its catalog,
//! a log's `layout`, its `writing` or `syncing`, its state, a volume's queues. The reactor takes
//! only the last two, which are never held across a disk call.

mod append;
mod check;
mod cleaner;
mod cut;
mod data_dirs;
mod epochs;
mod fault;
mod files;
mod flush;
mod index;
mod open_files;
mod partition_log;
mod producers;
mod read;
mod recovery;
mod reindex;
mod relocate;
mod retention;
mod salvage;
mod scanner;
mod search;
mod segment;
mod snapshot;
mod store;
mod summary;
mod tail;
#[cfg(test)]
mod tests;
mod truncate;
mod volume;

pub use append::{Appended, Origin, Wait};
pub use check::{Remedy, check};
pub use cut::keep_cut;
pub use data_dirs::{DataDirs, IDENTITY, encode_id, refuse_foreign};
pub use files::{PARTITION_METADATA, partition_metadata};
pub use open_files::OpenFile;
pub use partition_log::{Log, Observer};
pub use read::{AbortedTxn, Read, ReadRequest, SENDFILE_LEN};
pub use search::TimestampOffset;
pub use store::{DirDescription, LogStore};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
