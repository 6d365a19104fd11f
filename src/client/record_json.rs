//! A record as one line of JSON. What `consume --json` prints, `produce --json` reads.

use std::borrow::Cow;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::client::{NewRecord, TopicPartition};
use crate::record::Record;

/// Bytes are a string if they are UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = r#"expected a string, {"base64": ".."} or null"#)]
enum Data<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    key: Cow<'a, str>,
    value: Option<Data<'a>>,
}

/// A misspelt `value` would otherwise write a tombstone.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    topic: Option<Cow<'a, str>>,
    partition: Option<i32>,
    offset: Option<i64>,
    timestamp: Option<i64>,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    #[serde(default)]
    headers: Vec<Header<'a>>,
}

impl<'a> Data<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }
}

fn bytes(data: Option<Data>) -> Result<Option<Vec<u8>>> {
    Ok(match data {
        Some(Data::Text(text)) => Some(text.into_owned().into_bytes()),
        Some(Data::Binary { base64 }) => Some(BASE64_STANDARD.decode(base64)?),
        None => None,
    })
}

pub fn write(out: &mut Vec<u8>, id: &TopicPartition, record: &Record<'_>) {
    let headers = record.headers().map(|(key, value)| Header {
        key: String::from_utf8_lossy(key),
        value: value.map(Data::new),
    });
    let line = Line {
        topic: Some(id.topic.as_str().into()),
        partition: Some(id.partition),
        offset: Some(record.offset),
        timestamp: Some(record.timestamp),
        key: record.key.map(Data::new),
        value: record.value.map(Data::new),
        headers: headers.collect(),
    };
    serde_json::to_writer(out, &line).expect("strings and numbers are written to memory");
}

/// The line's topic and offset say where it came from, not where it goes.
pub fn read(line: &[u8], now_ms: i64) -> Result<NewRecord> {
    let line: Line = serde_json::from_slice(line).map_err(|error| {
        // Its "line 1" would contradict the caller, who knows which line this is.
        anyhow::anyhow!(error.to_string().replace(" at line 1 column ", " at column "))
    })?;
    let header = |header: Header| Ok((header.key.into_owned(), bytes(header.value)?));
    Ok(NewRecord {
        partition: line.partition,
        timestamp: line.timestamp.unwrap_or(now_ms),
        key: bytes(line.key)?,
        value: bytes(line.value)?,
        headers: line.headers.into_iter().map(header).collect::<Result<_>>()?,
    })
}
