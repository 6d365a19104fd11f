//! AlterClientQuotas (key 49), v0-1. Each entity succeeds or fails alone.
//!
//! Unlike Kafka, an `ip` must be an address: a host name would match no connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};

use super::{authorize, commit, invalid};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{EntityName, EntityType, Operation, QuotaEntity, QuotaKind, SecurityRecord};

pub async fn handle(cx: &Context, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let allowed = authorize(cx, Operation::AlterConfigs);
    let mut seen = BTreeSet::new();
    let changes = request.entries.iter().map(|entry| {
        allowed.clone()?;
        let entity = parse_entity(&entry.entity)?;
        if !seen.insert(entity.clone()) {
            return Err(invalid("The entity appears twice in the request"));
        }
        parse_changes(&entity, &entry.ops)
    });
    let changes: Vec<_> = changes.collect();
    let records = changes.iter().flatten().flatten().filter(|_| !request.validate_only);
    let committed = commit(cx, records.cloned().collect()).await;
    let entries = request.entries.into_iter().zip(changes).map(|(entry, changes)| {
        let outcome = changes.and(committed.clone());
        let entity = entry.entity.into_iter().map(|part| {
            response::EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        response::EntryData::default()
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
            .with_entity(entity.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn parse_entity(parts: &[EntityData]) -> Result<QuotaEntity, ApiError> {
    let mut entity = QuotaEntity::new();
    for part in parts {
        let type_name = part.entity_type.as_str();
        let entity_type = EntityType::parse(type_name)
            .ok_or_else(|| invalid(format!("Unhandled client quota entity type: {type_name}")))?;
        let name = match part.entity_name.as_deref() {
            None => EntityName::Default,
            Some("") => return Err(invalid(format!("Empty {type_name} not supported"))),
            Some(name) if entity_type == EntityType::Ip && name.parse::<IpAddr>().is_err() => {
                return Err(invalid(format!("{name} is not a valid IP address")));
            }
            Some(name) => EntityName::Named(name.into()),
        };
        if entity.insert(entity_type, name).is_some() {
            return Err(invalid(format!("The entity has {type_name} twice")));
        }
    }
    match entity.len() {
        0 => Err(invalid("Invalid empty client quota entity")),
        2.. if entity.contains_key(&EntityType::Ip) => {
            Err(invalid("An entity cannot combine ip with user or client-id"))
        }
        _ => Ok(entity),
    }
}

fn parse_changes(entity: &QuotaEntity, ops: &[OpData]) -> Result<Vec<SecurityRecord>, ApiError> {
    let is_address = entity.contains_key(&EntityType::Ip);
    let mut limits = BTreeMap::new();
    for op in ops {
        let key = op.key.as_str();
        let fits =
            |kind: &QuotaKind| kind.key() == key && is_address == (*kind == QuotaKind::Connection);
        let kind = match QuotaKind::ALL.into_iter().find(fits) {
            Some(kind) => kind,
            None if op.remove => continue,
            None => return Err(invalid(format!("Invalid configuration key {key}"))),
        };
        let limit = (!op.remove).then(|| check_limit(kind, op.value)).transpose()?;
        if limits.insert(kind, limit).is_some() {
            return Err(invalid(format!("Duplicate quota key {key}")));
        }
    }
    let record = |(kind, limit)| SecurityRecord::Quota { entity: entity.clone(), kind, limit };
    Ok(limits.into_iter().map(record).collect())
}

fn check_limit(kind: QuotaKind, limit: f64) -> Result<f64, ApiError> {
    let (whole, max) = match kind {
        QuotaKind::Produce | QuotaKind::Fetch => (true, i64::MAX as f64),
        QuotaKind::Connection => (true, i32::MAX.into()),
        QuotaKind::Request | QuotaKind::ControllerMutation => (false, f64::MAX),
    };
    let fault = match limit {
        _ if limit.is_nan() || limit <= 0.0 => "must be greater than 0",
        _ if limit > max => "is too large",
        _ if whole && limit.fract() != 0.0 => "cannot be a fractional value",
        _ => return Ok(limit),
    };
    Err(invalid(format!("Quota {} {fault}", kind.key())))
}
