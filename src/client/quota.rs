//! Quotas, for a client that cannot wait.
//!
//! A broker holds back the connection of a user who is over a quota (KIP-219). That paces a program,
//! but an HTTP request would time out on such a connection, or escape it on a new one.

use anyhow::Result;
use kafka_protocol::messages::ProduceRequest;

use super::Client;

#[derive(Debug, thiserror::Error)]
#[error("This user is over a quota. Try again in {seconds} s.")]
pub struct Throttled {
    pub seconds: u32,
}

impl Client {
    /// Fails with [`Throttled`] where another client would be made to wait.
    pub fn impatient(self) -> Self {
        Self { impatient: true, ..self }
    }

    /// Gives up a connection that is held back. The caller fails only if its request did nothing.
    pub(super) fn heed(&self, address: &str, throttle_time_ms: i32) -> Result<(), Throttled> {
        if !self.impatient || throttle_time_ms <= 0 {
            return Ok(());
        }
        self.idle.lock().remove(address);
        Err(Throttled { seconds: throttle_time_ms.unsigned_abs().div_ceil(1000) })
    }

    /// A leader stores records before it names the pause, so it is first asked with none.
    pub(super) async fn check_produce_quota(&self, address: &str) -> Result<()> {
        if self.impatient {
            let response = self.call(address, &ProduceRequest::default().with_acks(1), 11).await?;
            self.heed(address, response.throttle_time_ms)?;
        }
        Ok(())
    }
}
