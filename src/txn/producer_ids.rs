//! Hands out producer ids from blocks that the controller reserves for this node.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::error::ErrorCode;
use crate::metadata::Metadata;

const BLOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ProducerIds {
    /// What is left of it is abandoned at a restart, so that no id is ever given twice.
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    /// Without a controller the error is the one that Kafka gives, which clients retry.
    pub async fn next(&self, metadata: &Metadata) -> Result<i64, ErrorCode> {
        let take = async {
            let mut block = self.block.lock().await;
            if block.is_empty() {
                *block = metadata.allocate_producer_ids().await.ok()?;
            }
            block.next()
        };
        let id = tokio::time::timeout(BLOCK_TIMEOUT, take).await;
        id.ok().flatten().ok_or(ErrorCode::CoordinatorLoadInProgress)
    }
}
