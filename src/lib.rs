//! Klamm, a Kafka broker that starts in milliseconds and keeps every acknowledged write.
//!
//! [`Cluster`] starts brokers for a test, and [`Broker`] runs one node from a [`Config`].

mod api;
mod broker;
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod coordinator;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod group;
mod host;
mod http;
mod import;
mod log;
mod memory;
mod metadata;
mod pattern;
mod record;
mod replica;
mod security;
mod server;
#[cfg(test)]
mod simulation;
mod txn;
mod wire;

pub use broker::{Broker, Cluster, ClusterBuilder};
pub use config::{Config, ConfigError};
