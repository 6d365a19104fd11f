//! Subscriptions by regular expression, matched on the broker.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;
use regex::bytes::{Regex, RegexBuilder};

use super::ConsumerGroup;
use crate::error::{ApiError, ErrorCode};
use crate::group::records::{ConsumerChange, Resolution};
use crate::group::turn::{Turn, keep};
use crate::pattern;

/// Bounds the memory of a compiled expression, and with it the time that a match takes.
const MAX_COMPILED_BYTES: usize = 1 << 20;

impl ConsumerGroup {
    /// Matches expressions that are new. All are matched again when topics have changed, and from
    /// time to time because permissions may have. Returns whether any result changed.
    pub(super) fn resolve_regexes(
        &mut self,
        turn: &mut Turn,
        may_describe: &dyn Fn(&str) -> bool,
    ) -> bool {
        let interval_ms = i64::from(turn.config.group_consumer_regex_refresh_interval_ms);
        let is_fresh = self.resolved_at.is_some_and(|(version, at_ms)| {
            version == turn.topics_version && turn.uptime_ms - at_ms < interval_ms
        });
        if !is_fresh {
            self.resolved_at = Some((turn.topics_version, turn.uptime_ms));
        }
        let regexes = self.index.regexes.keys();
        let due: Vec<_> =
            regexes.filter(|r| !is_fresh || !self.resolutions.contains_key(*r)).cloned().collect();

        let mut changed = false;
        for regex in due {
            let mut topics = BTreeSet::new();
            // Kafka's dialect is slightly wider, so one from its log may not compile.
            if let Ok(compiled) = compile(&regex) {
                let names = turn.image.topics().map(|topic| &*topic.name);
                let matching = names.filter(|name| compiled.is_match(name.as_bytes()));
                topics.extend(matching.filter(|name| may_describe(name)).map(keep));
            }
            if self.resolutions.get(&regex).is_none_or(|old| old.topics != topics) {
                let resolution = Resolution { topics, timestamp_ms: turn.now_ms };
                self.write(turn, ConsumerChange::Regex(regex, Some(resolution)));
                changed = true;
            }
        }
        changed
    }

    pub(super) fn drop_unused_resolutions(&mut self, turn: &mut Turn) {
        let unused = self.resolutions.keys().filter(|regex| self.index.regexes.get(*regex) == 0);
        for regex in unused.cloned().collect::<Vec<StrBytes>>() {
            self.write(turn, ConsumerChange::Regex(regex, None));
        }
    }
}

/// Compiles an expression that has to match a whole topic name.
pub fn compile(pattern: &str) -> Result<Regex, ApiError> {
    // As in RE2, `\w` is ASCII, which is far smaller, and yet `\pL` is understood.
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(MAX_COMPILED_BYTES);
        builder.unicode(false).build().or_else(|_| builder.unicode(true).build())
    };
    pattern::whole(pattern, build).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let pattern = &pattern[..pattern.floor_char_boundary(1024)];
        let message =
            format!("SubscribedTopicRegex `{pattern}` is not a valid regular expression: {cause}.");
        ApiError::new(ErrorCode::InvalidRegularExpression, message)
    })
}
