//! Who a client is, what it may do, and how much.
//!
//! A [`ListenerSecurity`] does a connection's TLS handshake and gives it a [`Login`], which names
//! its [`Principal`]. Handlers then ask [`Security`] about each resource. ACLs, SCRAM credentials
//! and quotas are durable in the metadata log and arrive here as a [`SecurityImage`].

mod acl;
mod image;
mod listener;
mod login;
mod outgoing;
mod principal;
mod quota;
mod refusals;
mod sasl;
mod tls;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use arc_swap::ArcSwap;

use self::acl::Authorizer;
pub use self::acl::{
    Acl, AclFilter, AclSet, CLUSTER_NAME, Entry, HostPattern, Operation, Pattern, PatternFilter,
    PatternType, Permission, Resource, ResourceType,
};
pub use self::image::{SecurityImage, SecurityRecord};
pub use self::listener::{ListenerSecurity, check_stores};
pub use self::login::{Answer, Login};
pub use self::outgoing::client_dialer;
pub use self::principal::Principal;
pub use self::quota::{EntityName, EntityType, QuotaEntity, QuotaKind, Quotas};
use self::refusals::RefusalLog;
pub use self::sasl::{ScramCredential, ScramMechanism};
use crate::config::{Listener, LiveConfig};
use crate::error::ErrorCode;
use crate::host::Host;
use crate::wire::Dialer;

pub struct Security {
    host: Host,
    config: LiveConfig,
    authorizer: Option<Authorizer>,
    image: ArcSwap<SecurityImage>,
    caught_up: AtomicBool,
    quotas: Quotas,
    refusals: RefusalLog,
}

impl Security {
    pub fn new(host: Host, config: LiveConfig) -> anyhow::Result<Arc<Self>> {
        let settings = config.get();
        let named = settings.authorizer_class_name.as_ref().is_some_and(|name| !name.is_empty());
        let authorizer = named
            .then(|| {
                Authorizer::new(&settings.super_users, settings.allow_everyone_if_no_acl_found)
            })
            .transpose()?;
        let quotas = Quotas::new(&settings);
        let (image, caught_up) = (ArcSwap::default(), AtomicBool::new(false));
        Ok(Arc::new(Self {
            host,
            config,
            authorizer,
            image,
            caught_up,
            quotas,
            refusals: RefusalLog::default(),
        }))
    }

    /// Loads a listener's certificates, users and token keys.
    pub async fn listener(
        self: &Arc<Self>,
        listener: &Listener,
    ) -> anyhow::Result<Arc<ListenerSecurity>> {
        let loaded = ListenerSecurity::new(self, listener).await.map(Arc::new);
        loaded.with_context(|| format!("Cannot secure the listener {}", listener.name))
    }

    /// Calls other nodes on their listener `name`, with this node's certificate and login.
    pub fn dialer(&self, name: &str) -> anyhow::Result<Dialer> {
        outgoing::node_dialer(&self.host, &self.config, name)
    }

    /// Takes over the ACLs, credentials and quotas of a new metadata image.
    pub fn apply(&self, image: &SecurityImage) {
        let previous = self.image.swap(Arc::new(image.clone()));
        if !previous.quotas.ptr_eq(&image.quotas) {
            self.quotas.set_limits(image);
        }
    }

    /// Call this once the applied image is the cluster's current one.
    pub fn set_caught_up(&self) {
        self.caught_up.store(true, Ordering::Release);
    }

    fn has_caught_up(&self) -> bool {
        self.caught_up.load(Ordering::Acquire)
    }

    /// Whether this user's rights are known. A node that has not caught up may hold old ACLs or
    /// none, so it can be sure only of super users.
    pub fn knows_rights_of(&self, principal: &Principal) -> bool {
        self.has_caught_up() || self.is_unrestricted(principal)
    }

    /// Whether this user may do anything, whatever the ACLs say.
    pub fn is_unrestricted(&self, principal: &Principal) -> bool {
        self.authorizer.as_ref().is_none_or(|authorizer| authorizer.is_super_user(principal))
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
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
        self.refusals.note(principal, peer, operation, resource);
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
