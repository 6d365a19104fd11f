//! Klamm, a Kafka broker.
mod metadata;
