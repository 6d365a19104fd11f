//! Client quotas.

mod entity;

pub use self::entity::{EntityName, QuotaEntity, QuotaKind};
