//! Settings as DescribeConfigs shows them: each value with its origin and what it overrides.

use super::ignored::is_name;
use super::layers::Source;
use super::setting::{Limit, Setting};
use super::value::{Kind, items};
use super::{Config, Properties, Scope, default_min_isr, default_replication_factor};

/// One described setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// `None` when unset or sensitive.
    pub value: Option<String>,
    pub source: Source,
    /// Every value that could apply, the one in force first.
    pub synonyms: Vec<Synonym>,
    /// `None` for a key that Klamm does not know.
    pub kind: Option<Kind>,
    pub sensitive: bool,
    pub read_only: bool,
    pub documentation: Option<&'static str>,
}

/// A value given for a setting, or for one that it inherits from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: String,
    pub value: Option<String>,
    pub source: Source,
}

impl Config {
    /// The settings of a topic with `factor` replicas.
    pub fn describe_topic(&self, overrides: &Properties, factor: usize) -> Vec<Entry> {
        with_computed(self.describe_resource(Scope::Topic, Source::Topic, overrides), factor)
    }

    pub fn describe_group(&self, overrides: &Properties) -> Vec<Entry> {
        self.describe_resource(Scope::Group, Source::Group, overrides)
    }

    /// This broker's settings, and the prefixed or unknown keys that it was given.
    pub fn describe_broker(&self, brokers: usize) -> Vec<Entry> {
        let table = Scope::Broker.table();
        let listed = table.values().filter(|row| !row.hidden).map(|row| &row.key);
        let mut keys: Vec<_> =
            listed.chain(self.layers.keys().filter(|key| is_name(key))).collect();
        keys.sort_unstable();
        keys.dedup();
        let entries = keys.into_iter().map(|key| self.describe_broker_key(key)).collect();
        with_computed(entries, default_replication_factor(brokers))
    }

    /// The dynamic settings that apply to every broker.
    pub fn describe_cluster_defaults(&self) -> Vec<Entry> {
        let shared = self.with_overrides(&self.layers.cluster_defaults, &Properties::new());
        let describe = |key: &String| {
            let mut entry = shared.describe_broker_key(key);
            entry.synonyms.retain(|synonym| synonym.source == Source::DynamicDefault);
            entry
        };
        shared.layers.cluster_defaults.keys().map(describe).collect()
    }

    fn describe_resource(&self, scope: Scope, own: Source, overrides: &Properties) -> Vec<Entry> {
        let shown = |row: &&Setting| !row.hidden || overrides.contains_key(&row.key);
        let describe = |row: &Setting| {
            let given = overrides.get(&row.key);
            let keys: Vec<_> = row.inherited.iter().map(|(key, _)| *key).collect();
            let (inherited, mut synonyms) = match (row.limit, row.default) {
                // The broker's own value has no effect either.
                (Limit::Lacks(_), Some(default)) => {
                    (None, keys.iter().map(|key| synonym(key, default, Source::Default)).collect())
                }
                _ => (self.layers.inherited(row), self.synonyms(&keys)),
            };
            if let Some(text) = given {
                synonyms.insert(0, synonym(&row.key, text, own));
            }
            let text = given.cloned().or(inherited);
            entry(&row.key, Some(row), text, synonyms, false)
        };
        scope.table().values().filter(shown).map(describe).collect()
    }

    fn describe_broker_key(&self, key: &str) -> Entry {
        let row = Scope::Broker.find(key);
        let mut keys = vec![key];
        keys.extend(row.map(|row| row.key.as_str()).filter(|base| *base != key));
        let text = keys.iter().find_map(|key| self.layers.get(key)).map(str::to_owned);
        let text = text.or_else(|| self.layers.inherited(row?));
        entry(key, row, text, self.synonyms(&keys), row.is_some_and(|row| !row.live))
    }

    /// The values of the broker's `keys`, by precedence, from the first that is under `keys[0]`.
    fn synonyms(&self, keys: &[&str]) -> Vec<Synonym> {
        let given = keys.iter().flat_map(|key| {
            self.layers.values(key).map(move |(source, text)| synonym(key, text, source))
        });
        let default = keys.iter().filter_map(|key| {
            Some(synonym(key, Scope::Broker.table().get(*key)?.default?, Source::Default))
        });
        let mut all: Vec<_> = given.chain(default).collect();
        all.sort_by_key(|synonym| synonym.source as i8);
        all.into_iter().skip_while(|synonym| synonym.name != keys[0]).collect()
    }
}

/// Fills in the defaults that depend on the replication factor, which clients parse as numbers.
fn with_computed(mut entries: Vec<Entry>, factor: usize) -> Vec<Entry> {
    for entry in entries.iter_mut().filter(|entry| entry.value.is_none() && !entry.sensitive) {
        let computed = match entry.name.as_str() {
            "min.insync.replicas" | "transaction.state.log.min.isr" => default_min_isr(factor),
            name if name.ends_with(".replication.factor") => factor,
            _ => continue,
        };
        entry.value = Some(computed.to_string());
    }
    entries
}

fn synonym(name: &str, text: &str, source: Source) -> Synonym {
    Synonym { name: name.to_owned(), value: Some(text.trim().to_owned()), source }
}

fn entry(
    name: &str,
    row: Option<&Setting>,
    text: Option<String>,
    mut synonyms: Vec<Synonym>,
    read_only: bool,
) -> Entry {
    let kind = row.map(|row| row.kind);
    // A key without a row might be a plug-in's password.
    let sensitive = matches!(kind, None | Some(Kind::Password));
    if sensitive {
        synonyms.iter_mut().for_each(|synonym| synonym.value = None);
    }
    let text = text.as_deref().or(row.and_then(|row| row.default)).filter(|_| !sensitive);
    Entry {
        name: name.to_owned(),
        value: text.map(|text| canonical(kind, text.trim())),
        source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
        synonyms,
        kind,
        sensitive,
        read_only,
        documentation: row.map(|row| row.doc),
    }
}

/// Kafka prints the parsed value, so `TRUE`, `+5` and `a, b` come back tidied.
fn canonical(kind: Option<Kind>, text: &str) -> String {
    let tidied = match kind {
        Some(Kind::Boolean) => Some(text.to_ascii_lowercase()),
        Some(Kind::List) => Some(items(text).collect::<Vec<_>>().join(",")),
        Some(Kind::Double) => text.parse().ok().map(|number: f64| format!("{number:?}")),
        Some(Kind::Short | Kind::Int | Kind::Long) => text.parse().ok().map(|n: i64| n.to_string()),
        _ => None,
    };
    tidied.unwrap_or_else(|| text.to_owned())
}
