//! JAAS configuration: the value of `sasl.jaas.config`, or a file of named sections.
//!
//! The text is full of passwords, so no error quotes it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};

use super::{Mechanism, NO_KERBEROS};
use crate::config::Config;

/// `org.apache.kafka.common.security.plain.PlainLoginModule required name="value" ...;`
pub struct LoginModule {
    class: String,
    options: BTreeMap<String, String>,
}

impl LoginModule {
    /// The module for `mechanism`: from the JAAS line, or else from the first of `sections` that
    /// the JAAS file has.
    pub fn find(config: &Config, mechanism: Mechanism, sections: &[&str]) -> Result<Option<Self>> {
        let line = config.sasl_jaas_config.as_ref().map(|line| Self::parse(line.expose()));
        let mut modules =
            Vec::from_iter(line.transpose().context("sasl.jaas.config is not valid")?);
        if let Some(path) = &config.java_security_auth_login_config
            && !modules.iter().any(|module| module.serves(mechanism))
        {
            let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
            let file = text.and_then(|text| Self::parse_file(&text));
            let mut file = file.with_context(|| format!("cannot use the JAAS file {path:?}"))?;
            modules.extend(sections.iter().find_map(|name| file.remove(*name)).unwrap_or_default());
        }
        for module in &modules {
            ensure!(!module.class.ends_with("Krb5LoginModule"), NO_KERBEROS);
            ensure!(
                Mechanism::ALL.into_iter().any(|known| module.serves(known)),
                "only Kafka's own login modules are supported, such as {}",
                mechanism.login_module()
            );
        }
        Ok(modules.into_iter().find(|module| module.serves(mechanism)))
    }

    /// The module for `mechanism` on one of this node's listeners.
    pub fn for_listener(config: &Config, name: &str, mechanism: Mechanism) -> Result<Option<Self>> {
        let own_section = format!("{}.KafkaServer", name.to_lowercase());
        Self::find(config, mechanism, &[&own_section, "KafkaServer"])
    }

    fn parse(line: &str) -> Result<Self> {
        let mut tokens = Tokens(line.chars().peekable());
        let module =
            tokens.next()?.context("it is empty").and_then(|first| tokens.module(first))?;
        ensure!(tokens.next()?.is_none(), "it must hold exactly one login module");
        Ok(module)
    }

    /// The modules of each `Name { ... };` section of a file.
    fn parse_file(text: &str) -> Result<BTreeMap<String, Vec<Self>>> {
        let mut tokens = Tokens(text.trim_start_matches('\u{feff}').chars().peekable());
        let mut sections = BTreeMap::new();
        while let Some(token) = tokens.next()? {
            let Token::Text(name) = token else { bail!("a section has no name") };
            tokens.expect('{', "after a section's name")?;
            let mut modules = Vec::new();
            loop {
                match tokens.next()?.context("a section has no closing '}'")? {
                    Token::Mark('}') => break,
                    first => modules.push(tokens.module(first)?),
                }
            }
            tokens.expect(';', "after a section")?;
            sections.insert(name, modules);
        }
        Ok(sections)
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// The names and passwords in the `user_NAME="password"` options.
    pub fn users(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options().filter_map(|(name, value)| Some((name.strip_prefix("user_")?, value)))
    }

    /// The name and password by which this side logs in.
    pub fn own_login(&self) -> Option<(&str, &str)> {
        self.option("username").zip(self.option("password"))
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn serves(&self, mechanism: Mechanism) -> bool {
        self.class == mechanism.login_module()
    }
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

struct Tokens<'a>(Peekable<Chars<'a>>);

impl Tokens<'_> {
    fn module(&mut self, first: Token) -> Result<LoginModule> {
        let Token::Text(class) = first else { bail!("a login module has no class name") };
        let flags = ["required", "requisite", "sufficient", "optional"];
        ensure!(
            matches!(self.next()?, Some(Token::Text(flag)) if flags.contains(&&*flag.to_lowercase())),
            "the login module's class must be followed by the word 'required'"
        );
        let mut options = BTreeMap::new();
        loop {
            let name = match self.next()? {
                Some(Token::Mark(';')) => return Ok(LoginModule { class, options }),
                Some(Token::Text(name)) => name,
                _ => bail!("the login module does not end with ';'"),
            };
            let place = format!("in option number {}", options.len() + 1);
            self.expect('=', &place)?;
            let Some(Token::Text(value)) = self.next()? else {
                bail!("a value is missing {place}")
            };
            options.insert(name, value);
        }
    }

    fn expect(&mut self, mark: char, place: &str) -> Result<()> {
        ensure!(self.next()? == Some(Token::Mark(mark)), "'{mark}' is missing {place}");
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Token>> {
        const MARKS: &str = "=;{}";
        while let Some(character) = self.0.next() {
            match character {
                '/' if self.0.next_if_eq(&'/').is_some() => {
                    self.0.find(|&character| character == '\n');
                }
                '/' if self.0.next_if_eq(&'*').is_some() => {
                    let mut previous = ' ';
                    self.0
                        .find(|&next| (std::mem::replace(&mut previous, next), next) == ('*', '/'));
                }
                '"' | '\'' => return self.quoted(character).map(|text| Some(Token::Text(text))),
                _ if character.is_whitespace() => {}
                _ if MARKS.contains(character) => return Ok(Some(Token::Mark(character))),
                _ => {
                    let inside = |next: &char| !next.is_whitespace() && !MARKS.contains(*next);
                    let rest = std::iter::from_fn(|| self.0.next_if(inside));
                    return Ok(Some(Token::Text([character].into_iter().chain(rest).collect())));
                }
            }
        }
        Ok(None)
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let mut text = String::new();
        loop {
            match self.0.next().context("a quote is not closed")? {
                '\\' => text.extend(self.0.next().map(|escaped| match escaped {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                })),
                character if character == quote => return Ok(text),
                character => text.push(character),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_quotes_escapes_and_bare_words() {
        let line = r#"a.b.Plain required username=ann password='x;"y' user_b-1 = "p\"\\//q";"#;
        let module = LoginModule::parse(line).unwrap();
        assert_eq!(module.class, "a.b.Plain");
        assert_eq!(module.option("username"), Some("ann"));
        assert_eq!(module.option("password"), Some("x;\"y"));
        assert_eq!(module.option("user_b-1"), Some("p\"\\//q"));
    }

    #[test]
    fn reads_sections_and_skips_comments() {
        let file = "// one\r\nKafkaServer { A required /* u=\"x\" */ v=\"1\";\n B optional; };\n\
                    Client { C required; };";
        let sections = LoginModule::parse_file(file).unwrap();
        assert_eq!(sections["KafkaServer"].len(), 2);
        assert_eq!(sections["KafkaServer"][0].options.len(), 1);
        assert_eq!(sections["Client"][0].class, "C");
    }

    #[test]
    fn errors_quote_nothing() {
        for line in [
            r#"A required password="hunter2""#,
            r#"A required password="hunter2;"#,
            "A required password=my hunter2;",
            "A hunter2;",
            "A required; hunter2",
        ] {
            let error = LoginModule::parse(line).err().unwrap();
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
    }
}
