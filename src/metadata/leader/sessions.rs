//! Who is alive: heartbeats, silence, and fencing.
//!
//! Fencing early or by mistake costs time, never safety, which rests on epochs.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::Leader;
use crate::metadata::controller::{Command, Process};
use crate::metadata::image::{Broker, Endpoint};
use crate::metadata::messages::{Fault, Heartbeat, Progress, Pulse, Quorum, Update};
use crate::metadata::node::{Node, millis};
use crate::metadata::quorum::{Member, Seat};
use crate::metadata::stopwatch::{Stopwatch, TICK};

/// How many session timeouts a node that is no live broker stays in the quorum's description.
const REMEMBERED_SESSIONS: u32 = 30;

/// The time that even a deposed leader gets to find its successor.
const GRACE: Duration = Duration::from_millis(500);

pub struct Session {
    progress: Progress,
    silence: Duration,
    /// The silence after which its next heartbeat is late.
    due: Duration,
    caught_up: bool,
}

impl Session {
    fn new(member: Member, silence: Duration) -> Self {
        Self { progress: Progress::unknown(member), silence, due: Duration::ZERO, caught_up: false }
    }

    fn is_late(&self) -> bool {
        self.silence >= self.due
    }
}

impl Progress {
    fn unknown(member: Member) -> Self {
        Self { member, offset: -1, heard_ms: -1, caught_up_ms: -1 }
    }
}

impl Broker {
    pub(super) fn member(&self) -> Member {
        Member { id: self.id, directory_id: self.directory_id }
    }
}

impl Leader {
    pub(super) async fn heartbeat(&self, node: &Node, beat: Heartbeat) -> Result<Pulse, Fault> {
        let wait = Duration::from_millis(beat.wait_ms).min(session_timeout(node) / 4);
        self.note(&beat, wait, node.host.now_ms());
        let image = node.machine.image();
        let broker = image.brokers.get(&beat.process.id).filter(|b| b.process() == beat.process);
        // The sender may have applied its registration before we have.
        let was_known = beat.broker_epoch.is_some_and(|epoch| epoch <= image.last_broker_epoch);
        let displaced = was_known && broker.is_none();
        if beat.caught_up && broker.is_some_and(|broker| broker.fenced && !broker.shutting_down) {
            tracing::info!("Broker {} is back", beat.process.id);
            self.propose(Command::Unfence(beat.process)).await?;
        }
        drop(image);

        // A node that has only just caught up gets to say so at once.
        let news = node.machine.reached(beat.offset.saturating_add(beat.caught_up.into()));
        if beat.process == node.process {
            news.await;
        } else {
            let _ = timeout(wait, news).await;
        }
        let offset = node.machine.image().offset;
        let mut update = None;
        if beat.wants_update && beat.offset < offset {
            let entries = node.store.read(beat.offset, offset);
            update = Some(if beat.offset == 0 || entries.is_empty() {
                Update::Snapshot(node.machine.snapshot().await)
            } else {
                Update::Entries(entries)
            });
        }
        Ok(Pulse { offset, update, displaced })
    }

    fn note(&self, beat: &Heartbeat, wait: Duration, now_ms: i64) {
        let mut sessions = self.sessions.lock();
        let before = sessions.get(&beat.process).map_or(-1, |old| old.progress.caught_up_ms);
        let progress = Progress {
            member: beat.member,
            offset: beat.offset as i64,
            heard_ms: now_ms,
            caught_up_ms: if beat.caught_up { now_ms } else { before },
        };
        let session = Session {
            progress,
            silence: Duration::ZERO,
            due: wait + TICK,
            caught_up: beat.caught_up,
        };
        sessions.insert(beat.process, session);
        self.heard.send_replace(());
    }

    /// Resolves once every other live broker has reported `offset`.
    pub(super) async fn applied_everywhere(&self, node: &Node, offset: u64) {
        let mut heard = self.heard.subscribe();
        let lags = |broker: &Broker| {
            let reported = self.sessions.lock().get(&broker.process()).map(|s| s.progress.offset);
            reported.is_none_or(|reported| reported < offset as i64)
        };
        while other_live_brokers(node).iter().any(lags) {
            let _ = heard.changed().await;
        }
    }

    /// Whether `member` is sending heartbeats and keeps up with the log.
    pub(super) fn is_current(&self, node: &Node, member: Member) -> bool {
        let current = |session: &Session| {
            session.progress.member == member
                && session.caught_up
                && session.silence < session_timeout(node)
        };
        member == node.me || self.sessions.lock().values().any(current)
    }

