//! Charging decoded requests to the memory budget. A field of two bytes may become a hundred, in
//! the request and again in the response that waits with it.

use std::io;

use bytes::Bytes;
use kafka_protocol::protocol::Decodable;
use tokio::time::timeout;

use super::Context;
use crate::memory::{self, Charge, UNCHARGED_BYTES, Use, WAIT_LIMIT};
use crate::wire;

const FIELD_BYTES: usize = 96;
const UNCHARGED_FIELDS: usize = 1024;

/// A request, with a charge if it is wide or keeps a large frame.
pub(super) type Decoded<T> = (T, Option<Charge>);

impl Context {
    pub(super) async fn decode<T: Decodable>(&self, mut body: Bytes) -> io::Result<Decoded<T>> {
        if self.frame_bytes <= UNCHARGED_FIELDS {
            return Ok((wire::decode(&mut body, self.version)?, None));
        }
        let budget = &self.node.budget;
        let bytes = {
            let (request, fields) = wire::decode_counting(&mut body.clone(), self.version)?;
            if fields <= UNCHARGED_FIELDS && self.frame_bytes <= UNCHARGED_BYTES {
                return Ok((request, None));
            }
            let bytes = budget.finishing_bytes().min(fields * FIELD_BYTES);
            if let Some(charge) = budget.try_charge(bytes, Use::Finishing) {
                return Ok((request, Some(charge)));
            }
            bytes
        };
        // Only the frame is held meanwhile.
        let waiting = Box::pin(timeout(WAIT_LIMIT, budget.charge(bytes, Use::Finishing)));
        let charge = waiting.await.map_err(|_| memory::none_left("request"))?;
        Ok((wire::decode(&mut body, self.version)?, Some(charge)))
    }
}
