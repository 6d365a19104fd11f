//! Regular expressions that have to match a whole text, as those in Kafka's settings and requests do.

use regex::Error;

/// A pattern is parsed whole before any limit on its compiled size applies.
const MAX_BYTES: usize = 64 << 10;
/// Each `\w` or `\pL` becomes kilobytes of Unicode ranges.
const MAX_CLASSES: usize = 1024;

/// Anchors `pattern` at both ends, and hands it to `compile`.
pub fn whole<R>(pattern: &str, compile: impl Fn(&str) -> Result<R, Error>) -> Result<R, Error> {
    let is_class = |pair: &&[u8]| pair[0] == b'\\' && b"dDwWpP".contains(&pair[1]);
    if pattern.len() > MAX_BYTES
        || pattern.as_bytes().windows(2).filter(is_class).count() > MAX_CLASSES
    {
        let cause =
            format!("it has over {MAX_BYTES} bytes or over {MAX_CLASSES} character classes");
        return Err(Error::Syntax(cause));
    }
    // On its own first: `a)(b` would be valid inside the anchors' group.
    compile(pattern)?;
    compile(&format!("^(?:{pattern})$"))
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn no_part_of_a_pattern_escapes_the_anchors() {
        let either = whole("a|b", Regex::new).unwrap();
        let matched = ["a", "b", "ax", "xb"].map(|text| either.is_match(text));
        assert_eq!(matched, [true, true, false, false]);
        assert!(whole("a)|(b", Regex::new).is_err());
    }

    #[test]
    fn a_huge_pattern_is_refused_before_it_is_parsed() {
        for pattern in [r"\w".repeat(MAX_CLASSES + 1), "a".repeat(MAX_BYTES + 1)] {
            assert!(whole(&pattern, |_| Ok(())).is_err());
        }
    }
}
