//! DescribeAcls (key 29), v1-3.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::acls::{authorize, parse_filter};
use super::text;
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Acl, Operation};

pub async fn handle(cx: &Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let outcome = describe(cx, request);
    DescribeAclsResponse::default()
        .with_error_code(outcome.error_code())
        .with_error_message(outcome.error_message())
        .with_resources(outcome.unwrap_or_default())
}

fn describe(
    cx: &Context,
    request: DescribeAclsRequest,
) -> Result<Vec<DescribeAclsResource>, ApiError> {
    authorize(cx, Operation::Describe)?;
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let acls: Vec<_> = cx.image().security.acls.select(&parse_filter(&filter)?).collect();
    Ok(acls.chunk_by(|one, next| one.pattern == next.pattern).map(resource).collect())
}

/// `acls` are one or more with the same pattern.
fn resource(acls: &[Acl]) -> DescribeAclsResource {
    let entries = acls.iter().map(|Acl { entry, .. }| {
        AclDescription::default()
            .with_principal(text(&entry.principal))
            .with_host(text(entry.host.as_str()))
            .with_operation(entry.operation.code())
            .with_permission_type(entry.permission.code())
    });
    let pattern = &acls[0].pattern;
    DescribeAclsResource::default()
        .with_resource_type(pattern.resource_type.code())
        .with_resource_name(text(&pattern.name))
        .with_pattern_type(pattern.pattern_type.code())
        .with_acls(entries.collect())
}
