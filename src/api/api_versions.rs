//! ApiVersions (key 18), v0-5. KIP-511 names the client, KIP-584 lists features, and KIP-1242
//! checks that the client reached the node it meant to.

use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::{Message, VersionRange};

use super::{Context, table};
use crate::error::ErrorCode;

/// Kafka's features at the level whose behaviour Klamm has. They cannot be changed.
const FEATURES: &[(&str, i16)] = &[
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    ("kraft.version", 1),
    ("metadata.version", 33),
    ("transaction.version", 2),
];

pub async fn handle(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(error) = check(cx, &request) {
        return ApiVersionsResponse::default().with_error_code(error.code());
    }
    let mut api_keys: Vec<_> =
        table::served(&cx.session.listener).map(|api| entry(api.key, api.versions)).collect();
    api_keys.sort_by_key(|api| api.api_key);
    let supported = FEATURES.iter().map(|&(name, level)| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(level)
            .with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(api_keys)
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.collect())
}

/// Sent at version 0, to tell a newer client which versions it can retry with.
pub fn unsupported() -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(vec![entry(ApiKey::ApiVersions, ApiVersionsRequest::VERSIONS)])
}

fn entry(key: ApiKey, versions: VersionRange) -> ApiVersion {
    // librdkafka before 2.11.1 turns compression off unless Produce is listed from 0 (KAFKA-18659).
    let min_version = if key == ApiKey::Produce { 0 } else { versions.min };
    ApiVersion::default()
        .with_api_key(key as i16)
        .with_min_version(min_version)
        .with_max_version(versions.max)
}

fn check(cx: &Context, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let node_id = request.node_id;
    let names = [&request.client_software_name, &request.client_software_version];
    if (cx.version >= 3 && !names.iter().all(|name| is_software_name(name)))
        || request.cluster_id.is_some() != (node_id != -1)
    {
        return Err(ErrorCode::InvalidRequest);
    }
    match &request.cluster_id {
        Some(id)
            if id.as_str() != &*cx.image().cluster_id
                || node_id != cx.node.config.get().node_id =>
        {
            Err(ErrorCode::RebootstrapRequired)
        }
        _ => Ok(()),
    }
}

/// Letters and digits, with dots and dashes between them.
fn is_software_name(name: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
        && name.chars().all(|c| is_alphanumeric(c) || c == '.' || c == '-')
}
