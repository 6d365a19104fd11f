//! Regular expressions that have to match a whole text, as those in Kafka's settings and requests do.

/// Anchors `pattern` at both ends, and hands it to `compile`.
pub fn whole<R, E>(pattern: &str, compile: impl Fn(&str) -> Result<R, E>) -> Result<R, E> {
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
}
