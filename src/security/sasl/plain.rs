//! SASL/PLAIN (RFC 4616), against the `user_NAME="password"` options of a login module.

use std::collections::BTreeMap;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};

use super::jaas::LoginModule;
use super::{Failure, check_authorization_id};

/// Holds hashes, so that a comparison does not even reveal a password's length.
pub struct PlainUsers(BTreeMap<String, Digest>);

impl PlainUsers {
    pub fn new(module: &LoginModule) -> Self {
        Self(module.users().map(|(user, password)| (user.into(), hash(password))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the user's name.
    pub fn verify<'a>(&self, message: &'a [u8]) -> Result<&'a str, Failure> {
        let fields: Vec<_> = str::from_utf8(message).unwrap_or("").splitn(4, '\0').collect();
        let [authorization_id, user, password] = fields[..] else {
            return Err(Failure::new("Invalid SASL/PLAIN response: expected 3 tokens"));
        };
        let given = hash(password);
        let matches =
            |known: &Digest| verify_slices_are_equal(known.as_ref(), given.as_ref()).is_ok();
        if password.is_empty() || !self.0.get(user).is_some_and(matches) {
            return Err(Failure::new("Authentication failed: Invalid username or password"));
        }
        check_authorization_id(authorization_id, user).map(|()| user)
    }
}

/// What a client sends.
pub fn message(user: &str, password: &str) -> Vec<u8> {
    format!("\0{user}\0{password}").into_bytes()
}

fn hash(password: &str) -> Digest {
    digest(&SHA256, password.as_bytes())
}
