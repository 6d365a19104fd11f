//! Klamm, a Kafka broker.
mod metadata;
mod record;
mod security;

mod error;
mod host;
mod wire;

mod config;

pub use config::{Config, ConfigError};
