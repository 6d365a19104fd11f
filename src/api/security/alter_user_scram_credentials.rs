//! AlterUserScramCredentials (key 51), v0. As in Kafka, a request may change each user once.

use indexmap::IndexMap;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};

use super::{authorize, commit};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, ScramCredential, ScramMechanism, SecurityImage, SecurityRecord};

pub async fn handle(
    cx: &Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let allowed = authorize(cx, Operation::Alter);
    let image = cx.image();
    let deletions = request.deletions.iter().map(|deletion| {
        (&deletion.name, allowed.clone().and_then(|()| delete(&image.security, deletion)))
    });
    let upsertions = request
        .upsertions
        .iter()
        .map(|upsertion| (&upsertion.name, allowed.clone().and_then(|()| upsert(upsertion))));
    let mut changes = IndexMap::new();
    for (user, change) in deletions.chain(upsertions) {
        let twice = |earlier: &mut Result<_, _>| {
            if earlier.is_ok() {
                let message = "A user credential cannot be altered twice in the same request";
                *earlier = Err(ApiError::new(ErrorCode::DuplicateResource, message));
            }
        };
        changes.entry(user).and_modify(twice).or_insert(change);
    }
    let committed = commit(cx, changes.values().flatten().cloned().collect()).await;
    let results = changes.into_iter().map(|(user, change)| {
        let outcome = change.and(committed.clone());
        AlterUserScramCredentialsResult::default()
            .with_user(user.clone())
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message())
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn delete(
    image: &SecurityImage,
    deletion: &ScramCredentialDeletion,
) -> Result<SecurityRecord, ApiError> {
    let user = deletion.name.as_str();
    let mechanism = check(user, deletion.mechanism)?;
    if image.credential(user, mechanism).is_none() {
        let message = "Attempt to delete a user credential that does not exist";
        return Err(ApiError::new(ErrorCode::ResourceNotFound, message));
    }
    Ok(SecurityRecord::Scram { user: user.into(), mechanism, credential: None })
}

fn upsert(upsertion: &ScramCredentialUpsertion) -> Result<SecurityRecord, ApiError> {
    let ScramCredentialUpsertion { name, salt, salted_password, .. } = upsertion;
    let mechanism = check(name, upsertion.mechanism)?;
    let iterations = u32::try_from(upsertion.iterations).unwrap_or(0);
    if iterations < *ScramCredential::ITERATIONS.start() {
        return Err(unacceptable("Too few iterations"));
    }
    if iterations > *ScramCredential::ITERATIONS.end() {
        return Err(unacceptable("Too many iterations"));
    }
    if salt.is_empty() || salted_password.is_empty() {
        return Err(unacceptable("The salt and the salted password must not be empty"));
    }
    let credential = Some(ScramCredential::new(mechanism, salted_password, salt, iterations));
    Ok(SecurityRecord::Scram { user: name.as_str().into(), mechanism, credential })
}

fn check(user: &str, mechanism: i8) -> Result<ScramMechanism, ApiError> {
    if user.is_empty() {
        return Err(unacceptable("Username must not be empty"));
    }
    ScramMechanism::from_code(mechanism).ok_or_else(|| {
        ApiError::new(ErrorCode::UnsupportedSaslMechanism, "Unknown SCRAM mechanism")
    })
}

fn unacceptable(message: &str) -> ApiError {
    ApiError::new(ErrorCode::UnacceptableCredential, message)
}
