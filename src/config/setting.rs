//! One row of the settings table, and the macro that turns rows into a typed struct.

use super::ConfigError;
use super::value::{Kind, Value, items};

/// A setting's name, type, default, limits and documentation.
#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub doc: &'static str,
    pub limit: Limit,
    /// Whether it can change while the broker runs.
    pub live: bool,
    /// Whether it is left out of descriptions and the reference unless it is set.
    pub hidden: bool,
    /// The broker settings that stand in when this one is not given, the first one first, each
    /// with the factor that converts its unit.
    pub inherited: Vec<(&'static str, i64)>,
    well_formed: fn(&str) -> Result<(), &'static str>,
}

/// Which values of its type a setting takes.
#[derive(Clone, Copy)]
pub enum Limit {
    Any,
    AtLeast(f64),
    Between(f64, f64),
    /// The value, or each entry of a list, is one of these, in any case.
    OneOf(&'static [&'static str]),
    /// Klamm lacks the named feature, so only the default is accepted.
    Lacks(&'static str),
}

impl Setting {
    pub fn new<T: Value>(name: &str, doc: &'static str) -> Self {
        Self {
            key: name.replace('_', "."),
            kind: T::KIND,
            default: None,
            doc: doc.trim(),
            limit: Limit::Any,
            live: false,
            hidden: false,
            inherited: Vec::new(),
            well_formed: |text| T::parse(text).map(drop),
        }
    }

    pub fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub fn at_least(self, min: i32) -> Self {
        Self { limit: Limit::AtLeast(min.into()), ..self }
    }

    pub fn between(self, min: impl Into<f64>, max: impl Into<f64>) -> Self {
        Self { limit: Limit::Between(min.into(), max.into()), ..self }
    }

    pub fn one_of(self, choices: &'static [&'static str]) -> Self {
        Self { limit: Limit::OneOf(choices), ..self }
    }

    pub fn lacks(self, feature: &'static str) -> Self {
        Self { limit: Limit::Lacks(feature), ..self }
    }

    pub fn live(self) -> Self {
        Self { live: true, ..self }
    }

    pub fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    pub fn inherits(self, broker_key: &'static str) -> Self {
        self.inherits_times(broker_key, 1)
    }

    pub fn inherits_times(mut self, broker_key: &'static str, factor: i64) -> Self {
        self.inherited.push((broker_key, factor));
        self
    }

    /// Checks `text`, which was given under the name `key`.
    pub fn check(&self, key: &str, text: &str) -> Result<(), ConfigError> {
        let text = text.trim();
        let invalid = |reason: &str| ConfigError::invalid(key, text, reason);
        (self.well_formed)(text).map_err(invalid)?;
        let number = || text.parse().unwrap_or(f64::NAN);
        let chosen = |choices: &[&str], item| choices.iter().any(|c| same_word(c, item));
        let allowed = match self.limit {
            Limit::Any => true,
            Limit::AtLeast(min) => number() >= min,
            Limit::Between(min, max) => (min..=max).contains(&number()),
            Limit::OneOf(choices) if self.kind == Kind::List => {
                items(text).all(|item| chosen(choices, item))
            }
            Limit::OneOf(choices) if text.is_empty() => {
                self.default.is_none() || chosen(choices, text)
            }
            Limit::OneOf(choices) => chosen(choices, text),
            Limit::Lacks(_) => same_word(self.default.unwrap_or_default(), text),
        };
        if allowed { Ok(()) } else { Err(invalid(&self.expectation())) }
    }

    fn expectation(&self) -> String {
        match self.limit {
            Limit::Any => String::new(),
            Limit::AtLeast(min) => format!("Value must be at least {min}"),
            Limit::Between(min, max) => format!("Value must be between {min} and {max}"),
            Limit::OneOf(choices) => format!("String must be one of: {}", choices.join(", ")),
            Limit::Lacks(feature) => format!("Klamm has no {feature}. Remove the setting"),
        }
    }

    /// The typed value of `text`, or of the default. Choices come out in the table's spelling.
    pub fn read<T: Value>(&self, text: Option<&str>) -> Result<T, ConfigError> {
        let Some(text) = text.or(self.default).map(str::trim) else {
            return T::absent().ok_or_else(|| ConfigError::new(format!("Set {}", self.key)));
        };
        let parsed = match self.limit {
            Limit::OneOf(choices) => {
                let spelled = |item| *choices.iter().find(|c| same_word(c, item)).unwrap_or(&item);
                T::parse(&items(text).map(spelled).collect::<Vec<_>>().join(","))
            }
            _ => T::parse(text),
        };
        parsed.map_err(|reason| ConfigError::invalid(&self.key, text, reason))
    }
}

fn same_word(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

/// Defines a struct with a field for each row, and the table of those rows.
///
/// A row is `/// doc` and `field: Type = "default", modifier(..), ..;`. Its key is the field's
/// name with dots for underscores, and its modifiers are the builder methods of [`Setting`].
macro_rules! settings {
    (
        $(#[$about:meta])* struct $name:ident;
        $(
            $(#[doc = $doc:literal])+
            $field:ident: $type:ty $(= $default:literal)? $(, $modifier:ident($($arg:expr),*))*;
        )*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)*
        }

        impl $name {
            pub(in crate::config) fn rows() -> &'static [Setting] {
                static ROWS: std::sync::LazyLock<Vec<Setting>> = std::sync::LazyLock::new(|| vec![$(
                    Setting::new::<$type>(stringify!($field), concat!($($doc),+))
                        $(.default($default))? $(.$modifier($($arg),*))*,
                )*]);
                &ROWS
            }

            /// Fills each field from the text that `given` finds for its row.
            pub(in crate::config) fn read(
                given: impl Fn(&Setting) -> Option<String>,
            ) -> Result<Self, crate::config::ConfigError> {
                let mut rows = Self::rows().iter();
                let mut next = || rows.next().expect("the macro makes a row for each field");
                Ok(Self {$($field: {
                    let row = next();
                    row.read(given(row).as_deref())?
                },)*})
            }
        }
    };
}

pub(super) use settings;
