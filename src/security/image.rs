//! The security state that the metadata log replicates, and the records that change it.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Acl, AclSet, QuotaEntity, QuotaKind, ScramCredential, ScramMechanism};

/// Each record is idempotent, so a change whose outcome is unknown can be sent again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecurityRecord {
    AddAcl(Acl),
    RemoveAcl(Acl),
    /// `None` deletes the credential.
    Scram {
        user: Arc<str>,
        mechanism: ScramMechanism,
        credential: Option<ScramCredential>,
    },
    /// `None` lifts the quota.
    Quota {
        entity: QuotaEntity,
        kind: QuotaKind,
        limit: Option<f64>,
    },
}

/// Cheap to clone: a change copies only the paths that it touches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SecurityImage {
    pub acls: AclSet,
    pub credentials: OrdMap<(Arc<str>, ScramMechanism), Arc<ScramCredential>>,
    pub quotas: OrdMap<(QuotaEntity, QuotaKind), f64>,
}

impl SecurityImage {
    pub fn apply(&mut self, record: &SecurityRecord) {
        match record {
            SecurityRecord::AddAcl(acl) => self.acls.insert(acl),
            SecurityRecord::RemoveAcl(acl) => self.acls.remove(acl),
            SecurityRecord::Scram { user, mechanism, credential } => {
                let credential = credential.clone().map(Arc::new);
                set(&mut self.credentials, (user.clone(), *mechanism), credential);
            }
            SecurityRecord::Quota { entity, kind, limit } => {
                set(&mut self.quotas, (entity.clone(), *kind), *limit);
            }
        }
    }

    pub fn credential(
        &self,
        user: &str,
        mechanism: ScramMechanism,
    ) -> Option<Arc<ScramCredential>> {
        self.credentials.get(&(user.into(), mechanism)).cloned()
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
