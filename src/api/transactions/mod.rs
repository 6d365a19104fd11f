//! The requests of idempotent and transactional producers, and of `kafka-transactions`.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod write_txn_markers;

use crate::error::ErrorCode;

/// Clients from before PRODUCER_FENCED (KIP-588) know a fence as INVALID_PRODUCER_EPOCH.
fn for_client(error: ErrorCode, knows_producer_fenced: bool) -> ErrorCode {
    match error {
        ErrorCode::ProducerFenced if !knows_producer_fenced => ErrorCode::InvalidProducerEpoch,
        error => error,
    }
}
