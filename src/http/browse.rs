//! The record browser, a page at a time. The browser holds the cursor, and the node nothing.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, anyhow};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::memory;
use super::reply::{Refusal, Response, body};
use super::visitor::Visitor;
use crate::client::{Offsets, Position, Reader, TopicPartition, position, record_json};
use crate::record::Record;

const PAGE_RECORDS: usize = 200;
const PAGE_BYTES: usize = 2 << 20;
/// JSON can be six times the size of a record, which can be 128 MiB inside a small batch.
const RECORD_BYTES: usize = 4 << 20;
/// What a header costs as JSON, even an empty one.
const HEADER_BYTES: usize = 32;
/// A search that finds little reports its progress this often.
const PAGE_TIME: Duration = Duration::from_millis(500);

type Cursor = BTreeMap<i32, Option<i64>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    topic: String,
    partition: Option<i32>,
    /// Where the first page begins, written as for `klamm consume --from`.
    from: String,
    /// The next offset of each partition, from the previous page. `None` has yet to begin.
    cursor: Option<Cursor>,
    /// Text to find in keys, values and headers, in any letter case.
    #[serde(default)]
    search: String,
    /// Whether to wait a moment for new records.
    #[serde(default)]
    follow: bool,
}

pub async fn page(visitor: &Visitor, query: Query) -> Result<Response, Refusal> {
    let client = &visitor.client;
    let layout = client.layout(std::slice::from_ref(&query.topic)).await?;
    if let Some(index) = query.partition {
        layout.partition(&TopicPartition::new(&query.topic, index))?;
    }
    let (mut cursor, mut starts) = (Cursor::new(), Offsets::new());
    let (mut unbegun, mut offline) = (Vec::new(), Vec::new());
    let is_wanted = |id: &TopicPartition| query.partition.is_none_or(|only| only == id.partition);
    for (id, partition) in layout.partitions().filter(|(id, _)| is_wanted(id)) {
        // A partition that the cursor lacks is new, and so are all its records.
        let next = query.cursor.as_ref().and_then(|at| *at.get(&id.partition).unwrap_or(&Some(0)));
        cursor.insert(id.partition, next);
        match (partition.leader, next) {
            (None, _) => offline.push(id.partition),
            (_, None) => unbegun.push(id),
            (_, Some(next)) => _ = starts.insert(id, next),
        }
    }
    if !unbegun.is_empty() {
        let from = position::parse(&query.from).map_err(|expected| anyhow!(expected))?;
        starts.extend(client.offsets(&unbegun, from, true).await?);
    }
    let partitions = Vec::from_iter(starts.keys().cloned());
    let ends = match query.follow {
        true => None,
        false => Some(client.offsets(&partitions, Position::End, true).await?),
    };
    let search = RegexBuilder::new(&regex::escape(&query.search)).case_insensitive(true).build();
    let search = search.context("the search text is too long")?;

    // A reply from each leader, and the page.
    let (leaders, mut held) =
        (partitions.len().min(visitor.node.metadata.image().brokers.len()), None);
    memory::cover(&mut held, &visitor.node.budget, (leaders + 1) * PAGE_BYTES)?;
    let mut reader = Reader::new(client, starts, ends, true);
    reader.max_bytes = PAGE_BYTES as i32;
    let (mut page, mut found, mut scanned) = (br#"{"records":["#.to_vec(), 0, 0_u64);
    let until = Instant::now() + PAGE_TIME;
    let mut wants_more = !reader.is_done();
    while wants_more {
        let fetched = match reader.poll().await {
            // What was read counts, or a quota could refuse the same page for ever.
            Err(_) if scanned > 0 => break,
            fetched => fetched?,
        };
        for (rank, partition) in fetched.iter().enumerate() {
            // Each partition gets an equal share of what is left, so a busy one hides no other.
            let share_ends = found + (PAGE_RECORDS - found).div_ceil(fetched.len() - rank);
            reader.read(partition, |id, record| {
                scanned += 1;
                if query.search.is_empty() || matches(&search, &record) {
                    page.extend((found > 0).then_some(b','));
                    write(&mut page, id, &record);
                    found += 1;
                }
                wants_more = found < PAGE_RECORDS && page.len() < PAGE_BYTES;
                match wants_more && found < share_ends {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                }
            })?;
            if !wants_more {
                break;
            }
        }
        wants_more &= !query.follow && !reader.is_done() && Instant::now() < until;
    }

    cursor.extend(reader.positions().iter().map(|(id, &next)| (id.partition, Some(next))));
    let (cursor, offline, done) = (json!(cursor), json!(offline), reader.is_done());
    page.extend(format!(r#"],"cursor":{cursor},"offline":{offline},"#).bytes());
    page.extend(format!(r#""scanned":{scanned},"done":{done}}}"#).bytes());
    Ok(body("application/json", page))
}

/// A record that is too large to show is only listed.
fn write(page: &mut Vec<u8>, id: &TopicPartition, record: &Record<'_>) {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = record.headers().map(|(key, value)| HEADER_BYTES + key.len() + len(value));
    if len(record.key) + len(record.value) + headers.sum::<usize>() <= RECORD_BYTES {
        return record_json::write(page, id, record);
    }
    let listed = json!({
        "partition": id.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "too_large": true,
    });
    page.extend(listed.to_string().bytes());
}

fn matches(search: &Regex, record: &Record<'_>) -> bool {
    let headers = record.headers().flat_map(|(key, value)| [Some(key), value]);
    [record.key, record.value]
        .into_iter()
        .chain(headers)
        .flatten()
        .any(|bytes| search.is_match(bytes))
}
