//! The filters of DescribeAcls and DeleteAcls.

use super::{Entry, Operation, Pattern, PatternType, Permission, ResourceType, WILDCARD};

/// A field that is `None` selects everything.
#[derive(Debug)]
pub struct AclFilter<'a> {
    pub resource_type: Option<ResourceType>,
    pub pattern_type: PatternFilter,
    pub name: Option<&'a str>,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug)]
pub enum PatternFilter {
    /// Patterns of either type that have the name.
    Any,
    /// Patterns that govern a resource with the name.
    Match,
    Only(PatternType),
}

impl AclFilter<'_> {
    pub(super) fn selects_pattern(&self, pattern: &Pattern) -> bool {
        let own = &*pattern.name;
        let named = self.name.is_none_or(|name| match (self.pattern_type, pattern.pattern_type) {
            (PatternFilter::Match, PatternType::Literal) => own == name || own == WILDCARD,
            (PatternFilter::Match, PatternType::Prefixed) => name.starts_with(own),
            _ => own == name,
        });
        named
            && self.resource_type.is_none_or(|wanted| wanted == pattern.resource_type)
            && !matches!(self.pattern_type, PatternFilter::Only(only) if only != pattern.pattern_type)
    }

    pub(super) fn selects_entry(&self, entry: &Entry) -> bool {
        self.principal.is_none_or(|wanted| wanted == &*entry.principal)
            && self.host.is_none_or(|wanted| wanted == entry.host.as_str())
            && self.operation.is_none_or(|wanted| wanted == entry.operation)
            && self.permission.is_none_or(|wanted| wanted == entry.permission)
    }
}
