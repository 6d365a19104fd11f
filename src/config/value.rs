//! The types a setting can have, and how each is read from text.

use std::fmt;

/// A setting's type, numbered as DescribeConfigs reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

/// A Rust type that holds a setting.
pub trait Value: Sized {
    const KIND: Kind;

    /// Reads trimmed text, or says what was expected.
    fn parse(text: &str) -> Result<Self, &'static str>;

    /// The value of a setting that is neither given nor has a default.
    fn absent() -> Option<Self> {
        None
    }
}

macro_rules! numbers {
    ($($type:ty: $kind:ident $expected:literal,)*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::$kind;

            fn parse(text: &str) -> Result<Self, &'static str> {
                text.parse().map_err(|_| $expected)
            }
        }
    )*};
}

numbers! {
    i16: Short "Not a number of type SHORT",
    i32: Int "Not a number of type INT",
    i64: Long "Not a number of type LONG",
    f64: Double "Not a number of type DOUBLE",
}

impl Value for bool {
    const KIND: Kind = Kind::Boolean;

    fn parse(text: &str) -> Result<Self, &'static str> {
        text.to_ascii_lowercase().parse().map_err(|_| "Expected value to be either true or false")
    }
}

impl Value for String {
    const KIND: Kind = Kind::String;

    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(text.to_owned())
    }
}

impl Value for Vec<String> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(items(text).map(str::to_owned).collect())
    }

    fn absent() -> Option<Self> {
        Some(Vec::new())
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: Kind = T::KIND;

    fn parse(text: &str) -> Result<Self, &'static str> {
        // `key=` is how a file or an environment variable leaves a text setting unset.
        if text.is_empty() && matches!(T::KIND, Kind::String | Kind::Password) {
            return Ok(None);
        }
        T::parse(text).map(Some)
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// The entries of a comma-separated list.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A password or key. It does not print.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Value for Secret {
    const KIND: Kind = Kind::Password;

    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(Self(text.to_owned()))
    }
}

/// What happens to a topic's old records. With neither flag they are kept for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl Value for CleanupPolicy {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, &'static str> {
        let mut policy = Self { delete: false, compact: false };
        for item in items(text) {
            match item {
                "delete" => policy.delete = true,
                "compact" => policy.compact = true,
                _ => return Err("String must be one of: compact, delete"),
            }
        }
        Ok(policy)
    }
}

/// The replicas of a topic whose copying is rate-limited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Sorted pairs of partition and broker.
    Listed(Vec<(i32, i32)>),
}

impl ThrottledReplicas {
    pub fn contains(&self, partition: i32, broker: i32) -> bool {
        match self {
            Self::All => true,
            Self::Listed(pairs) => pairs.binary_search(&(partition, broker)).is_ok(),
        }
    }
}

impl Value for ThrottledReplicas {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "*" {
            return Ok(Self::All);
        }
        let pair = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, broker.parse().ok()?))
        };
        let pairs: Option<Vec<_>> = items(text).map(pair).collect();
        let mut pairs = pairs.ok_or("Expected * or a list of PARTITION:BROKER pairs")?;
        pairs.sort_unstable();
        Ok(Self::Listed(pairs))
    }
}
