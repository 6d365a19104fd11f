//! DescribeClientQuotas (key 48), v0-1.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::{authorize, invalid, text};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{EntityName, EntityType, Operation, QuotaEntity};

/// The name that each listed type must have. `None` accepts any, the default too.
type Filter = BTreeMap<EntityType, Option<EntityName>>;

pub async fn handle(
    cx: &Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let outcome = describe(cx, &request);
    DescribeClientQuotasResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
        .with_entries(outcome.ok())
}

fn describe(
    cx: &Context,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, ApiError> {
    authorize(cx, Operation::DescribeConfigs)?;
    let filter = parse(&request.components)?;
    let selected = |entity: &QuotaEntity| {
        let has = |(entity_type, wanted): (_, &Option<_>)| {
            entity.get(entity_type).is_some_and(|name| wanted.as_ref().is_none_or(|w| w == name))
        };
        filter.iter().all(has) && (!request.strict || entity.len() == filter.len())
    };
    let image = cx.image();
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for ((entity, kind), &limit) in image.security.quotas.iter().filter(|(key, _)| selected(&key.0))
    {
        let value = ValueData::default().with_key(text(kind.key())).with_value(limit);
        values.entry(entity).or_default().push(value);
    }
    let entries = values.into_iter().map(|(entity, values)| {
        EntryData::default().with_entity(entity.iter().map(part).collect()).with_values(values)
    });
    Ok(entries.collect())
}

fn parse(components: &[ComponentData]) -> Result<Filter, ApiError> {
    let mut filter = Filter::new();
    for component in components {
        let name = component.entity_type.as_str();
        let entity_type = EntityType::parse(name).ok_or_else(|| match name {
            "" => invalid("Invalid empty entity type"),
            _ => ApiError::new(
                ErrorCode::UnsupportedVersion,
                format!("Unsupported entity type {name}"),
            ),
        })?;
        let wanted = match (component.match_type, component._match.as_deref()) {
            (0, Some(name)) => Some(EntityName::Named(name.into())),
            (1, None) => Some(EntityName::Default),
            (2, None) => None,
            (0..=2, _) => {
                return Err(invalid("An exact match needs a name, and no other takes one"));
            }
            (other, _) => return Err(invalid(format!("Unknown match type {other}"))),
        };
        if filter.insert(entity_type, wanted).is_some() {
            return Err(invalid(format!("Entity type {name} appears twice in the filter")));
        }
    }
    if filter.len() > 1 && filter.contains_key(&EntityType::Ip) {
        return Err(invalid("A filter cannot combine ip with user or client-id"));
    }
    Ok(filter)
}

fn part((entity_type, name): (&EntityType, &EntityName)) -> EntityData {
    let name = match name {
        EntityName::Named(name) => Some(text(name)),
        EntityName::Default => None,
    };
    EntityData::default().with_entity_type(text(entity_type.name())).with_entity_name(name)
}
