//! SASL mechanisms.

mod credential;

pub use self::credential::{ScramCredential, ScramMechanism};
