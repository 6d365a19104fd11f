//! From a frame to its handler, and from the handler's answer to bytes.

use std::future::ready;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::table::{self, Api, Handler};
use super::{Context, Node, Session, api_versions};
use crate::host::Chunk;
use crate::metadata::Metadata;
use crate::security::{Login, Operation, Principal, QuotaKind, Resource};
use crate::wire::{self, ENVELOPE_API_KEY, Envelope, QUORUM_API_KEY, REQUEST_PREFIX_BYTES};

/// A response's frame, or nothing at all for `acks=0`.
pub type Reply = SmallVec<[Chunk; 1]>;

/// A request that has begun. An error closes the connection.
pub type Pending = BoxFuture<'static, io::Result<Reply>>;

/// What a handler may answer with.
pub(super) trait Respond {
    fn into_reply(self, cx: &Context) -> io::Result<Reply>;
}

impl<T: Encodable + HeaderVersion> Respond for T {
    fn into_reply(self, cx: &Context) -> io::Result<Reply> {
        encode(&self, cx.version, cx.correlation_id)
    }
}

fn encode<T: Encodable + HeaderVersion>(
    response: &T,
    version: i16,
    correlation_id: i32,
) -> io::Result<Reply> {
    let mut frame = Vec::with_capacity(128);
    wire::encode_response(&mut frame, response, version, correlation_id)?;
    Ok(smallvec![Chunk::Memory(frame.into())])
}

pub struct Route {
    target: Target,
    version: i16,
    correlation_id: i32,
}

enum Target {
    Api(&'static Api),
    /// An ApiVersions of a version that we do not know, so its body cannot be read.
    UnknownApiVersions,
    Quorum,
    Envelope,
}

impl Route {
    pub fn of(mut frame: &[u8], session: &Session) -> io::Result<Self> {
        let (key, version) = (frame.try_get_i16()?, frame.try_get_i16()?);
        let correlation_id = frame.try_get_i32()?;
        if !session.login.admits(key, Instant::now()) {
            return Err(io::Error::other("the client has not logged in, or its login has expired"));
        }
        let target = match table::find(key, &session.listener) {
            Some(api) if (api.versions.min..=api.versions.max).contains(&version) => {
                Target::Api(api)
            }
            Some(api) if api.key == ApiKey::ApiVersions => Target::UnknownApiVersions,
            None if key == QUORUM_API_KEY && session.listener.controller => Target::Quorum,
            None if key == ENVELOPE_API_KEY => Target::Envelope,
            _ => {
                let cause = format!("this listener does not serve version {version} of API {key}");
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
        };
        Ok(Self { target, version, correlation_id })
    }

    /// `None` for Klamm's own requests.
    pub fn key(&self) -> Option<ApiKey> {
        match self.target {
            Target::Api(api) => Some(api.key),
            _ => None,
        }
    }

    /// Whether it may begin while earlier pipelined requests wait for the disk or for followers.
    pub fn is_pipelined(&self) -> bool {
        matches!(self.target, Target::Api(Api { handler: Handler::Pipelined(_), .. }))
    }

    /// Whether it is only a wait, which can end with its connection.
    pub fn is_long_poll(&self) -> bool {
        matches!(self.target, Target::Api(Api { key: ApiKey::Fetch, .. }))
    }

    /// Whether anybody may send it to a node that has not caught up. A lone controller that is
    /// listed by its address has to identify itself before it can.
    fn is_introduction(&self, frame: &[u8]) -> bool {
        match self.target {
            Target::Api(api) => matches!(
                api.key,
                ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate
            ),
            Target::UnknownApiVersions => true,
            Target::Quorum => Metadata::only_identifies(&frame[REQUEST_PREFIX_BYTES..]),
            Target::Envelope => false,
        }
    }

    /// Returns once the next request of the connection may begin, if both are pipelined.
    pub async fn start(
        &self,
        node: &Arc<Node>,
        session: &Arc<Session>,
        mut frame: Bytes,
    ) -> io::Result<Pending> {
        // The other listeners serve nothing until the node is ready.
        if session.listener.controller
            && !node.security.knows_rights_of(session.login.principal())
            && !self.is_introduction(&frame)
        {
            return Err(io::Error::other(format!(
                "{:?} is not in super.users, and this node has not caught up with the ACLs yet",
                session.login.principal()
            )));
        }
        let &Self { version, correlation_id, .. } = self;
        let (node, session) = (node.clone(), session.clone());
        let mut cx = Context {
            node,
            session,
            version,
            client_id: Default::default(),
            correlation_id,
            frame_bytes: frame.len(),
            throttle_time_ms: 0.into(),
        };
        match self.target {
            Target::Api(api) => {
                let header: RequestHeader =
                    wire::decode(&mut frame, (api.header_version)(version))?;
                cx.client_id = header.client_id.unwrap_or_default();
                if self.is_long_poll() {
                    // As a slice it would keep the whole frame for as long as the request waits.
                    cx.client_id = cx.client_id.to_string().into();
                }
                if api.key == ApiKey::Produce {
                    cx.charge(QuotaKind::Produce, frame.len() as f64);
                }
                match api.handler {
                    Handler::Serial(start) => Ok(start(cx, frame)),
                    Handler::Pipelined(start) => start(cx, frame).await,
                }
            }
            Target::UnknownApiVersions => {
                Ok(ready(encode(&api_versions::unsupported(), 0, correlation_id)).boxed())
            }
            Target::Quorum => Ok(quorum(cx, frame.slice(REQUEST_PREFIX_BYTES..)).boxed()),
            Target::Envelope => Ok(on_behalf(cx, frame)),
        }
    }
}

/// Serves a request that another broker makes for one of its users, with that user's rights.
///
/// Kafka's Envelope asks only for ClusterAction, but is served on controller listeners alone.
/// Clients can reach this one, so the sender must be a user who gains nothing by another's name.
fn on_behalf(cx: Context, mut frame: Bytes) -> Pending {
    Box::pin(async move {
        let Session { listener, local, login, .. } = &*cx.session;
        if cx.node.config.get().inter_broker_listener().is_none_or(|l| l.name != listener.name) {
            return Err(io::Error::other(
                "only the inter-broker listener takes forwarded requests",
            ));
        }
        let sender = login.principal();
        if !cx.node.security.is_unrestricted(sender) {
            let cause = format!("{sender:?} is not in super.users, so it cannot act for others");
            tracing::info!(peer = %cx.session.peer, "Denied: {cause}");
            return Err(io::Error::other(cause));
        }
        let Envelope { user, peer } = Envelope::open(&mut frame)?;
        let login = Login::settled(Principal::user(&user));
        let session = Arc::new(Session::new(listener.clone(), *local, peer, login));
        let route = Route::of(&frame, &session)?;
        route.key().ok_or_else(|| io::Error::other("only Kafka's requests can be forwarded"))?;
        let reply = route.start(&cx.node, &session, frame).await?.await;
        // The user's session ends here, so its pause falls to the connection that carries it.
        if let Some(until) = session.throttle.paused_until() {
            cx.session.throttle.pause(until);
        }
        reply
    })
}

async fn quorum(cx: Context, request: Bytes) -> io::Result<Reply> {
    cx.authorize(Operation::ClusterAction, Resource::Cluster).map_err(io::Error::other)?;
    let body = cx.node.metadata.serve_quorum(request).await;
    let mut frame = Vec::with_capacity(8 + body.len());
    wire::start_response(&mut frame, cx.correlation_id, false);
    frame.put_slice(&body);
    wire::finish_frame(&mut frame, 0)?;
    Ok(smallvec![Chunk::Memory(frame.into())])
}
