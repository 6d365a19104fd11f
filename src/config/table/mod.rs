//! The table of settings. Parsing, validation, DescribeConfigs and `docs/settings.md` all read it.
//!
//! To add a setting, add a row to its area's file. The broker's areas are macros that append
//! their rows and call the next, so that all the rows end up in one flat struct.

#[macro_use]
mod node;
#[macro_use]
mod network;
#[macro_use]
mod logs;
#[macro_use]
mod replication;
#[macro_use]
mod coordinators;
#[macro_use]
mod security;

mod foreign;
mod group;
mod topic;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use foreign::irrelevance;
pub use group::GroupConfig;
pub use topic::TopicConfig;

use super::setting::{Setting, settings};
use super::value::{Kind, Secret};

node! { network logs replication coordinators security settings
    /// The broker's own settings. A field is Kafka's key with underscores for dots.
    struct BrokerSettings;
}

/// What a setting applies to, numbered as the protocol's resource types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Broker = 4,
    Topic = 2,
    Group = 32,
}

type Table = BTreeMap<String, Setting>;

impl Scope {
    pub const ALL: [Self; 3] = [Self::Broker, Self::Topic, Self::Group];

    pub fn from_resource_type(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| *scope as i8 == code)
    }

    /// Every setting of this scope, by key.
    pub fn table(self) -> &'static Table {
        static BROKER: LazyLock<Table> = LazyLock::new(broker_table);
        static TOPIC: LazyLock<Table> = LazyLock::new(|| {
            by_key(TopicConfig::rows().iter().cloned().chain(topic::unsupported()))
        });
        static GROUP: LazyLock<Table> =
            LazyLock::new(|| by_key(GroupConfig::rows().iter().cloned()));
        match self {
            Self::Broker => &BROKER,
            Self::Topic => &TOPIC,
            Self::Group => &GROUP,
        }
    }

    /// The row for `key`. A broker's key may carry a listener's prefix, then a mechanism's.
    pub fn find(self, key: &str) -> Option<&'static Setting> {
        let table = self.table();
        match key.strip_prefix("listener.name.") {
            Some(rest) if self == Self::Broker => {
                rest.match_indices('.').take(2).find_map(|(dot, _)| table.get(&rest[dot + 1..]))
            }
            _ => table.get(key),
        }
    }
}

fn by_key(rows: impl Iterator<Item = Setting>) -> Table {
    rows.map(|row| (row.key.clone(), row)).collect()
}

/// The broker's own rows, and one for each key that another row inherits from.
fn broker_table() -> Table {
    let own = BrokerSettings::rows();
    let inherited = stand_ins(own, false)
        .chain(stand_ins(TopicConfig::rows(), true))
        .chain(stand_ins(GroupConfig::rows(), false));
    by_key(own.iter().cloned().chain(inherited).chain(foreign::refused()))
}

fn stand_ins(rows: &[Setting], live: bool) -> impl Iterator<Item = Setting> {
    rows.iter().flat_map(move |row| {
        row.inherited.iter().map(move |&(key, factor)| {
            let mut stand_in = row.clone();
            stand_in.key = key.to_owned();
            stand_in.live = live && factor == 1;
            stand_in.inherited.clear();
            // Of a time in several units, only the one in hours has a default, as in Kafka.
            if row.inherited.len() > 1 {
                let hours = |ms: &str| Some((ms.parse::<i64>().ok()? / factor).to_string());
                stand_in.default = row
                    .default
                    .filter(|_| key.ends_with(".hours"))
                    .and_then(hours)
                    .map(|h| &*h.leak());
            }
            if factor != 1 {
                stand_in.kind = Kind::Int;
            }
            stand_in
        })
    })
}
