//! Who a client is, what it may do, and how much.

mod acl;
mod image;
mod principal;
mod quota;
mod sasl;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use kafka_protocol::ResponseError as ErrorCode;

use self::acl::Authorizer;
pub use self::acl::{
    Acl, AclFilter, AclSet, CLUSTER_NAME, Entry, HostPattern, Operation, Pattern, PatternFilter,
    PatternType, Permission, Resource, ResourceType,
};
pub use self::image::{SecurityImage, SecurityRecord};
pub use self::principal::Principal;
pub use self::quota::{EntityName, QuotaEntity, QuotaKind};
pub use self::sasl::{ScramCredential, ScramMechanism};

pub struct Security {
    authorizer: Option<Authorizer>,
    image: ArcSwap<SecurityImage>,
}

impl Security {
    /// Takes over the ACLs, credentials and quotas of a new metadata image.
    pub fn apply(&self, image: &SecurityImage) {
        self.image.store(Arc::new(image.clone()));
    }

    pub fn has_authorizer(&self) -> bool {
        self.authorizer.is_some()
    }

    /// Checks what a client asked for by name, and logs a refusal.
    #[inline]
    pub fn authorize(
        &self,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        if self.allows(principal, peer, operation, resource) {
            return Ok(());
        }
        tracing::info!(?principal, %peer, ?operation, ?resource, "Denied");
        Err(resource.refusal())
    }

    /// The same check without the log line, for filtering lists and for first choices.
    #[inline]
    pub fn allows(
        &self,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        self.authorizer.as_ref().is_none_or(|authorizer| {
            authorizer.allows(&self.image.load().acls, principal, peer, operation, resource)
        })
    }

    /// The allowed operations as the bit set that replies carry (KIP-430).
    pub fn authorized_operations(
        &self,
        principal: &Principal,
        peer: IpAddr,
        resource: Resource<'_>,
    ) -> i32 {
        let allowed = |operation: &&Operation| self.allows(principal, peer, **operation, resource);
        resource.operations().iter().filter(allowed).map(|operation| 1 << operation.code()).sum()
    }

    /// Lets an idempotent producer start if it may write to any topic at all (KIP-679).
    pub fn authorize_any_topic(
        &self,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
    ) -> Result<(), ErrorCode> {
        let allowed = self.authorizer.as_ref().is_none_or(|authorizer| {
            authorizer.allows_any_topic(&self.image.load().acls, principal, peer, operation)
        });
        if allowed { Ok(()) } else { Err(ErrorCode::ClusterAuthorizationFailed) }
    }
}
