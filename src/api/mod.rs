//! Kafka's requests, a file each. A handler authorizes, calls the layer that decides, and
//! translates the answer. [`table`] routes to them and tells clients what is served.

mod alter_replica_log_dirs;
mod api_versions;
mod cluster;
mod configs;
mod context;
mod decoding;
mod delete_records;
mod describe_log_dirs;
mod dispatch;
mod fetch;
mod fetch_reply;
mod groups;
mod list_offsets;
mod offset_for_leader_epoch;
mod produce;
mod security;
mod side_by_side;
mod table;
mod throttle;
mod topics;
mod transactions;

pub use context::{Context, Node, Session};
pub use dispatch::{Pending, Reply, Route};
pub use security::sasl_authenticate::answer_bare_token;
pub use throttle::Throttle;
