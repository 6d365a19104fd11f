//! ListTransactions (key 66), v0-2: the ids that this node coordinates. v1 filters by duration
//! (KIP-994), and v2 by a pattern (KIP-1152).

use std::collections::BTreeSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, TransactionalId,
};
use regex::Regex;

use crate::api::Context;
use crate::error::ErrorCode;
use crate::pattern;
use crate::security::{Operation, Resource};
use crate::txn::{State, Transaction};

/// States that Kafka passes through in memory. No id is ever listed in them.
const FLEETING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(cx: &Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let states = match list(cx, &request).await {
        Ok(states) => states,
        Err(error) => return response.with_error_code(error.code()),
    };
    let is_known = |name: &str| {
        FLEETING_STATES.contains(&name) || State::ALL.iter().any(|state| state.name() == name)
    };
    let unknown: BTreeSet<_> =
        request.state_filters.into_iter().filter(|name| !is_known(name)).collect();
    response
        .with_unknown_state_filters(unknown.into_iter().collect())
        .with_transaction_states(states)
}

async fn list(
    cx: &Context,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ErrorCode> {
    let filter = Filter::new(request, cx.node.host.now_ms())?;
    let select = |id: &str, transaction: &Transaction| {
        filter.matches(transaction).then(|| {
            TransactionState::default()
                .with_transactional_id(TransactionalId(id.to_owned().into()))
                .with_producer_id(transaction.producer.id.into())
                .with_transaction_state(transaction.state.name().into())
        })
    };
    let mut states = cx.node.transactions.list(select).await?;
    // These two may be slow, so they run outside the shards' locks.
    states.retain(|TransactionState { transactional_id: id, .. }| {
        filter.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
            && cx.allows(Operation::Describe, Resource::TransactionalId(id))
    });
    Ok(states)
}

struct Filter {
    states: Vec<State>,
    /// Empty allows any.
    producer_ids: BTreeSet<i64>,
    started_before_ms: Option<i64>,
    pattern: Option<Regex>,
}

impl Filter {
    fn new(request: &ListTransactionsRequest, now_ms: i64) -> Result<Self, ErrorCode> {
        let names = &request.state_filters;
        let wanted = |state: &State| names.is_empty() || names.iter().any(|n| n == state.name());
        let pattern = request.transactional_id_pattern.as_deref().filter(|text| !text.is_empty());
        let duration_ms = Some(request.duration_filter).filter(|&duration_ms| duration_ms >= 0);
        Ok(Self {
            states: State::ALL.into_iter().filter(wanted).collect(),
            producer_ids: request.producer_id_filters.iter().map(|id| id.0).collect(),
            started_before_ms: duration_ms.map(|duration_ms| now_ms.saturating_sub(duration_ms)),
            pattern: pattern.map(whole_match).transpose()?,
        })
    }

    fn matches(&self, transaction: &Transaction) -> bool {
        self.states.contains(&transaction.state)
            && (self.producer_ids.is_empty()
                || self.producer_ids.contains(&transaction.producer.id))
            && self.started_before_ms.is_none_or(|before_ms| transaction.started_ms < before_ms)
    }
}

fn whole_match(pattern: &str) -> Result<Regex, ErrorCode> {
    pattern::whole(pattern, Regex::new).map_err(|_| ErrorCode::InvalidRegularExpression)
}
