//! Listeners, their advertised addresses and the quorum's voters, read from Kafka's keys.

use std::net::IpAddr;

use super::{BrokerSettings, ConfigError};

/// How a listener's connections are encrypted and logged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext = 0,
    Ssl = 1,
    SaslPlaintext = 2,
    SaslSsl = 3,
}

impl SecurityProtocol {
    pub const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn uses_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// An address that this node accepts connections on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: SecurityProtocol,
    /// Empty for every interface. An IPv6 address has no brackets.
    pub host: String,
    /// 0 for any free port.
    pub port: u16,
    /// The address to give out, where port 0 stands for the bound one. `None` for a wildcard
    /// listener with no advertised host.
    pub advertised: Option<(String, u16)>,
    /// Whether it carries quorum traffic instead of clients.
    pub controller: bool,
}

impl Listener {
    /// Where a program on the same machine reaches it.
    pub fn local_host(&self) -> &str {
        if is_wildcard(&self.host) { "localhost" } else { &self.host }
    }
}

/// A configured member of the metadata quorum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// Unknown for an entry of `controller.quorum.bootstrap.servers`.
    pub id: Option<i32>,
    pub address: String,
}

/// Splits `HOST:PORT` or `[IPV6]:PORT`.
pub fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None => Some(host).filter(|host| !host.contains(':'))?,
    };
    let legal = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
    legal.then_some((host, port.parse().ok()?))
}

/// The inverse of [`split_address`].
pub fn join_address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// One `NAME://HOST:PORT`.
struct Entry<'a> {
    name: String,
    host: &'a str,
    port: u16,
}

fn entries<'a>(key: &str, list: &'a [String]) -> Result<Vec<Entry<'a>>, ConfigError> {
    let mut entries: Vec<Entry> = Vec::new();
    for text in list {
        let invalid = |reason| ConfigError::invalid(key, text, reason);
        let (name, (host, port)) = text
            .split_once("://")
            .and_then(|(name, address)| Some((name.to_uppercase(), split_address(address)?)))
            .filter(|(name, _)| !name.is_empty())
            .ok_or_else(|| {
                invalid("Expected NAME://HOST:PORT, as in PLAINTEXT://localhost:9092")
            })?;
        if entries.iter().any(|entry| entry.name == name) {
            return Err(invalid("Each listener needs a name of its own"));
        }
        entries.push(Entry { name, host, port });
    }
    Ok(entries)
}

impl BrokerSettings {
    pub(super) fn parse_listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let key = "advertised.listeners";
        let bound = entries("listeners", &self.listeners)?;
        let advertised = entries(key, self.advertised_listeners.as_deref().unwrap_or_default())?;
        for Entry { name, host, .. } in &advertised {
            if !bound.iter().any(|entry| entry.name == *name) {
                return Err(ConfigError::invalid(key, name, "No entry of listeners has this name"));
            }
            if !host.is_empty() && is_wildcard(host) {
                let reason = "Clients cannot connect to a wildcard. Give a host name or address";
                return Err(ConfigError::invalid(key, host, reason));
            }
        }
        let listener = |entry: &Entry| {
            let given = advertised.iter().find(|other| other.name == entry.name).unwrap_or(entry);
            let host = if given.host.is_empty() { entry.host } else { given.host };
            Ok(Listener {
                name: entry.name.clone(),
                protocol: self.protocol_of(&entry.name)?,
                host: entry.host.to_owned(),
                port: entry.port,
                advertised: (!is_wildcard(host)).then(|| (host.to_owned(), given.port)),
                controller: self.is_controller_listener(&entry.name),
            })
        };
        bound.iter().map(listener).collect()
    }

    fn is_controller_listener(&self, name: &str) -> bool {
        self.controller_listener_names.iter().any(|other| other.eq_ignore_ascii_case(name))
    }

    /// The protocol of the listener `name`, which may be another node's.
    pub fn protocol_of(&self, name: &str) -> Result<SecurityProtocol, ConfigError> {
        let key = "listener.security.protocol.map";
        let mut found = SecurityProtocol::parse(name);
        for entry in &self.listener_security_protocol_map {
            let reason = "Expected NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
            let (listener, protocol) = entry
                .split_once(':')
                .and_then(|(name, protocol)| {
                    Some((name, SecurityProtocol::parse(protocol.trim())?))
                })
                .ok_or_else(|| ConfigError::invalid(key, entry, reason))?;
            if listener.trim().eq_ignore_ascii_case(name) {
                found = Some(protocol);
            }
        }
        // The quorum is only assumed to be in the clear when every other listener is.
        let secured = |text: &String| {
            let text = text.to_uppercase();
            text.contains("SSL") || text.contains("SASL")
        };
        let mut declared = self.listeners.iter().chain(&self.listener_security_protocol_map);
        if found.is_none() && self.is_controller_listener(name) && !declared.any(secured) {
            found = Some(SecurityProtocol::Plaintext);
        }
        found.ok_or_else(|| {
            ConfigError::new(format!(
                "The listener {name:?} has no security protocol. Add it to {key}, as in {name}:PLAINTEXT"
            ))
        })
    }

    pub(super) fn parse_voters(&self) -> Result<Vec<Voter>, ConfigError> {
        let numbered = !self.controller_quorum_voters.is_empty();
        let (key, list, form) = if numbered {
            ("controller.quorum.voters", &self.controller_quorum_voters, "Expected ID@HOST:PORT")
        } else {
            let list = &self.controller_quorum_bootstrap_servers;
            ("controller.quorum.bootstrap.servers", list, "Expected HOST:PORT")
        };
        let parse = |text: &str| {
            let (id, address) = match text.split_once('@') {
                Some((id, address)) if numbered => {
                    (Some(id.parse().ok().filter(|id| *id >= 0)?), address)
                }
                None if !numbered => (None, text),
                _ => return None,
            };
            split_address(address).filter(|(host, _)| !host.is_empty())?;
            Some(Voter { id, address: address.to_owned() })
        };
        let mut voters: Vec<Voter> = Vec::new();
        for text in list {
            let voter = parse(text).ok_or_else(|| ConfigError::invalid(key, text, form))?;
            if voters.iter().any(|v| v.address == voter.address || (numbered && v.id == voter.id)) {
                return Err(ConfigError::invalid(key, text, "Its id or address is listed twice"));
            }
            voters.push(voter);
        }
        Ok(voters)
    }
}
