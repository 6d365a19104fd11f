//! Where a value comes from: a resource's own overrides, dynamic broker settings, the file.

use std::sync::Arc;

use super::Properties;
use super::setting::Setting;

/// The origin of a value, numbered as DescribeConfigs reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

/// The text of a broker's settings, before it is typed.
#[derive(Clone, Default)]
pub struct Layers {
    pub this_broker: Properties,
    pub cluster_defaults: Properties,
    pub file: Arc<Properties>,
}

impl Layers {
    /// Every value given for `key`, the one in force first.
    pub fn values<'a>(&'a self, key: &str) -> impl Iterator<Item = (Source, &'a str)> {
        let layers = [
            (Source::DynamicBroker, &self.this_broker),
            (Source::DynamicDefault, &self.cluster_defaults),
            (Source::Static, &*self.file),
        ];
        layers.into_iter().filter_map(|(source, layer)| Some((source, layer.get(key)?.as_str())))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values(key).next().map(|(_, text)| text)
    }

    /// The keys given in any layer, with repeats.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.this_broker.keys().chain(self.cluster_defaults.keys()).chain(self.file.keys())
    }

    /// The text given for one of the broker's own rows.
    pub fn own(&self, row: &Setting) -> Option<String> {
        self.get(&row.key).map(str::to_owned).or_else(|| self.inherited(row))
    }

    /// The text given for the first key that `row` inherits from, in the row's unit.
    pub fn inherited(&self, row: &Setting) -> Option<String> {
        row.inherited.iter().find_map(|&(key, factor)| {
            let text = self.get(key)?;
            Some(match text.trim().parse::<i64>() {
                // -1 means "for ever" in every unit.
                Ok(number) if number > 0 && factor != 1 => {
                    number.saturating_mul(factor).to_string()
                }
                _ => text.to_owned(),
            })
        })
    }
}
