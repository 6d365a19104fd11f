//! Answers the messages that arrive on a controller listener.

use bytes::Bytes;
use openraft::raft::AppendEntriesRequest;

use super::forming;
use super::messages::{
    Envelope, Fault, Identify, InstallSnapshot, Message, PreVote, Request, Status,
};
use super::node::Node;
use super::quorum::{Types, decode, encode};

impl Node {
    pub async fn serve(&self, frame: Bytes) -> Bytes {
        let answer = async {
            let envelope = decode(&frame).map_err(|_| Fault::Stranger)?;
            // Nothing deferred may leave the process, whether in Raft's calls or in this reply.
            self.store.settle().await.map_err(stopped)?;
            let reply = self.open_envelope(envelope).await?;
            self.store.settle().await.map_err(stopped)?;
            Ok(reply)
        };
        answer.await.unwrap_or_else(|fault: Fault| encode(&Err::<(), _>(fault)))
    }

    pub fn status(&self) -> Status {
        let config = self.config.get();
        let leader = *self.leader.borrow();
        Status {
            member: self.me,
            process: self.process,
            cluster_id: self.store.cluster_id(),
            broker: config.is_broker(),
            list: forming::list_of(&config.voters),
            leads: self.leading.borrow().is_some(),
            leader_address: leader.and_then(|leader| self.peers.address(leader)),
        }
    }

    async fn open_envelope(&self, envelope: Envelope) -> Result<Bytes, Fault> {
        if let Request::Identify(_) = envelope.request {
            return Ok(reply::<Identify>(self.status()));
        }
        let Envelope { cluster_id, request, .. } = envelope;
        let welcome = match (&cluster_id, self.store.cluster_id()) {
            (None, _) => matches!(request, Request::Join(_)),
            // Only a membership that names this very directory can have sent it here.
            (Some(theirs), None) => {
                envelope.target == Some(self.me)
                    && (!carries_log(&request) || self.store.adopt(theirs))
            }
            (Some(theirs), Some(ours)) => *theirs == ours,
        };
        let raft = self.raft.as_ref().filter(|_| welcome && envelope.target == Some(self.me));
        let raft = raft.ok_or(Fault::Stranger)?;
        Ok(match request {
            Request::Append(append) => {
                if Some(append.vote) == self.view.borrow().vote {
                    self.signs.heard();
                }
                let result = raft.append_entries(append).await.map_err(stopped)?;
                reply::<AppendEntriesRequest<Types>>(result.map_err(Into::into))
            }
            Request::Vote(vote) => reply::<PreVote>(raft.vote(vote).await.map_err(stopped)?),
            Request::PreVote(PreVote(vote)) => {
                reply::<PreVote>(raft.pre_vote(vote).await.map_err(stopped)?)
            }
            Request::InstallSnapshot(InstallSnapshot { vote, snapshot }) => {
                let installed = raft.install_full_snapshot(vote, snapshot.into_raft()).await;
                reply::<InstallSnapshot>(installed.map_err(stopped)?)
            }
            Request::TransferLeader(transfer) => {
                let outcome = raft.handle_transfer_leader(transfer).await.map_err(stopped)?;
                reply::<openraft::raft::TransferLeaderRequest<Types>>(outcome)
            }
            request => self.lead(request).await?,
        })
    }

    /// Answers a request that is meant for the active controller.
    pub async fn lead(&self, request: Request) -> Result<Bytes, Fault> {
        let mut leading = self.leading.subscribe();
        let Some(leader) = leading.borrow_and_update().clone() else {
            let elected = self.raft.as_ref().is_some_and(|raft| raft.is_leader());
            return Err(if elected { Fault::NoQuorum } else { Fault::NotLeader });
        };
        tokio::select! {
            biased;
            reply = leader.answer(self, request) => reply,
            _ = leading.changed() => Err(Fault::NoQuorum),
        }
    }
}

/// Encodes the reply to an `M`.
pub fn reply<M: Message>(reply: M::Reply) -> Bytes {
    encode(&Ok::<_, Fault>(reply))
}

fn carries_log(request: &Request) -> bool {
    match request {
        Request::Append(append) => !append.entries.is_empty(),
        request => matches!(request, Request::InstallSnapshot(_)),
    }
}

fn stopped(error: impl ToString) -> Fault {
    Fault::Unreachable(error.to_string())
}
