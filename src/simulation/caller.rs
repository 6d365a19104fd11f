//! A client that knows no metadata. It stays with a node while that works and otherwise tries the
//! next, so it also talks to leaders that have been replaced and do not know it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::{Instant, sleep, timeout};

use super::FAULTY_TIME;
use super::cluster::{NODES, client_address};
use crate::error::ErrorCode;
use crate::wire::{Connection, Dialer};

const CALL_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_DELAY: Duration = Duration::from_millis(30);

pub struct Caller {
    dialer: Dialer,
    connections: BTreeMap<i32, Connection>,
    node: i32,
    /// Set when a request went unanswered. It may yet take effect, at any later time.
    pub left_a_stray: bool,
}

impl Caller {
    pub fn new(dialer: &Dialer) -> Self {
        let (dialer, connections) = (dialer.clone(), BTreeMap::new());
        Self { dialer, connections, node: NODES[0], left_a_stray: false }
    }

    /// Repeats a request until its error, which `code` finds, is not one that clients retry.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        let started = Instant::now();
        loop {
            match self.attempt(request, version, &code).await {
                Err(error) if is_retried(error) => {}
                // A replaced leader lacks the producer's latest batches. Real clients avoid it by
                // its epoch. If the error outlasts every fault, those batches are lost.
                Err(ErrorCode::OutOfOrderSequenceNumber) if started.elapsed() < 2 * FAULTY_TIME => {
                }
                outcome => return outcome,
            }
        }
    }

    /// Like [`Self::call`], for a request that no broker has reason to refuse.
    pub async fn insist<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let outcome = self.call(request, version, code).await;
        outcome.map_err(|error| anyhow!("a request with API key {} was refused: {error}", R::KEY))
    }

    /// Sends a request once. After an error the next one goes to another node.
    pub async fn attempt<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        let error = match self.ask(self.node, request, version).await {
            Some(response) => match ErrorCode::try_from_code(code(&response)) {
                Some(error) => error,
                None => return Ok(response),
            },
            None => ErrorCode::NetworkException,
        };
        tracing::debug!("node {} failed API key {}: {error}", self.node, R::KEY);
        self.node = self.node % NODES.len() as i32 + 1;
        sleep(RETRY_DELAY).await;
        Err(error)
    }

    pub async fn ask<R: Request>(
        &mut self,
        node: i32,
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        let mut connection = match self.connections.remove(&node) {
            Some(connection) => connection,
            None => timeout(CALL_TIMEOUT / 3, self.dialer.connect(&client_address(node)))
                .await
                .ok()?
                .ok()?,
        };
        let Ok(Ok(response)) = timeout(CALL_TIMEOUT, connection.call(request, version)).await
        else {
            self.left_a_stray = true;
            return None;
        };
        self.connections.insert(node, connection);
        Some(response)
    }
}

pub fn is_retried(error: ErrorCode) -> bool {
    // Kafka marks a corrupt message as retriable, but this network damages no bytes.
    (error.is_retriable() && error != ErrorCode::CorruptMessage)
        || error == ErrorCode::ConcurrentTransactions
}

pub fn text(text: impl ToString) -> StrBytes {
    text.to_string().into()
}

pub fn topic_name(name: &str) -> TopicName {
    text(name).into()
}
