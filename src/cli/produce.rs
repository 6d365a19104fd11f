//! `klamm produce`: a record for each line of standard input.

use std::io::{self, BufRead, BufReader, IsTerminal};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};

use super::connection::Connection;
use super::key_value;
use super::output::counted;
use crate::client::{NewRecord, Producer, record_json};
use crate::host::Host;
use crate::record::Compression;

const INPUT_BUFFER_BYTES: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Args)]
pub struct Produce {
    /// The topic to write to, which is created if the broker allows that
    topic: String,
    /// Each line is a key, the separator and a value
    #[arg(short = 'K', long, conflicts_with_all = ["key", "json"])]
    keys: bool,
    /// What follows a line's key [default: a tab]
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "\t",
        hide_default_value = true,
        requires = "keys",
        value_parser = NonEmptyStringValueParser::new()
    )]
    separator: String,
    /// The key of every record
    #[arg(short, long, conflicts_with = "json")]
    key: Option<String>,
    /// A header for every record. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = key_value)]
    headers: Vec<(String, String)>,
    /// The partition of every record [default: by the key's hash, as in Java]
    #[arg(short, long)]
    partition: Option<i32>,
    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(long, conflicts_with = "json")]
    tombstones: bool,
    /// Each line is a JSON object, as `consume --json` prints it
    #[arg(long)]
    json: bool,
    /// How batches are compressed
    #[arg(short = 'z', long, value_enum, default_value = "none")]
    compression: Codec,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let (client, host) = (self.connection.open().await?, Host::system());
        let compression = match self.compression {
            Codec::None => Compression::None,
            Codec::Gzip => Compression::Gzip,
            Codec::Snappy => Compression::Snappy,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        };
        let mut producer =
            Producer::new(&client, &self.topic, compression, host.random() as u32).await?;
        let progress = if io::stdin().is_terminal() {
            eprintln!("Each line is a record. Ctrl-D ends the input.");
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
                .with_style(ProgressStyle::with_template("{human_pos} records")?)
        };
        let outcome = self.send_lines(&mut producer, &host, &progress).await;
        progress.finish_and_clear();
        let written = counted(producer.acknowledged(), "record");
        outcome.with_context(|| format!("stopped after writing {written}"))?;
        if io::stderr().is_terminal() {
            eprintln!("Wrote {written} to {}", self.topic);
        }
        Ok(())
    }

    async fn send_lines(
        &self,
        producer: &mut Producer<'_>,
        host: &Host,
        progress: &ProgressBar,
    ) -> Result<()> {
        let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin());
        let mut line = Vec::new();
        for number in 1u64.. {
            // The next read may wait, and what has arrived should not wait with it.
            if !input.buffer().contains(&b'\n') {
                producer.flush().await?;
                progress.set_position(producer.acknowledged());
            }
            line.clear();
            if input.read_until(b'\n', &mut line).context("cannot read standard input")? == 0 {
                break;
            }
            let mut text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
            if number == 1 {
                text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
            }
            match self.parse(text, host.now_ms()) {
                Ok(Some(record)) => producer.send(&record).await?,
                Ok(None) => {}
                Err(error) => {
                    producer.flush().await?;
                    return Err(error.context(format!("line {number}")));
                }
            }
        }
        producer.flush().await
    }

    /// `None` for a blank line, where that cannot be a record.
    fn parse(&self, line: &[u8], now_ms: i64) -> Result<Option<NewRecord>> {
        if line.trim_ascii().is_empty() && (self.json || self.split(line).is_err()) {
            return Ok(None);
        }
        let mut record = if self.json {
            record_json::read(line, now_ms)?
        } else {
            let (key, value) = self.split(line)?;
            let value = Some(value).filter(|value| !(self.tombstones && value.is_empty()));
            let (key, value) = (key.map(<[u8]>::to_vec), value.map(<[u8]>::to_vec));
            NewRecord { timestamp: now_ms, key, value, ..NewRecord::default() }
        };
        record.partition = self.partition.or(record.partition);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.clone().into_bytes())));
        record.headers.extend(headers);
        Ok(Some(record))
    }

    fn split<'a>(&'a self, line: &'a [u8]) -> Result<(Option<&'a [u8]>, &'a [u8])> {
        if !self.keys {
            return Ok((self.key.as_deref().map(str::as_bytes), line));
        }
        let separator = self.separator.as_bytes();
        let end = (0..line.len()).find(|&at| line[at..].starts_with(separator));
        let end =
            end.with_context(|| format!("no {:?} separates a key from a value", self.separator))?;
        Ok((Some(&line[..end]), &line[end + separator.len()..]))
    }
}
