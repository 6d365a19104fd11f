//! Requests about the settings of topics, brokers and groups.
//!
//! Broker loggers and client metrics subscriptions are not resources here: Klamm has neither.

mod alter;
pub mod alter_configs;
pub mod describe_configs;
pub mod incremental_alter_configs;
pub mod list_config_resources;
mod resource;
