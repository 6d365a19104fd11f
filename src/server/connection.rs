//! One connection's pipeline: start what may start, wait, and send what has finished.

use std::collections::VecDeque;
use std::future::{poll_fn, ready};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::input::{FrameLimit, Input};
use super::output::Output;
use super::{Server, Traffic, before_login};
use crate::api::{Pending, Route, Session, answer_bare_token};
use crate::config::Config;
use crate::host::{Chunk, Socket};
use crate::memory::{HOLD_LIMIT, UNCHARGED_BYTES, Use, none_left, recalled};
use crate::wire::REQUEST_PREFIX_BYTES;

const MAX_IN_FLIGHT: usize = 256;
const MAX_IN_FLIGHT_BYTES: usize = 4 << 20;

struct Connection<'a> {
    server: &'a Server,
    session: Arc<Session>,
    socket: Socket,
    input: Input,
    output: Output,
    /// Several pipelined requests, or one that is not. Only the first is polled.
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
    /// No more will be read: the stream has ended, or went wrong.
    ended: bool,
    idle_limit: Duration,
}

struct InFlight {
    reply: Pending,
    bytes: usize,
    pipelined: bool,
    long_poll: bool,
    /// What to count it as, and when it began.
    counted: Option<(ApiKey, Instant)>,
}

pub async fn serve(
    server: &Server,
    socket: Socket,
    first: &[u8],
    session: Arc<Session>,
    login_by: Instant,
    stopping: &CancellationToken,
) -> io::Result<()> {
    let config = server.node.config.get();
    let max = config.socket_request_max_bytes as usize;
    let limit = FrameLimit {
        min: REQUEST_PREFIX_BYTES,
        max,
        key: "socket.request.max.bytes",
        logged_in: true,
    };
    let mut connection = Connection {
        server,
        session,
        socket,
        input: Input::new(server.buffers.clone(), limit, first),
        output: Output::default(),
        in_flight: VecDeque::new(),
        in_flight_bytes: 0,
        ended: false,
        idle_limit: idle_limit(&config),
    };
    if connection.session.login.is_pending() {
        // A bare token has no header, so it can be shorter than any request.
        let max = config.sasl_server_max_receive_size as usize;
        connection.input.limit =
            FrameLimit { min: 0, max, key: "sasl.server.max.receive.size", logged_in: false };
        let login = Box::pin(before_login(login_by, connection.log_in()));
        let Some(login) = stopping.run_until_cancelled(login).await else { return Ok(()) };
        login?;
        connection.input.limit = limit;
    }
    connection.run(stopping).await
}

pub fn idle_limit(config: &Config) -> Duration {
    let idle_ms = u64::try_from(config.connections_max_idle_ms).unwrap_or(u64::MAX);
    // Longer than this would overflow the clock.
    Duration::from_millis(idle_ms.min(1 << 40))
}

