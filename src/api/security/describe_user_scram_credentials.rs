//! DescribeUserScramCredentials (key 50), v0. Lists stored users, not those in the settings.

use indexmap::IndexMap;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::{authorize, text};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, ScramMechanism, SecurityImage};

pub async fn handle(
    cx: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let allowed = authorize(cx, Operation::Describe);
    let image = cx.image();
    // Whether each user was asked for twice.
    let mut users = IndexMap::new();
    for user in request.users.iter().flatten() {
        users.entry(user.name.as_str()).and_modify(|twice| *twice = true).or_insert(false);
    }
    if users.is_empty() && allowed.is_ok() {
        users.extend(image.security.credentials.keys().map(|(user, _)| (&**user, false)));
    }
    let results = users.into_iter().map(|(user, twice)| {
        let outcome = allowed.clone().and_then(|()| describe(&image.security, user, twice));
        DescribeUserScramCredentialsResult::default()
            .with_user(text(user))
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
            .with_credential_infos(outcome.unwrap_or_default())
    });
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(allowed.error_code())
        .with_error_message(allowed.error_message())
        .with_results(results.collect())
}

fn describe(
    image: &SecurityImage,
    user: &str,
    twice: bool,
) -> Result<Vec<CredentialInfo>, ApiError> {
    if twice {
        let message = format!("Cannot describe a user twice in the same request: {user}");
        return Err(ApiError::new(ErrorCode::DuplicateResource, message));
    }
    let infos = ScramMechanism::ALL.into_iter().filter_map(|mechanism| {
        let iterations = image.credential(user, mechanism)?.iterations.cast_signed();
        Some(CredentialInfo::default().with_mechanism(mechanism.code()).with_iterations(iterations))
    });
    Some(infos.collect::<Vec<_>>()).filter(|infos| !infos.is_empty()).ok_or_else(|| {
        let message = format!("Attempt to describe a user credential that does not exist: {user}");
        ApiError::new(ErrorCode::ResourceNotFound, message)
    })
}
