//! Compaction: which logs are due for it, and a round of it.
//!
//! A round maps the keys of the part of a log that is new since the last round, as far as the
//! memory reaches. Then it rewrites the segments up to there, oldest first and a few at a time.

mod filter;
mod offset_map;
mod rewrite;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::filter::{Filter, LastBatches};
use self::offset_map::OffsetMap;
use self::rewrite::{Round, Source};
use super::fault::{Fault, Result};
use super::partition_log::{Log, State};
use super::segment::relative;
use super::volume::{List, Volume};

/// Cleans one log at a time, so that there is one map of keys at a time.
pub async fn run(volumes: Vec<Arc<Volume>>) {
    let Some(config) = volumes.first().map(|volume| volume.config.clone()) else { return };
    let mut damaged = BTreeSet::new();
    loop {
        let backoff_ms = config.get().log_cleaner_backoff_ms.max(10);
        tokio::time::sleep(Duration::from_millis(backoff_ms as u64)).await;
        let mut logs: Vec<_> = volumes.iter().flat_map(|volume| volume.all_logs()).collect();
        while !logs.is_empty() {
            let mut cleaned = Vec::new();
            for log in logs {
                let id = log.state.lock().id;
                if damaged.contains(&id) {
                    continue;
                }
                match log.clean().await {
                    Ok(true) => cleaned.push(log),
                    Ok(false) | Err(Fault::Deleted | Fault::Offline(_)) => {}
                    Err(fault) => {
                        tracing::error!("Cannot compact {:?}: {fault}", log.name.to_string());
                        damaged.extend(matches!(fault, Fault::Damaged { .. }).then_some(id));
                    }
                }
            }
            // A round that ran out of memory leaves more to do.
            logs = cleaned;
        }
    }
}

impl Log {
    /// Runs a round if one is due. Says whether it left keys that it had no memory for.
    pub(super) async fn clean(self: &Arc<Self>) -> Result<bool> {
        let Some(round) = self.state.lock().plan_round(self).map(Arc::new) else {
            return Ok(false);
        };
        let host = self.volume().host.clone();
        let mapping = round.clone();
        let mut filter =
            host.blocking(move || mapping.map_keys().map(|keys| mapping.filter(keys))).await?;
        let groups = round.groups(filter.map_end);
        for (at, group) in groups.iter().enumerate() {
            let (writing, sources) = (round.clone(), group.clone());
            let cleaned;
            (cleaned, filter) =
                host.blocking(move || (writing.rewrite(&sources, &mut filter), filter)).await;
            let (cleaned, swapping) = (Arc::new(cleaned?), round.clone());
            let cleaned_to = (at + 1 == groups.len()).then_some(filter.map_end);
            self.upkeep(move |_, volume| swapping.swap(volume, &cleaned, cleaned_to)).await?;
        }
        Ok(filter.map_end < round.end())
    }
}

impl State {
    fn plan_round(&mut self, log: &Arc<Log>) -> Option<Round> {
        let config = self.config.clone();
        if !self.configured || !config.cleanup_policy.compact || self.check_online().is_err() {
            return None;
        }
        let now_ms = self.volume.host.now_ms();
        let is_overdue = |first_timestamp: i64| {
            first_timestamp >= 0
                && now_ms.saturating_sub(first_timestamp) > config.max_compaction_lag_ms
        };
        if is_overdue(self.summary.active().first_timestamp) {
            self.roll();
            self.list(log, List::Changed);
        }
        let summary = &self.summary;
        let dirty_from = summary.cleaned_to.max(summary.start);
        let limit = summary.last_stable_offset().min(summary.active().base);
        let (mut sources, mut dirty, mut all, mut must) = (Vec::new(), 0, 0, false);
        for (at, segment) in summary.segments[..summary.segments.len() - 1].iter().enumerate() {
            let end = summary.segment_end(at);
            let is_dirty = end > dirty_from;
            let age_ms = now_ms.saturating_sub(segment.last_activity_ms());
            let lag_ms = config.min_compaction_lag_ms;
            if end > limit || (is_dirty && lag_ms > 0 && age_ms < lag_ms) {
                break;
            }
            all += segment.size;
            dirty += if is_dirty { segment.size } else { 0 };
            let has_expired = segment.delete_horizon.is_some_and(|horizon| horizon <= now_ms);
            must |= (has_expired && end <= self.replicated_everywhere)
                || (is_dirty && (is_overdue(segment.first_timestamp) || segment.base < dirty_from));
            sources.push(Source {
                base: segment.base,
                end,
                size: segment.size,
                rewrite: segment.rewrite,
            });
        }
        let is_due =
            must || (dirty > 0 && dirty as f64 >= config.min_cleanable_dirty_ratio * all as f64);
        let journal_id = summary.journal_id;
        is_due.then(|| Round { log: log.clone(), journal_id, config, sources, dirty_from, now_ms })
    }
}

impl Round {
    fn end(&self) -> i64 {
        self.sources.last().map_or(0, |source| source.end)
    }

    /// The map, and the offset below which it is complete.
    fn map_keys(&self) -> Result<(OffsetMap, i64)> {
        let volume = self.log.volume();
        self.log.files()?.flush(super::flush::Extent::Everything)?;
        let max_keys = (self.end() - self.dirty_from).max(0) as u64;
        let max_bytes = volume.config.get().log_cleaner_dedupe_buffer_size as u64;
        let mut map = OffsetMap::new(max_keys, max_bytes, volume.host.random());
        for source in self.sources.iter().filter(|source| source.end > self.dirty_from) {
            let full_at = self.scan(source, |batch, is_aborted| {
                if is_aborted || batch.is_control() || batch.last_offset() < self.dirty_from {
                    return Ok(Ok(None));
                }
                Ok(batch.find_record(|record| {
                    let key = record.key.filter(|_| record.offset >= self.dirty_from)?;
                    (!map.insert(key, record.offset)).then_some(record.offset)
                }))
            })?;
            if let Some(offset) = full_at {
                return Ok((map, offset));
            }
        }
        Ok((map, self.end()))
    }

    fn filter(&self, (map, map_end): (OffsetMap, i64)) -> Filter {
        let state = self.log.state.lock();
        Filter {
            map,
            map_end,
            now_ms: self.now_ms,
            delete_retention_ms: self.config.delete_retention_ms,
            replicated_everywhere: state.replicated_everywhere,
            last_batches: LastBatches::of(&state.summary.producers),
            with_data: BTreeSet::new(),
        }
    }

    /// The segments that begin below `end`, in runs that are sure to fit in one.
    fn groups(&self, end: i64) -> Vec<Vec<Source>> {
        let (mut groups, mut size) = (Vec::<Vec<Source>>::new(), 0);
        for source in self.sources.iter().filter(|source| source.base < end) {
            size += source.size;
            let fits = |group: &&mut Vec<Source>| {
                size <= self.config.segment_bytes as u64
                    && relative(group[0].base, source.end - 1).is_some()
            };
            match groups.last_mut().filter(fits) {
                Some(group) => group.push(*source),
                None => {
                    groups.push(vec![*source]);
                    size = source.size;
                }
            }
        }
        groups
    }
}
