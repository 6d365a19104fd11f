//! Tests that drive whole brokers over sockets. They are one binary, so that it links once.

mod cluster;
mod fetch;
mod groups;
mod offsets;
mod produce;
mod protocol;
mod replication;
mod security;
mod records;
mod support;
mod transactions;
mod topics;
