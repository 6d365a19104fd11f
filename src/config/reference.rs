//! Generates `docs/settings.md` from the table, and checks that the page is current.

use std::fmt::Write;

use super::Scope;
use super::setting::{Limit, Setting};

const INTRODUCTION: &str = "\
# Settings

Klamm reads Kafka's own keys. This page is generated from `src/config/table`: after changing a row,
run `UPDATE_DOCS=1 cargo test --lib reference`.

Each source overrides those above it:

1. The file given to `klamm serve`. UTF-8, UTF-16 with a byte order mark and Latin-1 are read, and
   a Windows path may have single backslashes.
2. `KAFKA_*` environment variables, as in Kafka's container image: `KAFKA_NUM_PARTITIONS=4`. In a
   name `_` is a dot, `__` an underscore and `___` a dash.
3. `--override key=value`, `--listen` and `--data-dir`.
4. Dynamic settings from `kafka-configs`, for all brokers and then for one. Those marked *live*
   can be changed this way, and apply at once.
5. A topic's or a group's own settings. All of them apply at once.

A key that is not on this page is named in a warning and has no effect. A bad value stops the start.

`listener.name.NAME.`, with the name in lower case, limits `ssl.*`, `max.connections` and the settings
of logins to one listener. Under a prefix where it can have no effect, a key is named in a warning,
or stops the start if ignoring it could let someone in, as with `ssl.client.auth=required`. A key for
another node's listener only warns. That is a name in `listener.security.protocol.map`, or a
protocol's name if there is no map.
";

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    let rows = |scope: Scope| scope.table().values();
    let is_lacking = |row: &&Setting| matches!(row.limit, Limit::Lacks(_));
    let is_inherited = |row: &&Setting| {
        Scope::ALL
            .into_iter()
            .flat_map(rows)
            .any(|other| other.inherited.iter().any(|(key, _)| *key == row.key))
    };
    for (scope, title) in
        [(Scope::Broker, "Broker"), (Scope::Topic, "Topic"), (Scope::Group, "Group")]
    {
        _ = writeln!(page, "\n## {title} settings\n\n| Key | Default | Meaning |\n|---|---|---|");
        let listed = rows(scope).filter(|row| !row.hidden && !is_lacking(row));
        for row in listed.filter(|row| scope != Scope::Broker || !is_inherited(row)) {
            _ = writeln!(page, "| `{}` | {} | {} |", row.key, default(row), meaning(scope, row));
        }
    }
    page += "\n## Refused settings\n\nThese stop the start, or fail the request, unless they have \
             their default.\n\n| Key | Of | Default | Klamm has no |\n|---|---|---|---|\n";
    for scope in Scope::ALL {
        for row in rows(scope) {
            if let Limit::Lacks(feature) = row.limit {
                _ = writeln!(page, "| `{}` | {scope:?} | {} | {feature} |", row.key, default(row));
            }
        }
    }
    page
}

fn default(row: &Setting) -> String {
    match row.default {
        None | Some("") => String::new(),
        Some("9223372036854775807" | "2147483647") => "no limit".to_owned(),
        Some(text) => format!("`{text}`"),
    }
}

fn meaning(scope: Scope, row: &Setting) -> String {
    let quoted = |words: &mut dyn Iterator<Item = &str>| {
        words
            .filter(|word| !word.is_empty())
            .map(|word| format!("`{word}`"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut text = row.doc.to_owned();
    _ = match row.limit {
        Limit::AtLeast(min) if min > 1.0 => write!(text, " At least {min}."),
        Limit::Between(min, max) => write!(text, " From {min} to {max}."),
        Limit::OneOf(choices) => write!(text, " Takes {}.", quoted(&mut choices.iter().copied())),
        _ => Ok(()),
    };
    if let Some((first, _)) = row.inherited.first() {
        let keys = quoted(&mut row.inherited.iter().map(|(key, _)| *key));
        let label = if scope == Scope::Broker { "Also read from" } else { "On a broker:" };
        let live = if Scope::Broker.table()[*first].live { " (*live*)" } else { "" };
        _ = write!(text, " {label} {keys}{live}.");
    }
    if row.live {
        text += " *Live.*";
    }
    text
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    assert!(stored.lines().eq(page().lines()), "run UPDATE_DOCS=1 cargo test --lib reference");
}
