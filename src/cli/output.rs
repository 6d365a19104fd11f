//! Standard output: tables for people and JSON for scripts.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

/// Whoever read the output has gone.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON, or else the text that `plain` makes.
    pub fn print(self, value: &impl Serialize, plain: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { plain() };
        write(format!("{}\n", text.trim_end()).as_bytes())
    }
}

pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        outcome => Ok(outcome?),
    }
}

/// Lines up these fields of JSON objects, so that both formats show the same facts.
pub fn table(rows: &[Value], fields: &[&str]) -> String {
    let mut text = fields.join("\t").to_uppercase().replace('_', "-");
    for row in rows {
        let cells: Vec<_> = fields.iter().map(|field| cell(&row[field])).collect();
        _ = write!(text, "\n{}", cells.join("\t"));
    }
    let mut aligned = TabWriter::new(Vec::new());
    _ = writeln!(aligned, "{text}");
    String::from_utf8_lossy(&aligned.into_inner().unwrap_or_default()).into_owned()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        other => other.to_string(),
    }
}

/// Other clients choose group and client names, which must not steer this terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// `1 record`, `2 records`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A path as one word of a command that the user will paste.
pub fn shell_word(path: &Path) -> String {
    let mut text = path.display().to_string();
    if text.starts_with('-') {
        text.insert_str(0, "./");
    }
    if text.chars().all(|c| c.is_alphanumeric() || "/._-:+".contains(c)) {
        text
    } else if cfg!(windows) {
        format!("\"{text}\"")
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
