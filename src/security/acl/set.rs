//! All ACLs of the cluster, indexed by the resources that they name.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Acl, AclFilter, Entry, Pattern, PatternFilter, PatternType, ResourceType, WILDCARD};

pub(super) type Entries = Arc<BTreeSet<Entry>>;
type ByName = OrdMap<Arc<str>, Entries>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AclSet(OrdMap<(ResourceType, PatternType), ByName>);

impl AclSet {
    pub fn insert(&mut self, Acl { pattern, entry }: &Acl) {
        let names = self.0.entry((pattern.resource_type, pattern.pattern_type)).or_default();
        Arc::make_mut(names.entry(pattern.name.clone()).or_default()).insert(entry.clone());
    }

    pub fn remove(&mut self, Acl { pattern, entry }: &Acl) {
        let key = (pattern.resource_type, pattern.pattern_type);
        let Some(names) = self.0.get_mut(&key) else { return };
        let Some(entries) = names.get_mut(&pattern.name) else { return };
        Arc::make_mut(entries).remove(entry);
        // A resource without entries must look like one that never had any.
        if entries.is_empty() {
            names.remove(&pattern.name);
        }
    }

    /// The ACLs that `filter` selects, grouped by pattern.
    pub fn select<'a>(&'a self, filter: &'a AclFilter<'_>) -> impl Iterator<Item = Acl> + 'a {
        let exact = filter.name.filter(|_| !matches!(filter.pattern_type, PatternFilter::Match));
        let bound = exact.map_or(Bound::Unbounded, Bound::Included);
        let patterns = self.0.iter().flat_map(move |(&(resource_type, pattern_type), names)| {
            names.range::<_, str>((bound, bound)).map(move |(name, entries)| {
                (Pattern { resource_type, pattern_type, name: name.clone() }, entries)
            })
        });
        patterns.filter(|(pattern, _)| filter.selects_pattern(pattern)).flat_map(
            move |(pattern, entries)| {
                let entries = entries.iter().filter(|entry| filter.selects_entry(entry));
                entries.map(move |entry| Acl { pattern: pattern.clone(), entry: entry.clone() })
            },
        )
    }

    /// The entries that govern a resource: by its name, by the wildcard, and by each prefix.
    pub(super) fn governing<'a>(
        &'a self,
        resource_type: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Entry> {
        let literal = [name, WILDCARD].map(|name| self.literal(resource_type, name));
        let entries = literal.into_iter().flatten().chain(self.prefixes_of(resource_type, name));
        entries.flat_map(|entries| entries.iter())
    }

    pub(super) fn literal(&self, resource_type: ResourceType, name: &str) -> Option<&Entries> {
        self.0.get(&(resource_type, PatternType::Literal))?.get(name)
    }

    pub(super) fn patterns(
        &self,
        resource_type: ResourceType,
        pattern_type: PatternType,
    ) -> impl Iterator<Item = (&Arc<str>, &Entries)> {
        self.0.get(&(resource_type, pattern_type)).into_iter().flatten()
    }

    /// The prefixed patterns that `name` starts with, longest first.
    pub(super) fn prefixes_of<'a>(
        &'a self,
        resource_type: ResourceType,
        mut name: &'a str,
    ) -> impl Iterator<Item = &'a Entries> {
        let names = self.0.get(&(resource_type, PatternType::Prefixed));
        // No prefix sorts between `name` and its predecessor, so each look-up either finds the
        // longest one left or shortens `name` to the part that the two share.
        std::iter::from_fn(move || {
            while !name.is_empty() {
                let (candidate, entries) = names?.get_prev(name)?;
                let shared = name.bytes().zip(candidate.bytes()).take_while(|(a, b)| a == b);
                let shared = shared.count();
                if shared == candidate.len() {
                    name = &name[..name.floor_char_boundary(shared.saturating_sub(1))];
                    return Some(entries);
                }
                name = &name[..name.floor_char_boundary(shared)];
            }
            None
        })
    }
}
