//! Tests that drive whole brokers over sockets. They are one binary, so that it links once.

mod cli;
mod cluster;
mod compaction;
mod configs;
#[cfg(unix)]
mod container;
mod fetch;
mod groups;
mod http;
mod import;
mod memory;
mod offsets;
mod produce;
mod protocol;
mod records;
mod replication;
mod security;
mod startup;
mod support;
mod topics;
mod transactions;
