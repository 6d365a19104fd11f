//! DeleteAcls (key 31), v1-3. The reply lists exactly the ACLs that were removed.

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::acls::{authorize, parse_filter};
use super::{MAX_CHANGES, commit, text};
use crate::api::Context;
use crate::error::{ApiError, Outcome};
use crate::security::{Acl, Operation, SecurityRecord};

pub async fn handle(cx: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let allowed = authorize(cx, Operation::Alter);
    let image = cx.image();
    // One too many is enough for the commit to refuse them all.
    let mut room = MAX_CHANGES + 1;
    let select = |filter| -> Result<Vec<Acl>, ApiError> {
        allowed.clone()?;
        let acls: Vec<_> = image.security.acls.select(&parse_filter(filter)?).take(room).collect();
        room -= acls.len();
        Ok(acls)
    };
    let selected: Vec<_> = request.filters.iter().map(select).collect();
    let records = selected.iter().flatten().flatten().cloned().map(SecurityRecord::RemoveAcl);
    let committed = commit(cx, records.collect()).await;
    let results = selected.into_iter().map(|acls| {
        let outcome = acls.and_then(|acls| committed.clone().map(|()| acls));
        DeleteAclsFilterResult::default()
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
            .with_matching_acls(outcome.iter().flatten().map(removed).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn removed(Acl { pattern, entry }: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(pattern.resource_type.code())
        .with_resource_name(text(&pattern.name))
        .with_pattern_type(pattern.pattern_type.code())
        .with_principal(text(&entry.principal))
        .with_host(text(entry.host.as_str()))
        .with_operation(entry.operation.code())
        .with_permission_type(entry.permission.code())
}
