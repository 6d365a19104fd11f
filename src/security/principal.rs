//! Who a connection speaks for.

use std::fmt;
use std::sync::Arc;

const USER_PREFIX: &str = "User:";

/// A user, written `User:name` in ACLs and in `super.users`. Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal(Option<Arc<str>>);

impl Principal {
    /// The user of a connection that showed neither a login nor a certificate.
    pub const ANONYMOUS: Principal = Principal(None);

    pub fn user(name: &str) -> Self {
        match name {
            "ANONYMOUS" => Self::ANONYMOUS,
            _ => Self(Some(format!("{USER_PREFIX}{name}").into())),
        }
    }

    /// The name without its type, as quotas give it.
    pub fn name(&self) -> &str {
        &self.as_str()[USER_PREFIX.len()..]
    }

    /// The type and the name, as ACLs give them.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or("User:ANONYMOUS")
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
