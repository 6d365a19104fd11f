//! What a quota applies to, and what it limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One part of an entity: a name, or the default for all names that have no quota of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntityName {
    Default,
    Named(Arc<str>),
}

/// Either an address, or a user, a client id or both.
pub type QuotaEntity = BTreeMap<EntityType, EntityName>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntityType {
    User,
    ClientId,
    Ip,
}

impl EntityType {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::User, Self::ClientId, Self::Ip].into_iter().find(|known| known.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::ClientId => "client-id",
            Self::Ip => "ip",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKind {
    /// Bytes of Produce requests.
    Produce,
    /// Bytes of Fetch responses to consumers.
    Fetch,
    /// Seconds spent on requests. The limit is a percentage of one thread.
    Request,
    /// Partitions created or deleted.
    ControllerMutation,
    /// Connections opened from one address.
    Connection,
}

impl QuotaKind {
    pub const ALL: [Self; 5] =
        [Self::Produce, Self::Fetch, Self::Request, Self::ControllerMutation, Self::Connection];

    /// The name in AlterClientQuotas and `kafka-configs`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::ControllerMutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }
}
