//! Java properties files, as people save them.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{PropertiesIter, PropertiesWriter};

use super::{ConfigError, Properties};

const PATH_KEY_ENDINGS: [&str; 4] = [".dir", ".dirs", ".location", ".login.config"];

/// Reads a `server.properties` or a client's properties.
pub fn read_properties(path: &Path) -> Result<Properties, ConfigError> {
    let failed = |cause: String| ConfigError::new(format!("Cannot read {path:?}: {cause}"));
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    parse(&bytes).map_err(failed)
}

/// Writes a file that [`read_properties`] reads back as `properties`. Only its owner can read it.
pub fn write_properties(path: &Path, properties: &Properties) -> anyhow::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let mut writer = PropertiesWriter::new_with_encoding(&mut file, UTF_8);
    properties.iter().try_for_each(|(key, value)| writer.write(key, value))?;
    writer.finish()?;
    drop(writer);
    file.persist(path)?;
    Ok(())
}

pub fn parse(bytes: &[u8]) -> Result<Properties, String> {
    // Java reads Latin-1, while editors save UTF-8. A byte order mark overrules both.
    let encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, ..) = encoding.decode(bytes);
    if text.contains('\0') {
        return Err("it is not a text file. Save it as UTF-8".to_owned());
    }
    let mut in_paths = false;
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let lines: Vec<_> = lines.map(|line| escape_paths(line.trim(), &mut in_paths)).collect();
    let mut properties = Properties::new();
    PropertiesIter::new_with_encoding(lines.join("\n").as_bytes(), UTF_8)
        .read_into(|key, value| {
            properties.insert(key.trim().to_owned(), value.trim().to_owned());
        })
        .map_err(|error| error.to_string())?;
    Ok(properties)
}

/// Escapes a Windows path that was pasted as it is: Java would read `C:\kafka\temp` as `C:kafka`,
/// a tab and `emp`. `in_paths` says whether a list of paths goes on from the line before.
fn escape_paths<'a>(line: &'a str, in_paths: &mut bool) -> Cow<'a, str> {
    let key = line.split_once('=').map_or("", |(key, _)| key.trim());
    if !*in_paths && !PATH_KEY_ENDINGS.iter().any(|ending| key.ends_with(ending)) {
        return line.into();
    }
    let continued = line.strip_suffix('\\').filter(|start| start.trim_end().ends_with([',', '=']));
    *in_paths = continued.is_some();
    let paths = continued.unwrap_or(line);
    if is_escaped(paths) {
        return line.into();
    }
    (paths.replace('\\', "\\\\") + &line[paths.len()..]).into()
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
