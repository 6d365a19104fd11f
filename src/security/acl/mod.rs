//! Access control lists: their vocabulary, the replicated set, and the decisions made from it.

mod authorizer;
mod filter;
mod host;
mod set;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::authorizer::Authorizer;
pub use self::filter::{AclFilter, PatternFilter};
pub use self::host::HostPattern;
pub use self::set::AclSet;
use crate::error::ErrorCode;

/// The only name that the cluster resource has.
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// As a literal resource name or as a host, matches every one.
const WILDCARD: &str = "*";

/// Declares an enum whose discriminants are Kafka's wire codes.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code),+
        }

        impl $name {
            pub fn from_code(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub fn code(self) -> i8 {
                self as i8
            }
        }
    };
}

coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

coded!(ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
});

coded!(PatternType { Literal = 3, Prefixed = 4 });

coded!(Permission { Deny = 2, Allow = 3 });

/// What a request acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

impl<'a> Resource<'a> {
    fn type_and_name(self) -> (ResourceType, &'a str) {
        match self {
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
        }
    }

    /// The error that a refused request gets.
    pub(super) fn refusal(self) -> ErrorCode {
        match self {
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
        }
    }

    /// The operations that replies report on (KIP-430).
    pub(super) fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic(_) => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe, TwoPhaseCommit],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
        }
    }
}

/// One rule: an entry, bound to the resources that a pattern matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub pattern: Pattern,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub principal: Arc<str>,
    pub host: HostPattern,
    pub operation: Operation,
    pub permission: Permission,
}
