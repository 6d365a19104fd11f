//! CreateAcls (key 30), v1-3. Each ACL is checked by itself; one that exists is a success.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::acls::{authorize, parse_code};
use super::{commit, invalid};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{
    Acl, CLUSTER_NAME, Entry, HostPattern, Operation, Pattern, PatternType, Permission,
    ResourceType, SecurityRecord,
};

pub async fn handle(cx: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let allowed = authorize(cx, Operation::Alter);
    let check = |creation| allowed.clone().and_then(|()| parse(creation));
    let acls: Vec<_> = request.creations.iter().map(check).collect();
    let records = acls.iter().flatten().cloned().map(SecurityRecord::AddAcl).collect();
    let committed = commit(cx, records).await;
    let results = acls.into_iter().map(|acl| {
        let outcome = acl.and(committed.clone());
        AclCreationResult::default()
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn parse(creation: &AclCreation) -> Result<Acl, ApiError> {
    let pattern = Pattern {
        resource_type: parse_code("resourceType", creation.resource_type, ResourceType::from_code)?,
        pattern_type: parse_code(
            "patternType",
            creation.resource_pattern_type,
            PatternType::from_code,
        )?,
        name: creation.resource_name.as_str().into(),
    };
    if pattern.resource_type == ResourceType::Cluster && &*pattern.name != CLUSTER_NAME {
        return Err(invalid(format!(
            "The only valid name for the CLUSTER resource is {CLUSTER_NAME}"
        )));
    }
    if pattern.name.is_empty() {
        return Err(invalid("Invalid empty resource name"));
    }
    let principal = creation.principal.as_str();
    if !principal.contains(':') {
        return Err(invalid(format!("The principal {principal:?} has no type, as in User:NAME")));
    }
    let entry = Entry {
        principal: principal.into(),
        host: HostPattern::parse(&creation.host).map_err(invalid)?,
        operation: parse_code("operation", creation.operation, Operation::from_code)?,
        permission: parse_code("permissionType", creation.permission_type, Permission::from_code)?,
    };
    Ok(Acl { pattern, entry })
}
