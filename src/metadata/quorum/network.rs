//! Raft's calls, sent through [`Peers`].

use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::{Member, Seat, Snapshot, Types, Vote};
use crate::metadata::messages::{InstallSnapshot, Message, PreVote};
use crate::metadata::peers::Peers;

/// Allows for a sync on a busy disk.
const TIMEOUT: Duration = Duration::from_secs(2);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Link {
    peers: Peers,
    target: Member,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, target: Member, seat: &Seat) -> Link {
        self.note_seat(target, seat);
        Link { peers: self.clone(), target }
    }
}

impl Link {
    async fn call<M: Message>(
        &self,
        message: M,
        timeout: Duration,
    ) -> Result<M::Reply, Unreachable<Types>> {
        self.peers
            .call(self.target, message, timeout)
            .await
            .map_err(|fault| Unreachable::new(&fault))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.call(request, TIMEOUT).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(request, TIMEOUT).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(PreVote(request), TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let snapshot = Snapshot::from_raft(&snapshot.meta, snapshot.snapshot);
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            reply = self.call(InstallSnapshot { vote, snapshot }, SNAPSHOT_TIMEOUT) => Ok(reply?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.call(request, TIMEOUT).await?)
    }
}
