//! `KAFKA_*` environment variables, read as the official container image reads them.

use std::path::Path;

use super::{ConfigError, Properties};

/// Variables that steer the JVM or Kafka's scripts.
const NOT_SETTINGS: [&str; 9] =
    ["VERSION", "HOME", "OPTS", "HEAP_", "JVM_", "GC_", "JMX_", "LOG4J_", "TOOLS_"];

/// Where the image expects key stores and the files that hold their passwords.
const SECRETS: &str = "/etc/kafka/secrets";

/// The settings that `variables` give. In a name, `_` is a dot, `__` an underscore and `___` a dash.
pub fn from_environment(
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Properties, ConfigError> {
    let mut properties = Properties::new();
    for (name, value) in variables {
        let Some(name) = name.strip_prefix("KAFKA_") else { continue };
        if name == "OPTS" {
            let key = "java.security.auth.login.config";
            let file = |option: &str| Some(option.strip_prefix(&format!("-D{key}="))?.to_owned());
            properties
                .extend(value.split_whitespace().find_map(file).map(|file| (key.into(), file)));
        }
        if NOT_SETTINGS.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        let key = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
        let (key, value) = from_secrets(key, value, Path::new(SECRETS))?;
        properties.insert(key, value);
    }
    Ok(properties)
}

/// Resolves `ssl.*.filename` and `ssl.*.credentials`, which name files in `secrets`.
fn from_secrets(
    key: String,
    value: String,
    secrets: &Path,
) -> Result<(String, String), ConfigError> {
    let file = secrets.join(&value);
    match key.rsplit_once('.').filter(|_| key.starts_with("ssl.")) {
        Some((store, "filename")) => Ok((format!("{store}.location"), file.display().to_string())),
        Some((store, "credentials")) => match std::fs::read_to_string(&file) {
            Ok(password) => Ok((format!("{store}.password"), password)),
            Err(error) => Err(ConfigError::new(format!("Cannot read {file:?} for {key}: {error}"))),
        },
        _ => Ok((key, value)),
    }
}
