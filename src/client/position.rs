//! How a place in a partition is written on the command line and in the web console.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::client::Position;

pub const HELP: &str = "start, end, an offset, -N for N before each partition's end, an age such as \
                        15m, a UTC time such as 2027-01-04T09:30:00Z, or @MILLISECONDS";

/// The years 2001 to 2096. As an offset, such a time would skip to the end.
const LIKELY_TIMES_MS: Range<i64> = 1_000_000_000_000..4_000_000_000_000;

pub fn parse(text: &str) -> Result<Position, String> {
    if !text.starts_with('+') && text.parse().is_ok_and(|number| LIKELY_TIMES_MS.contains(&number))
    {
        return Err(format!("write @{text} for a time in milliseconds, or +{text} for an offset"));
    }
    parse_at(text, SystemTime::now()).ok_or_else(|| format!("expected {HELP}"))
}

fn parse_at(text: &str, now: SystemTime) -> Option<Position> {
    if let Some(ms) = text.strip_prefix('@') {
        return ms.parse().ok().filter(|ms| *ms >= 0).map(Position::Time);
    }
    let time = match (text, text.parse::<i64>()) {
        ("start" | "earliest" | "beginning", _) => return Some(Position::Start),
        ("end" | "latest", _) => return Some(Position::End),
        (_, Ok(offset @ 0..)) => return Some(Position::Offset(offset)),
        (_, Ok(back)) => return Some(Position::BeforeEnd(back.saturating_neg())),
        _ => match humantime::parse_duration(text) {
            Ok(age) => now.checked_sub(age).unwrap_or(UNIX_EPOCH),
            // The parser would take a time with any offset from UTC as UTC.
            Err(_) if text.get(19..).is_some_and(|zone| zone.contains(['+', '-'])) => return None,
            Err(_) => (humantime::parse_rfc3339_weak(text))
                .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
                .ok()?,
        },
    };
    Some(Position::Time(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn reads_each_form() {
        let parse = |text| parse_at(text, UNIX_EPOCH + Duration::from_secs(3600));
        assert_eq!(parse("end"), Some(Position::End));
        assert_eq!(parse("0"), Some(Position::Offset(0)));
        assert_eq!(parse("-5"), Some(Position::BeforeEnd(5)));
        assert_eq!(parse("15m"), Some(Position::Time(2_700_000)));
        assert_eq!(parse("100years"), Some(Position::Time(0)));
        assert_eq!(parse("1970-01-02"), Some(Position::Time(86_400_000)));
        assert_eq!(parse("1970-01-01T00:00:01.5Z"), Some(Position::Time(1500)));
        assert_eq!(parse("1970-01-01T05:00:00+02:00"), None);
        assert_eq!(parse("yesterday"), None);
    }

    #[test]
    fn a_number_that_looks_like_a_time_has_to_say_what_it_is() {
        assert!(parse("1799055000000").unwrap_err().contains("@1799055000000"));
        assert_eq!(parse("@1799055000000"), Ok(Position::Time(1_799_055_000_000)));
        assert_eq!(parse("+1799055000000"), Ok(Position::Offset(1_799_055_000_000)));
    }
}