impl Connection<'_> {
    /// Serves one frame at a time until the client has logged in.
    async fn log_in(&mut self) -> io::Result<()> {
        while self.session.login.is_pending() {
            self.input.peek()?;
            let Some(frame) = self.input.take() else {
                if self.input.fill(&mut self.socket).await? {
                    continue;
                }
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            let reply = if self.session.login.expects_bare_token() {
                answer_bare_token(&self.session, &frame)
            } else {
                let route = Route::of(&frame, &self.session)?;
                route.start(&self.server.node, &self.session, frame).await?.await?
            };
            self.output.push(reply);
            self.reply().await?;
        }
        Ok(())
    }

    async fn run(mut self, stopping: &CancellationToken) -> io::Result<()> {
        let mut stop = pin!(stopping.cancelled());
        let mut active_at = Instant::now();
        // Set once and moved only when it fires, so that busy connections cost the timer nothing.
        let mut timer = pin!(sleep_until(active_at + self.idle_limit));
        loop {
            let started = self.start_requests().await;
            let paused_until = *started.as_ref().unwrap_or(&None);
            if let Err(error) = started {
                // Earlier requests are answered first, as they would be by Kafka.
                let reply = ready(Err(error)).boxed();
                self.in_flight.push_back(InFlight {
                    reply,
                    bytes: 0,
                    pipelined: false,
                    long_poll: false,
                    counted: None,
                });
                self.ended = true;
            }
            // A client over its quota is not read, so it is not seen to leave either.
            let paused = paused_until.is_some();
            if self.ended && !paused && self.in_flight.back().is_none_or(|last| last.long_poll) {
                return Ok(());
            }
            if let Some(until) = paused_until.filter(|&until| until < timer.deadline()) {
                timer.as_mut().reset(until);
            }
            if self.input.has_large_frame() {
                if let Some(until) = paused_until {
                    self.input.excuse(until);
                }
                let now = Instant::now();
                let due = self.input.may_hold_until().filter(|&until| until > now);
                let check_at = due.unwrap_or(now + HOLD_LIMIT);
                if check_at < timer.deadline() {
                    timer.as_mut().reset(check_at);
                }
            }

            tokio::select! {
                biased;
                finished = Self::finished(&mut self.in_flight, &mut self.in_flight_bytes, &mut self.output, &self.server.traffic) => {
                    self.reply().await?;
                    finished?;
                    active_at = Instant::now();
                }
                () = &mut stop => return self.finish_writes().await,
                more = self.input.fill(&mut self.socket), if !self.ended && !paused && self.input.wants_more() => {
                    self.ended = !more?;
                }
                () = &mut timer => {
                    let now = Instant::now();
                    self.recall_frame(now)?;
                    if !self.in_flight.is_empty() {
                        active_at = now;
                    } else if now >= active_at + self.idle_limit {
                        return Ok(());
                    }
                    timer.as_mut().reset(active_at + self.idle_limit.max(Duration::from_millis(1)));
                }
            }
        }
    }

    /// Fails if the next frame has held memory for too long, and others wait for it.
    fn recall_frame(&mut self, now: Instant) -> io::Result<()> {
        if self.input.may_hold_until().is_none_or(|until| now < until)
            || !self.server.node.budget.is_exhausted()
        {
            return Ok(());
        }
        match self.input.peek() {
            // No client can prolong a write, and a slow disk must not drop producers.
            Ok(Some(_)) if self.in_flight.back().is_some_and(|last| last.pipelined) => Ok(()),
            Ok(Some(_)) => Err(recalled("next request")),
            _ => Err(recalled("half-sent request")),
        }
    }

    /// Returns when to try again, if a quota holds the connection back.
    async fn start_requests(&mut self) -> io::Result<Option<Instant>> {
        // One reading of the clock serves all the requests that arrived together.
        let mut began = None;
        while self.in_flight.len() < MAX_IN_FLIGHT && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES {
            if self.in_flight.back().is_some_and(|last| !last.pipelined) {
                if matches!(self.input.peek(), Ok(Some(_))) {
                    self.session.next_request.notify_one();
                }
                break;
            }
            if let Some(until) = self.session.throttle.paused_until() {
                return Ok(Some(until));
            }
            let Some(frame) = self.input.peek()? else { break };
            let route = Route::of(frame, &self.session)?;
            let (bytes, pipelined, long_poll) =
                (frame.len(), route.is_pipelined(), route.is_long_poll());
            if !pipelined && !self.in_flight.is_empty() {
                break;
            }
            let Some(frame) = self.input.take() else { break };
            let counted = route.key().map(|key| (key, *began.get_or_insert_with(Instant::now)));
            let reply = route.start(&self.server.node, &self.session, frame).await?;
            self.in_flight.push_back(InFlight { reply, bytes, pipelined, long_poll, counted });
            self.in_flight_bytes += bytes;
        }
        Ok(None)
    }

    /// Waits for the oldest request, and moves every reply that is ready to the output.
    async fn finished(
        in_flight: &mut VecDeque<InFlight>,
        bytes: &mut usize,
        output: &mut Output,
        traffic: &Traffic,
    ) -> io::Result<()> {
        poll_fn(|cx| {
            let (mut result, mut now) = (Poll::Pending, None);
            while let Some(first) = in_flight.front_mut()
                && let Poll::Ready(reply) = first.reply.poll_unpin(cx)
            {
                if let (Some((key, began)), Ok(reply)) = (first.counted, &reply) {
                    let latency = *now.get_or_insert_with(Instant::now) - began;
                    traffic.count(key, first.bytes, reply.iter().map(Chunk::len).sum(), latency);
                }
                *bytes -= first.bytes;
                in_flight.pop_front();
                output.push(reply?);
                result = Poll::Ready(Ok(()));
            }
            result
        })
        .await
    }

    /// Sends what has finished. A failed login ends the connection, late enough to slow guessing.
    async fn reply(&mut self) -> io::Result<()> {
        if !self.session.login.has_failed() {
            return self.flush().await;
        }
        let delay_ms = self.server.node.config.get().connection_failed_authentication_delay_ms;
        sleep(Duration::from_millis(delay_ms as u64)).await;
        self.flush().await?;
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    async fn flush(&mut self) -> io::Result<()> {
        let (host, budget) = (&self.server.node.host, &self.server.node.budget);
        if let Some(sent) = self.output.send_some(&mut self.socket, host, budget).now_or_never() {
            sent?;
        }
        if self.output.is_empty()
            && let Some(flushed) = self.socket.flush().now_or_never()
        {
            return flushed;
        }

        let memory = self.output.memory_bytes();
        let chargeable = memory.saturating_sub(UNCHARGED_BYTES);
        let charge = budget.try_charge(chargeable, Use::Request);
        let overdraft = (charge.is_none() && chargeable > 0)
            .then(|| {
                budget.try_charge(chargeable, Use::Finishing).ok_or_else(|| none_left("reply"))
            })
            .transpose()?;
        // Requests make no progress meanwhile, so they keep their memory too.
        let holds_memory = memory > UNCHARGED_BYTES
            || self.input.may_hold_until().is_some()
            || !self.in_flight.is_empty();
        let started = Instant::now();
        let mut progress_at = started;
        loop {
            let step = async {
                if self.output.is_empty() {
                    return self.socket.flush().await.map(|()| true);
                }
                self.output.send_some(&mut self.socket, host, budget).await.map(|()| false)
            };
            match timeout(HOLD_LIMIT, step).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Ok(false)) => progress_at = Instant::now(),
                Ok(Err(error)) => return Err(error),
                Err(_) if progress_at.elapsed() >= self.idle_limit => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Err(_) => {}
            }
            if overdraft.is_some() || budget.is_exhausted() {
                self.output.release_copy();
                if holds_memory && started.elapsed() >= HOLD_LIMIT {
                    return Err(recalled("unread reply"));
                }
            }
        }
    }

    /// On a stop, writes that have begun are acknowledged. Anything else the client will retry.
    async fn finish_writes(&mut self) -> io::Result<()> {
        while self.in_flight.front().is_some_and(|first| first.pipelined) {
            Self::finished(
                &mut self.in_flight,
                &mut self.in_flight_bytes,
                &mut self.output,
                &self.server.traffic,
            )
            .await?;
            self.flush().await?;
        }
        Ok(())
    }
}