    pub(super) async fn expire_sessions(&self, node: &Node) {
        let mut deposed = node.signs.take_deposed();
        let mut stopwatch = Stopwatch::start();
        loop {
            let (limit, lap) = (session_timeout(node), stopwatch.lap());
            let mut expired = Vec::new();
            {
                let mut sessions = self.sessions.lock();
                sessions.values_mut().for_each(|session| session.silence += lap);
                sessions.retain(|process, session| {
                    *process == node.process || session.silence < limit * REMEMBERED_SESSIONS
                });
                for broker in other_live_brokers(node) {
                    // The silence that cost a broker the quorum's leadership counts here too.
                    let earlier =
                        deposed.take_if(|(id, _)| *id == broker.id).map_or(Duration::ZERO, |d| d.1);
                    let new =
                        || Session::new(broker.member(), earlier.min(limit.saturating_sub(GRACE)));
                    if sessions.entry(broker.process()).or_insert_with(new).silence >= limit {
                        expired.push(broker.process());
                    }
                }
            }
            deposed = None;
            join_all(
                expired
                    .into_iter()
                    .map(|process| self.fence(process, "its heartbeats have stopped")),
            )
            .await;
            self.tick(node).await;
        }
    }

    /// Tries the port of each broker whose heartbeat is late, which at first is all of them.
    pub(super) async fn probe_silent(&self, node: &Node) {
        loop {
            let mut late = other_live_brokers(node);
            late.retain(|broker| {
                self.sessions.lock().get(&broker.process()).is_none_or(Session::is_late)
            });
            join_all(late.iter().map(|broker| self.probe(node, broker.id))).await;
            self.tick(node).await;
        }
    }

    pub(super) async fn probe(&self, node: &Node, id: i32) {
        let Some(broker) = node.machine.image().live_broker(id).cloned() else { return };
        let seated = node.view.borrow().membership.get_node(&broker.member()).is_some();
        let address = node.peers.address(broker.member()).filter(|_| seated);
        if let Some(address) = address.or_else(|| broker.endpoints.first().map(Endpoint::address))
            && id != node.me.id
            && node.peers.refuses(&address).await
        {
            self.fence(broker.process(), "its port refuses connections").await;
        }
    }

    async fn fence(&self, process: Process, cause: &str) {
        if self.propose(Command::Fence(process)).await.is_ok_and(|decided| decided.answer.is_ok()) {
            tracing::warn!("Fenced broker {}: {cause}", process.id);
        }
    }

    /// Resolves when no majority has acknowledged this leader for longer than followers wait.
    pub(super) async fn watch_majority(&self, node: &Node) {
        let limit = millis(node.config.get().controller_quorum_fetch_timeout_ms) * 3 / 2;
        let (mut known, mut silence) = (None, Duration::ZERO);
        let mut stopwatch = Stopwatch::start();
        while silence < limit {
            self.tick(node).await;
            let acked = self.raft.as_leader().ok().and_then(|leader| leader.last_quorum_acked());
            let sole_voter = node.view.borrow().voters().into_iter().eq([node.me]);
            let lap = stopwatch.lap();
            silence = if acked != known || sole_voter { Duration::ZERO } else { silence + lap };
            known = acked;
        }
    }

    pub(super) fn describe(&self, node: &Node) -> Quorum {
        let high_watermark = node.machine.image().offset as i64;
        let now_ms = node.host.now_ms();
        let own = Progress {
            member: node.me,
            offset: high_watermark,
            heard_ms: now_ms,
            caught_up_ms: now_ms,
        };
        let mut heard: Vec<_> =
            self.sessions.lock().values().map(|session| session.progress).collect();
        heard.retain(|progress| progress.heard_ms >= 0 && progress.member.id != node.me.id);
        heard.push(own);
        // Of the runs of one node, only the latest.
        heard.sort_by_key(|progress| (progress.member.id, -progress.heard_ms));
        heard.dedup_by_key(|progress| progress.member.id);

        let view = node.view.borrow().clone();
        let voters = view.voters();
        let describe = |(member, seat): (&Member, &Seat)| {
            let progress = heard.iter().find(|progress| progress.member == *member);
            (progress.copied().unwrap_or(Progress::unknown(*member)), seat.endpoint.clone())
        };
        Quorum {
            leader: node.me.id,
            epoch: self.vote.leader_id.term as i32,
            high_watermark,
            voters: view
                .membership
                .nodes()
                .filter(|(m, _)| voters.contains(m))
                .map(describe)
                .collect(),
            observers: heard.iter().copied().filter(|p| !voters.contains(&p.member)).collect(),
        }
    }
}

fn session_timeout(node: &Node) -> Duration {
    millis(node.config.get().broker_session_timeout_ms)
}

/// All but the one in this process, which is as alive as the controller.
fn other_live_brokers(node: &Node) -> Vec<Broker> {
    let image = node.machine.image();
    let other = |broker: &&Broker| !broker.fenced && broker.process() != node.process;
    image.brokers.values().filter(other).cloned().collect()
}
