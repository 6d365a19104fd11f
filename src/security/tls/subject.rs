//! The names in a certificate, and the rules that turn its subject into a principal (KIP-371).

use anyhow::{Context, Result, bail};
use regex::{Captures, Regex};

use super::der::{self, Der, Element};
use crate::pattern;

/// Parts of a certificate, still encoded.
pub struct Certificate<'a> {
    pub is_version_1: bool,
    pub issuer: &'a [u8],
    pub validity: &'a [u8],
    pub subject: &'a [u8],
    pub public_key: &'a [u8],
    /// The optional fields after the key.
    rest: Der<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(certificate: &'a [u8]) -> Result<Self> {
        let mut fields = Der(certificate).sequence()?.sequence()?;
        let has_version = fields.next_is(der::EXPLICIT_0);
        if has_version {
            let _version = fields.element()?;
        }
        let (_serial, _algorithm) = (fields.element()?, fields.element()?);
        let issuer = fields.take(der::SEQUENCE)?;
        let validity = fields.take(der::SEQUENCE)?;
        let subject = fields.take(der::SEQUENCE)?;
        let public_key = fields.element()?.encoded;
        let is_version_1 = !has_version && fields.is_empty();
        Ok(Self { is_version_1, issuer, validity, subject, public_key, rest: fields })
    }

    /// Whether it may sign other certificates, by Java's rule. Version 1 has no way to say.
    pub fn is_authority(&self) -> Result<bool> {
        const BASIC_CONSTRAINTS: &str = "2.5.29.19";
        const KEY_USAGE: &str = "2.5.29.15";
        const KEY_CERT_SIGN: u8 = 0x04;
        let Some(mut constraints) = self.extension(BASIC_CONSTRAINTS)? else {
            return Ok(self.is_version_1);
        };
        let may_sign = match self.extension(KEY_USAGE)? {
            // The first byte counts the unused bits.
            Some(mut usage) => {
                usage.take(der::BIT_STRING)?.get(1).is_some_and(|bits| bits & KEY_CERT_SIGN != 0)
            }
            None => true,
        };
        Ok(may_sign && constraints.sequence()?.flag()?)
    }

    fn extension(&self, oid: &str) -> Result<Option<Der<'a>>> {
        let mut rest = self.rest;
        while !rest.is_empty() && !rest.next_is(der::EXPLICIT_3) {
            let _unique_id = rest.element()?;
        }
        let mut all =
            if rest.is_empty() { rest } else { rest.enter(der::EXPLICIT_3)?.sequence()? };
        while !all.is_empty() {
            let mut extension = all.sequence()?;
            if extension.oid()? == oid {
                let _critical = extension.flag()?;
                return extension.enter(der::OCTET_STRING).map(Some);
            }
        }
        Ok(None)
    }
}

/// Prints a name in RFC 2253 form, exactly as Java does, since existing ACLs hold that text.
pub fn distinguished_name(name: &[u8]) -> Result<String> {
    Ok(name_parts(name)?.join(","))
}

/// The parts of a name, such as `CN=a`, the most specific first.
pub fn name_parts(name: &[u8]) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    let mut name = Der(name);
    while !name.is_empty() {
        let mut attributes = Vec::new();
        let mut set = name.enter(der::SET)?;
        while !set.is_empty() {
            let mut pair = set.sequence()?;
            attributes.push(attribute(&pair.oid()?, &pair.element()?));
        }
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    Ok(parts)
}

