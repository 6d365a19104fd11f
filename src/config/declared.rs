//! Topics that the settings declare, in `create.topics`.

use super::{Config, ConfigError, Properties, validate_topic};

/// `NAME[:PARTITIONS[:FACTOR[:KEY=VALUE]..]]`. A bare word in place of a setting is a cleanup policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: Option<i16>,
    pub configs: Properties,
}

impl Config {
    pub fn declared_topics(&self) -> Result<Vec<DeclaredTopic>, ConfigError> {
        let entries = self.create_topics.chunk_by(|entry, next| continues_policy(entry, next));
        entries.map(|pieces| self.declared_topic(&pieces.join(","))).collect()
    }

    fn declared_topic(&self, text: &str) -> Result<DeclaredTopic, ConfigError> {
        let invalid = |reason: &str| ConfigError::invalid("create.topics", text, reason);
        let malformed = || invalid("Expected NAME:PARTITIONS:FACTOR:KEY=VALUE, as in orders:4");
        let mut parts = text.split(':').map(str::trim);
        let name = parts.next().unwrap_or_default().to_owned();
        let mut count = || match parts.next() {
            None | Some("") => Ok(None),
            Some(number) => {
                number.parse().ok().filter(|n: &i32| *n > 0).map(Some).ok_or_else(malformed)
            }
        };
        let partitions = count()?.unwrap_or(self.num_partitions);
        let factor = count()?.map(i16::try_from).transpose().map_err(|_| malformed())?;
        let setting = |part: &str| {
            let (key, value) = part.split_once('=').unwrap_or(("cleanup.policy", part));
            (key.to_owned(), value.to_owned())
        };
        let configs = parts.map(setting).collect();
        validate_topic(self, &configs).map_err(|error| invalid(&error.to_string()))?;
        let replication_factor = factor.or(self.default_replication_factor);
        Ok(DeclaredTopic { name, partitions, replication_factor, configs })
    }
}

/// Whether the comma between two entries is that of `compact,delete`.
fn continues_policy(entry: &str, next: &str) -> bool {
    let is_policy = |word: &str| ["compact", "delete"].contains(&word.trim());
    let last_setting = entry.split(':').skip(3).last().unwrap_or_default();
    let mut parts = next.split(':');
    is_policy(last_setting.trim().trim_start_matches("cleanup.policy="))
        && parts.next().is_some_and(is_policy)
        && parts.all(|part| part.contains('='))
}
