//! Klamm, a Kafka broker.
mod metadata;
mod security;
