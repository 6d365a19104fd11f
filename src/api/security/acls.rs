//! What the three ACL requests share.

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::invalid;
use crate::api::Context;
use crate::error::{ApiError, ErrorCode};
use crate::security::{AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType};

/// In a filter, the code that selects every value.
const ANY: i8 = 1;
/// In a filter, the pattern type that selects whatever governs a name.
const MATCH: i8 = 2;

pub fn authorize(cx: &Context, operation: Operation) -> Result<(), ApiError> {
    super::authorize(cx, operation)?;
    if cx.node.security.has_authorizer() {
        return Ok(());
    }
    let message = "No Authorizer is configured on the broker. Set authorizer.class.name";
    Err(ApiError::new(ErrorCode::SecurityDisabled, message))
}

pub fn parse_filter(filter: &DeleteAclsFilter) -> Result<AclFilter<'_>, ApiError> {
    fn unless_any<T>(
        what: &str,
        code: i8,
        parse: fn(i8) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        (code != ANY).then(|| parse_code(what, code, parse)).transpose()
    }
    Ok(AclFilter {
        resource_type: unless_any(
            "resourceType",
            filter.resource_type_filter,
            ResourceType::from_code,
        )?,
        pattern_type: match filter.pattern_type_filter {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(parse_code("patternType", code, PatternType::from_code)?),
        },
        name: filter.resource_name_filter.as_deref(),
        principal: filter.principal_filter.as_deref(),
        host: filter.host_filter.as_deref(),
        operation: unless_any("operation", filter.operation, Operation::from_code)?,
        permission: unless_any("permissionType", filter.permission_type, Permission::from_code)?,
    })
}

pub fn parse_code<T>(what: &str, code: i8, parse: fn(i8) -> Option<T>) -> Result<T, ApiError> {
    parse(code).ok_or_else(|| invalid(format!("Invalid {what} {code}")))
}