fn attribute(oid: &str, value: &Element<'_>) -> String {
    let keyword = match oid {
        "2.5.4.3" => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let value = match keyword.and_then(|_| text(value)) {
        Some(text) => escape(&text),
        None => value.encoded.iter().fold("#".into(), |hex, byte| format!("{hex}{byte:02x}")),
    };
    format!("{}={value}", keyword.unwrap_or(oid))
}

fn text(value: &Element<'_>) -> Option<String> {
    match value.tag {
        // UTF8String, PrintableString, IA5String, GeneralString
        0x0c | 0x13 | 0x16 | 0x1b => String::from_utf8(value.content.to_vec()).ok(),
        // T61String, in practice Latin-1
        0x14 => Some(value.content.iter().copied().map(char::from).collect()),
        // BMPString
        0x1e => {
            let units = value.content.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}

fn escape(text: &str) -> String {
    let padding = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(padding).len();
    let inner = start..text.trim_end_matches(padding).len();
    let mut escaped = String::new();
    for (position, character) in text.char_indices() {
        if character == '\0' {
            escaped.push_str("\\00");
            continue;
        }
        if ",=+<>#;\"\\".contains(character) || !inner.contains(&position) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// The value of `ssl.principal.mapping.rules`. The first rule that matches decides.
pub struct MappingRules(Vec<Rule>);

enum Rule {
    Default,
    Rewrite { pattern: Regex, replacement: String, case: fn(&str) -> String },
}

impl MappingRules {
    pub fn parse(text: &str) -> Result<Self> {
        let mut rules = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(Rule::Default);
                rest = after;
            } else {
                const FORM: &str = "write DEFAULT or RULE:pattern/replacement/[L|U]";
                let parts = rest.strip_prefix("RULE:").and_then(until_slash);
                let parts = parts.and_then(|(pattern, rest)| Some((pattern, until_slash(rest)?)));
                let Some((pattern, (replacement, after))) = parts else {
                    bail!("{rest:?} is not a rule; {FORM}");
                };
                let case = match after.chars().next() {
                    Some('L') => str::to_lowercase,
                    Some('U') => str::to_uppercase,
                    _ => str::to_owned,
                };
                let pattern = pattern::whole(pattern, Regex::new)
                    .with_context(|| format!("{pattern:?} is not a supported pattern"))?;
                rules.push(Rule::Rewrite { pattern, replacement: replacement.into(), case });
                // Kafka ignores whatever follows the flag.
                rest = after.trim_start_matches(|character| character != ',');
            }
            rest = rest.trim_start().trim_start_matches(',').trim_start();
        }
        Ok(Self(rules))
    }

    pub fn apply(&self, name: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(name.into()),
            Rule::Rewrite { pattern, replacement, case } => {
                Some(case(&expand(replacement, &pattern.captures(name)?)))
            }
        })
    }
}

/// Splits at the first slash that no backslash protects.
fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut escaped = false;
    text.split_once(|character| {
        let ends = character == '/' && !escaped;
        escaped = character == '\\' && !escaped;
        ends
    })
}

/// Java's replacement syntax. The regex crate would read `$1_x` as one group's name.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let mut expanded = String::new();
    let mut rest = replacement.chars();
    while let Some(character) = rest.next() {
        if character == '\\' {
            expanded.extend(rest.next());
        } else if let Some((text, after)) = reference(character, rest.as_str(), groups) {
            expanded.push_str(text);
            rest = after.chars();
        } else {
            expanded.push(character);
        }
    }
    expanded
}

/// The text of the group that `$N` or `${name}` refers to, and what follows the reference.
fn reference<'g, 'r>(
    first: char,
    rest: &'r str,
    groups: &Captures<'g>,
) -> Option<(&'g str, &'r str)> {
    if first != '$' {
        return None;
    }
    let (group, after) = match rest.strip_prefix('{') {
        Some(named) => named.split_once('}').map(|(name, after)| (groups.name(name), after))?,
        None => [2, 1].into_iter().find_map(|length| {
            let (digits, after) = rest.split_at_checked(length)?;
            let index = digits.parse().ok().filter(|&index| index < groups.len())?;
            Some((groups.get(index), after))
        })?,
    };
    Some((group.map_or("", |group| group.as_str()), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
        [&[tag, content.len() as u8], content].concat()
    }

    fn part(oid: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
        let pair = [encode(der::OID, oid), encode(tag, value)].concat();
        encode(der::SET, &encode(der::SEQUENCE, &pair))
    }

    #[test]
    fn prints_names_as_java_does() {
        let email = [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];
        let name = [
            part(&[0x55, 4, 10], 0x0c, "Bär, Inc ".as_bytes()),
            part(&[0x55, 4, 3], 0x13, b"a,CN=admin"),
            part(&email, 0x16, b"a@b"),
        ];
        assert_eq!(
            distinguished_name(&name.concat()).unwrap(),
            r"1.2.840.113549.1.9.1=#1603614062,CN=a\,CN\=admin,O=Bär\, Inc\ "
        );
    }

    #[test]
    fn the_first_matching_rule_names_the_user() {
        let rules = r"RULE:^CN=(.*?),OU=Services.*$/$1_svc/L, RULE:CN=(\w+),O=a\/(b)/$2\/$1$3/U";
        let strict = MappingRules::parse(rules).unwrap();
        assert_eq!(strict.apply("CN=Pay,OU=Services,O=x").unwrap(), "pay_svc");
        assert_eq!(strict.apply("CN=ann,O=a/b").unwrap(), "B/ANN$3");
        assert_eq!(strict.apply("CN=ann,O=a/b,C=x"), None);
        let lenient = MappingRules::parse(&format!("{rules},DEFAULT")).unwrap();
        assert_eq!(lenient.apply("CN=bob").unwrap(), "CN=bob");
    }

    #[test]
    fn refuses_malformed_rules() {
        for rules in ["default", "RULE:a/b", "RULE:(/b/", "DEFAULT,RULE"] {
            assert!(MappingRules::parse(rules).is_err(), "{rules}");
        }
    }
}
