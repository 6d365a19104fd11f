//! Klamm, a Kafka broker.
mod metadata;
mod security;

mod error;
mod host;
mod wire;
