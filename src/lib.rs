//! Klamm, a Kafka broker.
