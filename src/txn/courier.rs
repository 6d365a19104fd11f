//! Takes errands to other brokers. Those that queue up behind a call share the next one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::ErrorCode;
use crate::metadata::Metadata;
use crate::replica::Replicas;
use crate::wire::Connection;

/// A call is answered only when its slowest errand is, so one call at a time would let one
/// stalled partition hold up every transaction.
const MAX_CALLS_PER_BROKER: usize = 4;
/// Keeps a request within the receiver's decoding budget.
const MAX_ERRANDS_PER_CALL: usize = 500;
/// Longer than the receiver waits, so that a live broker's answer is always heard.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// A result for each of an errand's partitions.
pub type Verdicts = Vec<Result<(), ErrorCode>>;

pub fn verdict(error_code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(error_code).map_or(Ok(()), Err)
}

pub trait Errand: Send + 'static {
    type Request: Request<Response: Send> + Default + Send + Sync;
    const VERSION: i16;

    fn partition_count(&self) -> usize;

    fn add_to(&self, request: &mut Self::Request);

    /// Klamm answers errands, and their partitions, in the order of the request.
    fn verdicts(response: <Self::Request as Request>::Response) -> Vec<Verdicts>;
}

pub struct Courier<E>(Arc<Routes<E>>);

struct Routes<E> {
    replicas: Arc<Replicas>,
    metadata: Metadata,
    by_broker: Mutex<BTreeMap<i32, Route<E>>>,
}

struct Route<E> {
    queue: Vec<(E, oneshot::Sender<Verdicts>)>,
    idle: Vec<Connection>,
    callers: usize,
}

impl<E: Errand> Courier<E> {
    pub fn new(replicas: Arc<Replicas>, metadata: Metadata) -> Self {
        Self(Arc::new(Routes { replicas, metadata, by_broker: Mutex::default() }))
    }

    /// Queues `errand` within this call. If no answer comes, each verdict is NETWORK_EXCEPTION.
    pub fn send(&self, broker: i32, errand: E) -> impl Future<Output = Verdicts> + Send + use<E> {
        let count = errand.partition_count();
        let (sender, receiver) = oneshot::channel::<Verdicts>();
        self.0.route(broker, |route| {
            // With a queue, a caller is about to look at it, or all are busy.
            if route.queue.is_empty() && route.callers < MAX_CALLS_PER_BROKER {
                route.callers += 1;
                tokio::spawn(self.0.clone().call_while_queued(broker));
            }
            route.queue.push((errand, sender));
        });
        receiver.map(move |verdicts| match verdicts {
            Ok(verdicts) if verdicts.len() == count => verdicts,
            _ => vec![Err(ErrorCode::NetworkException); count],
        })
    }
}

impl<E: Errand> Routes<E> {
    fn route<T>(&self, broker: i32, act: impl FnOnce(&mut Route<E>) -> T) -> T {
        let new = || Route { queue: Vec::new(), idle: Vec::new(), callers: 0 };
        act(self.by_broker.lock().entry(broker).or_insert_with(new))
    }

    async fn call_while_queued(self: Arc<Self>, broker: i32) {
        while let Some(errands) = self.take_errands(broker) {
            let mut request = E::Request::default();
            let mut senders = Vec::with_capacity(errands.len());
            for (errand, sender) in errands {
                errand.add_to(&mut request);
                senders.push(sender);
            }
            let mut images = self.metadata.subscribe();
            let fenced = images.wait_for(|image| image.live_broker(broker).is_none()).map(drop);
            let call = tokio::time::timeout(CALL_TIMEOUT, self.call(broker, &request));
            let verdicts = tokio::select! {
                biased;
                verdicts = call => verdicts.unwrap_or_else(|elapsed| Err(elapsed.into())),
                // A frozen broker's partitions have new leaders long before the call times out.
                () = fenced => Err(io::Error::other("it is fenced")),
            };
            match verdicts {
                Ok(verdicts) => senders.into_iter().zip(verdicts).for_each(|(sender, verdicts)| {
                    let _ = sender.send(verdicts);
                }),
                Err(error) => tracing::debug!("a call to broker {broker} failed: {error}"),
            }
        }
    }

    /// `None` retires the caller.
    fn take_errands(&self, broker: i32) -> Option<Vec<(E, oneshot::Sender<Verdicts>)>> {
        self.route(broker, |route| {
            let count = route.queue.len().min(MAX_ERRANDS_PER_CALL);
            route.callers -= usize::from(count == 0);
            (count > 0).then(|| route.queue.drain(..count).collect())
        })
    }

    async fn call(&self, broker: i32, request: &E::Request) -> io::Result<Vec<Verdicts>> {
        let mut connection = self.connection(broker).await?;
        let response = connection.call(request, E::VERSION).await?;
        self.route(broker, |route| route.idle.push(connection));
        Ok(E::verdicts(response))
    }

    async fn connection(&self, broker: i32) -> io::Result<Connection> {
        while let Some(mut connection) = self.route(broker, |route| route.idle.pop()) {
            if connection.closed().now_or_never().is_none() {
                return Ok(connection);
            }
        }
        let address = self.replicas.broker_address(broker).ok_or(io::ErrorKind::NotFound)?;
        self.replicas.dialer().connect(&address).await
    }
}
