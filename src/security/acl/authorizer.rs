//! The rules of Kafka's StandardAuthorizer: super users, then denials, then grants, then the
//! default for resources that no ACL names.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::set::Entries;
use super::{AclSet, Entry, Operation, PatternType, Permission, Resource, ResourceType, WILDCARD};
use crate::security::Principal;

const EVERY_USER: &str = "User:*";

#[derive(Debug)]
pub struct Authorizer {
    super_users: BTreeSet<String>,
    allow_if_no_acl: bool,
}

impl Authorizer {
    /// `super_users` is separated by semicolons, because certificate names hold commas.
    pub fn new(super_users: &str, allow_if_no_acl: bool) -> anyhow::Result<Self> {
        let users = super_users.split(';').map(str::trim).filter(|user| !user.is_empty());
        let super_users: BTreeSet<_> = users.map(String::from).collect();
        if let Some(user) = super_users.iter().find(|user| !user.contains(':')) {
            anyhow::bail!("super.users: {user:?} has no type; write it as \"User:{user}\"");
        }
        Ok(Self { super_users, allow_if_no_acl })
    }

    pub fn is_super_user(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal.as_str())
    }

    pub fn allows(
        &self,
        acls: &AclSet,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        if self.is_super_user(principal) {
            return true;
        }
        let (resource_type, name) = resource.type_and_name();
        let (mut governed, mut granted) = (false, false);
        for entry in acls.governing(resource_type, name) {
            governed = true;
            if entry.concerns(principal, peer) && entry.covers(operation) {
                match entry.permission {
                    Permission::Deny => return false,
                    Permission::Allow => granted = true,
                }
            }
        }
        granted || (!governed && self.allow_if_no_acl)
    }

    /// Whether some topic could exist on which `operation` is allowed (KIP-679).
    pub fn allows_any_topic(
        &self,
        acls: &AclSet,
        principal: &Principal,
        peer: IpAddr,
        operation: Operation,
    ) -> bool {
        const TOPIC: ResourceType = ResourceType::Topic;
        // The empty name stands for a topic that only wildcards govern.
        if self.allows(acls, principal, peer, operation, Resource::Topic("")) {
            return true;
        }
        let has = |permission, entries: &Entries| {
            let mut entries = entries.iter().filter(|entry| entry.permission == permission);
            entries.any(|entry| entry.concerns(principal, peer) && entry.covers(operation))
        };
        let denies = |entries| has(Permission::Deny, entries);
        let granted = |pattern_type| {
            let patterns = acls.patterns(TOPIC, pattern_type);
            patterns.filter(|(_, entries)| has(Permission::Allow, entries))
        };
        let open = |name| !acls.prefixes_of(TOPIC, name).any(denies);
        !acls.literal(TOPIC, WILDCARD).is_some_and(denies)
            && (granted(PatternType::Literal).any(|(name, entries)| !denies(entries) && open(name))
                || granted(PatternType::Prefixed).any(|(prefix, _)| open(prefix)))
    }
}

impl Entry {
    fn concerns(&self, principal: &Principal, peer: IpAddr) -> bool {
        [principal.as_str(), EVERY_USER].contains(&&*self.principal) && self.host.matches(peer)
    }

    /// A grant implies the right to look. A denial denies only what it names.
    fn covers(&self, wanted: Operation) -> bool {
        use Operation::*;
        let implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        [All, wanted].contains(&self.operation) || (implied && self.permission == Permission::Allow)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Operation::*;
    use super::PatternType::*;
    use super::Permission::*;
    use super::*;
    use crate::security::acl::{Acl, HostPattern, Pattern};

    const PEER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    fn acl(permission: Permission, operation: Operation, kind: PatternType, name: &str) -> Acl {
        let host = HostPattern::parse("*").unwrap();
        Acl {
            pattern: Pattern {
                resource_type: ResourceType::Topic,
                pattern_type: kind,
                name: name.into(),
            },
            entry: Entry { principal: "User:ann".into(), host, operation, permission },
        }
    }

    fn set(acls: &[Acl]) -> AclSet {
        let mut set = AclSet::default();
        acls.iter().for_each(|acl| set.insert(acl));
        set
    }

    fn allows(acls: &AclSet, open: bool, user: &str, operation: Operation, topic: &str) -> bool {
        let authorizer = Authorizer::new("User:root; User:CN=a,O=b", open).unwrap();
        authorizer.allows(acls, &Principal::user(user), PEER, operation, Resource::Topic(topic))
    }

    #[test]
    fn a_denial_beats_any_grant_except_for_super_users() {
        let mut denial = acl(Deny, All, Prefixed, "pay");
        denial.entry.principal = EVERY_USER.into();
        let acls = set(&[acl(Allow, All, Literal, "*"), denial]);
        assert!(allows(&acls, false, "ann", Read, "orders"));
        assert!(!allows(&acls, false, "ann", Read, "payments"));
        assert!(!allows(&acls, false, "bob", Read, "orders"));
        assert!(allows(&acls, false, "CN=a,O=b", Read, "payments"));
    }

    #[test]
    fn only_grants_imply_describe() {
        let acls = set(&[acl(Allow, Write, Literal, "t"), acl(Deny, Read, Literal, "t")]);
        assert!(allows(&acls, false, "ann", Describe, "t"));
        assert!(!allows(&acls, false, "ann", DescribeConfigs, "t"));
    }

    #[test]
    fn the_open_default_ends_with_the_first_acl_on_a_resource() {
        let grant = acl(Allow, Read, Literal, "t");
        let mut acls = set(std::slice::from_ref(&grant));
        assert!(allows(&acls, true, "bob", Write, "t2"));
        assert!(!allows(&acls, true, "bob", Write, "t"));
        acls.remove(&grant);
        assert!(allows(&acls, true, "bob", Write, "t"));
    }

    #[test]
    fn a_grant_that_a_denial_covers_opens_no_topic() {
        let any = |acls: &[Acl]| {
            let authorizer = Authorizer::new("", false).unwrap();
            authorizer.allows_any_topic(&set(acls), &Principal::user("ann"), PEER, Write)
        };
        let prefix = acl(Allow, Write, Prefixed, "ab");
        assert!(!any(&[acl(Allow, Read, Literal, "*")]));
        assert!(any(&[prefix.clone(), acl(Deny, All, Literal, "ab")]));
        assert!(any(&[prefix.clone(), acl(Deny, All, Prefixed, "abc")]));
        assert!(!any(&[prefix.clone(), acl(Deny, All, Prefixed, "a")]));
        assert!(!any(&[prefix, acl(Deny, Write, Literal, "*")]));
        assert!(!any(&[acl(Allow, Write, Literal, "t"), acl(Deny, Write, Literal, "t")]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_index_finds_exactly_the_prefixes(
            prefixes in prop::collection::btree_set("[aéè]{1,4}", 0..20),
            name in "[aéè]{0,5}",
        ) {
            let acls: Vec<_> = prefixes.iter().map(|p| acl(Allow, Read, Prefixed, p)).collect();
            let found = set(&acls).prefixes_of(ResourceType::Topic, &name).count();
            prop_assert_eq!(found, prefixes.iter().filter(|p| name.starts_with(*p)).count());
        }
    }
}
