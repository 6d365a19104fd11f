//! A small Kafka client on the broker's own wire and record code, for the command line and
//! the web console.
//!
//! It speaks only the public protocol, so it works against Apache Kafka too. A call finds the
//! right broker by itself, and retries passing errors until the client's timeout.

mod bounds;
mod fetch;
mod groups;
mod health;
mod lag;
mod layout;
mod member;
mod offsets;
mod placement;
pub mod position;
mod produce;
mod quota;
mod reassign;
pub mod record_json;
mod topics;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kafka_protocol::messages::{ApiVersionsRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

pub use bounds::Bounds;
pub use fetch::Reader;
pub use groups::{Group, GroupSummary, NoSuchGroup};
pub use lag::{Lag, PartitionLag, total};
pub use layout::{Layout, Partition, TopicPartition};
pub use member::Member;
pub use offsets::{Offsets, Position};
pub use placement::Plan;
pub use produce::{NewRecord, Producer};
pub use quota::Throttled;

use crate::error::{ApiError, ErrorCode};
use crate::wire::{Connection, Dialer};

pub struct Client {
    dialer: Dialer,
    timeout: Duration,
    impatient: bool,
    /// Addresses to ask for metadata: the bootstrap servers, then the brokers that they named.
    known: Mutex<Vec<String>>,
    /// The one of them that is asked, until it fails.
    chosen: Mutex<Option<String>>,
    idle: Mutex<BTreeMap<String, Vec<Link>>>,
}

/// A connection, and the newest version of each request that its broker serves.
struct Link {
    connection: Connection,
    newest: BTreeMap<i16, i16>,
}

impl Client {
    /// Connects on first use.
    pub fn new(dialer: Dialer, bootstrap: Vec<String>, timeout: Duration) -> Self {
        let (chosen, idle) = Default::default();
        Self { dialer, timeout, impatient: false, known: Mutex::new(bootstrap), chosen, idle }
    }

    /// Fails at once, without retrying, if no bootstrap server answers.
    pub async fn connected(self) -> Result<Self> {
        // A listener that wants a login answers ApiVersions, and hangs up on the next request.
        self.metadata(Some(&[]), false).await?;
        Ok(self)
    }

    /// The address of a broker that answers, by preference the one that answered last time.
    async fn any_broker(&self) -> Result<String> {
        if let Some(address) = self.chosen.lock().clone() {
            return Ok(address);
        }
        let known = self.known.lock().clone();
        anyhow::ensure!(!known.is_empty(), "no broker address was given");
        let attempts = known.into_iter().map(|address| {
            Box::pin(async move { anyhow::Ok((self.open(&address).await?, address)) })
        });
        let ((link, address), _) = futures_util::future::select_ok(attempts).await?;
        self.release(&address, link);
        *self.chosen.lock() = Some(address.clone());
        Ok(address)
    }

    async fn open(&self, address: &str) -> Result<Link> {
        let open = async {
            let mut connection = self.dialer.connect(address).await?;
            let served = connection.call(&ApiVersionsRequest::default(), 0).await?.api_keys;
            let newest = served.iter().map(|api| (api.api_key, api.max_version)).collect();
            Ok(Link { connection, newest })
        };
        within(self.timeout, open).await.with_context(|| format!("cannot connect to {address}"))
    }

    fn release(&self, address: &str, link: Link) {
        self.idle.lock().entry(address.to_owned()).or_default().push(link);
    }

    /// One attempt, at `version` or the newest below it that the broker serves.
    async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        self.call_within(self.timeout, address, request, version).await
    }

    async fn call_within<R: Request>(
        &self,
        limit: Duration,
        address: &str,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        let outcome = self.exchange(limit, address, request, version).await;
        if outcome.as_ref().is_err_and(|error| error.is::<io::Error>()) {
            self.chosen.lock().take_if(|chosen| chosen == address);
        }
        outcome
    }

    async fn exchange<R: Request>(
        &self,
        limit: Duration,
        address: &str,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        let idle = self.idle.lock().get_mut(address).and_then(Vec::pop);
        let mut link = match idle {
            Some(link) => link,
            None => self.open(address).await?,
        };
        let served = link.newest.get(&R::KEY).ok_or_else(|| {
            let name = std::any::type_name::<R>().rsplit("::").next().unwrap_or_default();
            anyhow!(ApiError::new(
                ErrorCode::UnsupportedVersion,
                format!("{address} serves no {name}")
            ))
        })?;
        let call = link.connection.call(request, version.min(*served));
        let response =
            within(limit, call).await.with_context(|| format!("no reply from {address}"))?;
        self.release(address, link);
        Ok(response)
    }

    async fn call_any<R: Request>(&self, request: &R, version: i16) -> Result<R::Response> {
        self.call(&self.any_broker().await?, request, version).await
    }

    /// Repeats `attempt` while it fails for a reason that passes.
    async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut patience = Patience::new(self.timeout);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => patience.bear(error).await?,
            }
        }
    }

    /// The time that a broker is given for a change, so that its answer beats our own timeout.
    fn broker_timeout_ms(&self) -> i32 {
        i32::try_from(self.timeout.as_millis() / 2).unwrap_or(i32::MAX)
    }
}

/// Pauses between attempts, for longer each time, until a deadline.
struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    fn new(timeout: Duration) -> Self {
        Self { deadline: Instant::now() + timeout, pause: Duration::from_millis(2) }
    }

    /// Gives `error` back unless another attempt is worth making.
    async fn bear(&mut self, error: anyhow::Error) -> Result<()> {
        let passing = match (code_of(&error), error.downcast_ref::<io::Error>()) {
            (Some(code), _) => code.is_retriable(),
            (_, Some(error)) => !matches!(
                error.kind(),
                io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied
            ),
            _ => false,
        };
        if passing && self.pause().await { Ok(()) } else { Err(error) }
    }

    /// False once the time is up.
    async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(250));
        true
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}

pub fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<ApiError>().map(|error| error.code)
}

/// A reply's error fields as a result.
fn check(code: i16, message: Option<&StrBytes>) -> Result<(), ApiError> {
    let message = message.map(StrBytes::to_string).filter(|message| !message.is_empty());
    let Some(known) = ErrorCode::try_from_code(code) else { return Ok(()) };
    Err((code, message.or(explain(known).map(Into::into))).into())
}

/// Words for the refusals that users meet most, whose replies often carry none.
fn explain(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::TopicAuthorizationFailed => "No ACL allows this user that on the topic",
        ErrorCode::GroupAuthorizationFailed => "No ACL allows this user that on the group",
        ErrorCode::ClusterAuthorizationFailed => "No ACL allows this user that on the cluster",
        ErrorCode::GroupIdNotFound => "The group does not exist",
        ErrorCode::NonEmptyGroup => "The group has members. Stop its consumers first",
        ErrorCode::UnknownTopicOrPartition => "The topic or partition does not exist",
        _ => return None,
    })
}

/// The answer to a request that named one thing.
fn only<T>(answers: Vec<T>) -> Result<T> {
    answers.into_iter().next().context("the broker's reply is empty")
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// Nests a request's partitions under their topics.
fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics: BTreeMap<&str, Vec<T>> = BTreeMap::new();
    for (partition, item) in items {
        topics.entry(&partition.topic).or_default().push(item);
    }
    topics.into_iter().map(|(name, items)| (text(name).into(), items))
}
