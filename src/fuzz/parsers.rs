//! Targets that need no running node.

use std::sync::Arc;

use tokio::time::Instant;

use super::{overlay, parts, paused_runtime};
use crate::config::{self, Config, LiveConfig, Properties, Scope};
use crate::coordinator::{Now, Shard};
use crate::group::GroupShard;
use crate::host::Host;
use crate::record::{self, Batch, BatchBuilder, Compression, crc32c};
use crate::txn::TxnShard;

/// A damaged batch with a correct length and checksum. What validation accepts must read back.
pub fn batches(input: &[u8]) {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    let [codec, setting, cut, ref mask @ ..] = *input else { return };
    let codec = [Compression::None, Gzip, Snappy, Lz4, Zstd][usize::from(codec) % 5];
    let mut builder = BatchBuilder::new().compression(codec, None);
    builder.push(Host::SEEDED_START_MS, Some(b"key"), Some(&[7; 40]));
    builder.push(Host::SEEDED_START_MS + 1, Some(b"tombstone"), None);
    let mut bytes = builder.finish().to_vec();
    bytes.truncate(bytes.len().saturating_sub(cut.into()).max(record::HEADER_LEN));
    overlay(&mut bytes, 0, mask);
    let (length, checksum) = (bytes.len() - 12, crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&(length as u32).to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    // Followers and recovery read batches that nothing has validated.
    let read = Batch::parse(&bytes).and_then(|batch| batch.for_each_record(|_| ()));
    // No codec can make this little into as much as the limit.
    assert!(length > 1024 || !matches!(read, Err(record::Error::TooLarge(_))));

    let (key, value) = [
        ("cleanup.policy", "delete"),
        ("cleanup.policy", "compact"),
        ("compression.type", "lz4"),
        ("message.timestamp.type", "LogAppendTime"),
    ][usize::from(setting) % 4];
    let topic = defaults().topic(&Properties::from([(key.into(), value.into())]));
    let Ok(stored) = record::validate(bytes.into(), &topic, 9, Host::SEEDED_START_MS) else {
        return;
    };
    let (batch, mut count) = (Batch::parse(&stored).unwrap(), 0);
    batch.check_crc().unwrap();
    batch.for_each_record(|_| count += 1).unwrap();
    assert_eq!(count, batch.record_count());
}

/// Records of both internal topics, replayed as when a coordinator loads.
pub fn coordinator_records(input: &[u8]) {
    paused_runtime().block_on(async {
        replay(GroupShard::new(LiveConfig::new(defaults().clone())), input);
        replay(TxnShard::new(0, 60_000, Arc::new(drop)), input);
    });
}

fn replay(mut shard: impl Shard, input: &[u8]) {
    for part in parts(input) {
        let [flags, key_length, ref rest @ ..] = *part else {
            shard.apply_marker(1, part.is_empty());
            continue;
        };
        let (key, value) = rest.split_at(rest.len().min(key_length.into()));
        let _ = shard.replay(key, (flags & 1 == 0).then_some(value), (flags & 2 != 0).then_some(1));
    }
    let start = Now { instant: Instant::now(), ms: Host::SEEDED_START_MS };
    shard.refresh(&Arc::default(), start);
    for _ in 0..3 {
        let Some(instant) = shard.next_deadline() else { return };
        let ms = start.ms.saturating_add_unsigned((instant - start.instant).as_millis() as u64);
        shard.expire(Now { instant, ms });
    }
}

/// The input as a properties file, and as values for keys that it picks from the tables.
pub fn settings(input: &[u8]) {
    let picked = |scope: Scope| -> Properties {
        let table = scope.table();
        let pairs = input.split(|&byte| byte == b'\n').filter_map(|line| {
            let (key, value) = line.split_first()?;
            let key = table.keys().nth(usize::from(*key) % table.len())?;
            Some((key.clone(), String::from_utf8_lossy(value).into()))
        });
        pairs.collect()
    };
    let (broker, topic, group) =
        (picked(Scope::Broker), picked(Scope::Topic), picked(Scope::Group));
    let files = config::parse_properties(input).into_iter().chain([broker.clone()]);
    let configs: Vec<_> = files.filter_map(|file| Config::new(file).ok()).collect();
    for config in configs.iter().chain([defaults()]) {
        let _ = config::validate_broker(config, &broker);
        let _ = (config::validate_topic(config, &topic), config::validate_group(config, &group));
        let config = config.with_overrides(&broker, &Properties::new());
        let _ = (config.warnings(), config.describe_topic(&topic, 3), config.group(&group));
    }
}

fn defaults() -> &'static Config {
    static DEFAULTS: std::sync::LazyLock<Config> = std::sync::LazyLock::new(Config::default);
    &DEFAULTS
}
