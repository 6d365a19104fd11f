//! `klamm consume`: a line for each record, alone or as a member of a group.

use std::io::Write;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use futures_util::FutureExt;

use super::connection::Connection;
use super::output::{self, Format};
use super::signals::Signals;
use crate::client::{
    Client, Layout, Member, Offsets, Position, Reader, TopicPartition, position, record_json,
};
use crate::record::Record;

/// How often a reader looks for new partitions, and a member commits and learns of a rebalance.
const CHECK_IN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Consume {
    /// The topics to read
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    #[arg(long, value_name = "POSITION", default_value = "start", allow_hyphen_values = true,
          value_parser = position::parse, help = format!("Where to begin: {}", position::HELP))]
    from: Position,
    /// Wait for new records, instead of stopping at the present end
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Read only these partitions
    #[arg(
        short,
        long = "partition",
        value_name = "N,..",
        value_delimiter = ',',
        conflicts_with = "group"
    )]
    partitions: Vec<i32>,
    /// Share the partitions with this group, resume at its offsets and commit what is printed
    #[arg(short, long)]
    group: Option<String>,
    /// Also print records of open and aborted transactions
    #[arg(long)]
    uncommitted: bool,
    /// Print each record's key and a tab before its value
    #[arg(short = 'K', long, conflicts_with = "json")]
    keys: bool,
    /// Print each record's topic, partition, offset and time first
    #[arg(short, long, conflicts_with = "json")]
    meta: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Consume {
    pub async fn run(mut self) -> Result<()> {
        let client = self.connection.open().await?;
        let layout = client.layout(&self.topics).await?;
        if let Some(group) = self.group.clone() {
            let topics = self.topics.clone();
            let mut member = Member::new(&client, &group, &topics);
            let outcome = self.run_in_group(&client, &layout, &group, &mut member).await;
            member.leave().await;
            return outcome;
        }
        let mut partitions: Vec<_> = layout.partitions().map(|(id, _)| id).collect();
        if !self.partitions.is_empty() {
            let chosen =
                |topic| self.partitions.iter().map(move |&n| TopicPartition::new(topic, n));
            partitions = self.topics.iter().map(String::as_str).flat_map(chosen).collect();
        }
        let mut reader = self.reader(&client, &partitions, &Offsets::new()).await?;
        let mut checked_in = Instant::now();
        while !self.is_done(&reader) {
            self.print_next(&mut reader).await?;
            if self.follow && self.partitions.is_empty() && checked_in.elapsed() >= CHECK_IN {
                reader.add(client.layout(&self.topics).await?.partitions().map(|(id, _)| id));
                checked_in = Instant::now();
            }
        }
        Ok(())
    }

    /// Commits only what was printed, so a record may be printed twice but is never skipped.
    async fn run_in_group(
        &mut self,
        client: &Client,
        at_start: &Layout,
        group: &str,
        member: &mut Member<'_>,
    ) -> Result<()> {
        let mut signals = Signals::install()?;
        loop {
            let partitions = tokio::select! {
                biased;
                () = signals.next() => return Ok(()),
                partitions = member.join() => partitions?,
            };
            let mut resume_at = client.committed(group).await?;
            // All that an added partition holds was written since, wherever `--from` points.
            for id in partitions.iter().filter(|id| at_start.partition(id).is_err()) {
                resume_at.entry(id.clone()).or_insert(0);
            }
            let mut reader = self.reader(client, &partitions, &resume_at).await?;
            let (mut checked_in, mut committed) = (Instant::now(), Offsets::new());
            loop {
                if !self.is_done(&reader) {
                    self.print_next(&mut reader).await?;
                }
                let stopping = self.is_done(&reader) || signals.next().now_or_never().is_some();
                if !stopping && checked_in.elapsed() < CHECK_IN {
                    continue;
                }
                let stored =
                    *reader.positions() == committed || member.commit(reader.positions()).await?;
                if stopping {
                    anyhow::ensure!(
                        stored,
                        "a rebalance came before the last commit, so the group will see some records again"
                    );
                    return Ok(());
                }
                if !stored || !member.heartbeat().await? || member.misses_partitions().await? {
                    break;
                }
                (checked_in, committed) = (Instant::now(), reader.positions().clone());
            }
        }
    }

    async fn reader<'a>(
        &self,
        client: &'a Client,
        partitions: &[TopicPartition],
        resume_at: &Offsets,
    ) -> Result<Reader<'a>> {
        let committed = !self.uncommitted;
        let mut starts = client.offsets(partitions, self.from, committed).await?;
        for (id, start) in &mut starts {
            *start = resume_at.get(id).copied().unwrap_or(*start);
        }
        let ends = if self.follow {
            None
        } else {
            Some(client.offsets(partitions, Position::End, committed).await?)
        };
        Ok(Reader::new(client, starts, ends, committed))
    }

    fn is_done(&self, reader: &Reader<'_>) -> bool {
        self.count == Some(0) || reader.is_done()
    }

    async fn print_next(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let mut out = Vec::new();
        let outcome = reader.poll().await?.iter().try_for_each(|fetched| {
            if self.count == Some(0) {
                return Ok(());
            }
            reader.read(fetched, |id, record| {
                self.format(&mut out, id, &record);
                self.count = self.count.map(|left| left - 1);
                if self.count == Some(0) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })
        });
        output::write(&out)?;
        outcome
    }

    fn format(&self, out: &mut Vec<u8>, id: &TopicPartition, record: &Record<'_>) {
        if self.format.json {
            record_json::write(out, id, record);
        } else {
            if self.meta {
                _ = write!(out, "{id}\t{}\t{}\t", record.offset, time(record.timestamp));
            }
            if self.keys {
                out.extend(record.key.unwrap_or_default());
                out.push(b'\t');
            }
            out.extend(record.value.unwrap_or_default());
        }
        out.push(b'\n');
    }
}

/// RFC 3339, where that can say it.
fn time(ms: i64) -> String {
    const YEAR_10000: i64 = 253_402_300_800_000;
    if !(0..YEAR_10000).contains(&ms) {
        return ms.to_string();
    }
    let time = std::time::UNIX_EPOCH + Duration::from_millis(ms as u64);
    humantime::format_rfc3339_millis(time).to_string()
}
