//! What HTTP requests and responses take from the node's memory budget.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;

use super::reply::{Refusal, Response};
use crate::memory::{Budget, Charge, UNCHARGED_BYTES, Use};

/// A body that stays charged until its client has read it.
struct Unread {
    bytes: Bytes,
    _charge: Option<Charge>,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Makes what is `held` cover `bytes`. An HTTP client may be slow, so it never makes others wait.
pub fn cover(held: &mut Option<Charge>, budget: &Arc<Budget>, bytes: usize) -> Result<(), Refusal> {
    if Charge::cover(held, budget, bytes.saturating_sub(UNCHARGED_BYTES), Use::Parked) {
        return Ok(());
    }
    let message = "The node has no memory to spare (queued.max.request.bytes). Try again.";
    Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message))
}

pub async fn charge_until_read(
    budget: &Arc<Budget>,
    response: Response,
) -> Result<Response, Refusal> {
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await;
    let (bytes, mut charge) = (body.to_bytes(), None);
    cover(&mut charge, budget, bytes.len())?;
    Ok(Response::from_parts(head, Full::new(Bytes::from_owner(Unread { bytes, _charge: charge }))))
}
