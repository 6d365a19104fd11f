//! Kafka's settings, ACLs, users and quotas in Klamm's terms, and the names of those that have none.

use std::sync::Arc;

use super::kraft::{self, Cluster, Entity, TOPIC_RESOURCE};
use super::plan::Plan;
use crate::config::{self, Config, ConfigError, Scope};
use crate::metadata::{ConfigResource, Configs, Record};
use crate::security::{
    Acl, EntityName, EntityType, Entry, HostPattern, Operation, Pattern, PatternType, Permission,
    QuotaEntity, QuotaKind, ResourceType, ScramMechanism, SecurityRecord,
};

const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;

type Validate = fn(&Config, &Configs) -> Result<(), ConfigError>;

impl Plan {
    pub(super) fn carry_configs(&mut self, cluster: &Cluster) {
        let defaults = Config::default();
        for ((kind, name), configs) in
            cluster.configs.iter().filter(|(_, configs)| !configs.is_empty())
        {
            let (resource, validate): (_, Validate) = match *kind {
                TOPIC_RESOURCE if self.image.topic(name).is_none() => continue,
                TOPIC_RESOURCE => (ConfigResource::Topic(name.clone()), config::validate_topic),
                GROUP_RESOURCE => (ConfigResource::Group(name.clone()), config::validate_group),
                BROKER_RESOURCE if name.is_empty() => {
                    (ConfigResource::Cluster, config::validate_broker)
                }
                BROKER_RESOURCE if *name == self.node_id.to_string() => {
                    (ConfigResource::Broker(self.node_id), config::validate_broker)
                }
                _ => {
                    let owner = if *kind == BROKER_RESOURCE {
                        "broker"
                    } else {
                        "client metrics subscription"
                    };
                    self.omissions
                        .push(format!("The settings {:?} of {owner} {name:?}", configs.keys()));
                    continue;
                }
            };
            if *kind == TOPIC_RESOURCE
                && configs.get("remote.storage.enable").is_some_and(|on| on == "true")
            {
                self.losses
                    .push(format!("The records of topic {name:?} that are only in tiered storage"));
            }
            let all_valid = validate(&defaults, configs).is_ok();
            let mut kept = configs.clone();
            kept.retain(|key, value| {
                let alone = || validate(&defaults, &Configs::from([(key.clone(), value.clone())]));
                let fault = match *kind {
                    BROKER_RESOURCE if Scope::Broker.find(key).is_none() => {
                        Some("Klamm has no such setting".to_owned())
                    }
                    _ if all_valid => None,
                    _ => alone().err().map(|error| error.to_string()),
                };
                self.omissions.extend(
                    fault.iter().map(|fault| format!("Setting {key:?} of {resource:?}: {fault}")),
                );
                fault.is_none()
            });
            self.image.apply(&Record::Configs(resource, Arc::new(kept)));
        }
    }

    pub(super) fn carry_security(&mut self, cluster: &Cluster) {
        let mut records = Vec::new();
        for acl in cluster.acls.values() {
            match to_acl(acl) {
                Some(acl) => records.push(SecurityRecord::AddAcl(acl)),
                // Without it, someone may be let in whom Kafka kept out.
                None => self.losses.push(format!("An ACL that Klamm cannot enforce: {acl:?}")),
            }
        }
        self.acls = records.len();
        for ((user, code), credential) in &cluster.credentials {
            match ScramMechanism::from_code(*code) {
                Some(mechanism) => records.push(SecurityRecord::Scram {
                    user: user.as_str().into(),
                    mechanism,
                    credential: Some(credential.clone()),
                }),
                None => self
                    .omissions
                    .push(format!("The password of {user:?} for SCRAM mechanism {code}")),
            }
        }
        for ((entity, key), &limit) in &cluster.quotas {
            match to_entity(entity).zip(QuotaKind::ALL.into_iter().find(|kind| kind.key() == key)) {
                Some((entity, kind)) => {
                    records.push(SecurityRecord::Quota { entity, kind, limit: Some(limit) })
                }
                None => self.omissions.push(format!("Quota {key:?} of {entity:?}")),
            }
        }
        records.into_iter().for_each(|record| self.image.apply(&Record::Security(record)));
        if !cluster.tokens.is_empty() {
            self.omissions.push(format!("The delegation tokens {:?}", cluster.tokens));
        }
    }
}

fn to_acl(acl: &kraft::Acl) -> Option<Acl> {
    let pattern = Pattern {
        resource_type: ResourceType::from_code(acl.resource_type)?,
        pattern_type: PatternType::from_code(acl.pattern_type)?,
        name: acl.name.as_str().into(),
    };
    let entry = Entry {
        principal: acl.principal.as_str().into(),
        host: HostPattern::parse(&acl.host).ok()?,
        operation: Operation::from_code(acl.operation)?,
        permission: Permission::from_code(acl.permission)?,
    };
    Some(Acl { pattern, entry })
}

fn to_entity(entity: &Entity) -> Option<QuotaEntity> {
    let name = |name: &Option<String>| {
        name.as_deref().map_or(EntityName::Default, |name| EntityName::Named(name.into()))
    };
    entity.iter().map(|(kind, given)| Some((EntityType::parse(kind)?, name(given)))).collect()
}
