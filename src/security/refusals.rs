//! The log of refused operations, which a client without any rights must not be able to flood.

use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Operation, Principal, Resource};

const LINES_PER_SECOND: usize = 100;
const MAX_NAME_BYTES: usize = 256;

/// When the current second began, and the refusals since.
#[derive(Default)]
pub struct RefusalLog(Mutex<Option<(Instant, usize)>>);

impl RefusalLog {
    #[cold]
    pub fn note(
        &self,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
        on: Resource<'_>,
    ) {
        let now = Instant::now();
        let mut second = self.0.lock();
        let ended = second.take_if(|(began, _)| now - *began >= Duration::from_secs(1));
        let count = &mut second.get_or_insert((now, 0)).1;
        *count += 1;
        if *count > LINES_PER_SECOND {
            return;
        }
        drop(second);
        if let Some(left_out @ 1..) = ended.map(|(_, count)| count.saturating_sub(LINES_PER_SECOND))
        {
            tracing::info!("Denied {left_out} more operations, too many to list");
        }
        let resource = match on {
            Resource::Topic(name) => Resource::Topic(clip(name)),
            Resource::Group(name) => Resource::Group(clip(name)),
            Resource::TransactionalId(name) => Resource::TransactionalId(clip(name)),
            Resource::Cluster => Resource::Cluster,
        };
        tracing::info!(?principal, %peer, ?operation, ?resource, "Denied");
    }
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
