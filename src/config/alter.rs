//! Changes to the dynamic settings of one topic, broker or group.

use super::value::{Kind, items};
use super::{Config, ConfigError, Properties, Scope};
use super::{validate_broker, validate_group, validate_topic};

/// What one AlterConfigs or IncrementalAlterConfigs resource asks for.
#[derive(Clone, Debug)]
pub struct Alteration {
    /// Whether settings that `changes` leaves out are removed, as in AlterConfigs.
    pub replace_all: bool,
    pub changes: Vec<(String, Change)>,
}

#[derive(Clone, Debug)]
pub enum Change {
    Set(String),
    Delete,
    /// Adds the entries that a list lacks.
    Append(String),
    /// Removes entries from a list.
    Subtract(String),
}

impl Alteration {
    /// The overrides that replace `current`, once they have passed every check.
    pub fn apply(
        &self,
        config: &Config,
        scope: Scope,
        current: &Properties,
    ) -> Result<Properties, ConfigError> {
        let mut next = if self.replace_all { Properties::new() } else { current.clone() };
        for (key, change) in &self.changes {
            let value = match change {
                Change::Delete => {
                    next.remove(key);
                    continue;
                }
                Change::Set(value) => value.clone(),
                Change::Append(added) => {
                    let mut list = config.list(scope, key, &next)?;
                    list.extend(items(added));
                    Vec::from_iter(list).join(",")
                }
                Change::Subtract(removed) => {
                    let list = config.list(scope, key, &next)?;
                    Vec::from_iter(&list - &List::from_iter(items(removed))).join(",")
                }
            };
            next.insert(key.clone(), value);
        }
        match scope {
            Scope::Topic => validate_topic(config, &next),
            Scope::Broker => validate_broker(config, &next),
            Scope::Group => validate_group(config, &next),
        }?;
        Ok(next)
    }
}

type List<'a> = indexmap::IndexSet<&'a str>;

impl Config {
    /// The entries in force for the list setting `key`.
    fn list<'a>(
        &'a self,
        scope: Scope,
        key: &str,
        overrides: &'a Properties,
    ) -> Result<List<'a>, ConfigError> {
        let row = scope.find(key).filter(|row| row.kind == Kind::List).ok_or_else(|| {
            ConfigError::new(format!("Cannot append to or subtract from {key:?}: it is not a list"))
        })?;
        let text = overrides.get(key).map(String::as_str).or_else(|| match scope {
            Scope::Broker => self.layers.get(key),
            _ => row.inherited.iter().find_map(|(key, _)| self.layers.get(key)),
        });
        Ok(items(text.or(row.default).unwrap_or_default()).collect())
    }
}
