//! Klamm, a Kafka broker.
mod metadata;
mod record;
mod security;

mod error;
mod host;
mod wire;

mod config;
mod coordinator;
mod group;

pub use config::{Config, ConfigError};
