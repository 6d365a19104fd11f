//! Java properties files, as people save them.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::PropertiesIter;

use super::{ConfigError, Properties};

/// Reads a `server.properties` or a client's properties.
pub fn read_properties(path: &Path) -> Result<Properties, ConfigError> {
    let failed = |cause: String| ConfigError::new(format!("Cannot read {path:?}: {cause}"));
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    parse(&bytes).map_err(failed)
}

pub(super) fn parse(bytes: &[u8]) -> Result<Properties, String> {
    // Java reads Latin-1, while editors save UTF-8. A byte order mark overrules both.
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, ..) = encoding.decode(bytes);
    if text.contains('\0') {
        return Err("it is not a text file. Save it as UTF-8".to_owned());
    }
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).map(tidy).collect();
    let mut properties = Properties::new();
    PropertiesIter::new_with_encoding(lines.join("\n").as_bytes(), UTF_8)
        .read_into(|key, value| {
            properties.insert(key.trim().to_owned(), value.trim().to_owned());
        })
        .map_err(|error| error.to_string())?;
    Ok(properties)
}

/// Drops the spaces around a line, and escapes a Windows path that was pasted as it is:
/// Java would read `C:\kafka\temp` as `C:kafka`, a tab and `emp`.
fn tidy(line: &str) -> Cow<'_, str> {
    let line = line.trim();
    let Some((key, value)) = line.split_once('=') else { return line.into() };
    let is_path = ["dir", "dirs", ".location", ".login.config"].iter().any(|end| key.trim().ends_with(end));
    let continued = value.strip_suffix('\\').filter(|value| value.trim_end().ends_with(','));
    let paths = continued.unwrap_or(value);
    if !is_path || is_escaped(paths) {
        return line.into();
    }
    let ending = if continued.is_some() { "\\" } else { "" };
    format!("{key}={}{ending}", paths.replace('\\', "\\\\")).into()
}

/// Whether each backslash starts an escape that Java would have written in a path.
fn is_escaped(text: &str) -> bool {
    let mut rest = text;
    while let Some((_, after)) = rest.split_once('\\') {
        let unicode = after.strip_prefix('u').and_then(|digits| digits.get(..4));
        let unicode = unicode.is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        if !unicode && !after.starts_with(['\\', ':', '=', ' ', '#', '!']) {
            return false;
        }
        rest = &after[1..];
    }
    true
}
