//! The host of an ACL: `*`, an address, or a CIDR block.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::WILDCARD;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPattern {
    /// As the operator wrote it, which is what filters compare.
    text: Arc<str>,
    /// The network and its prefix length. Kafka stores host names too, but they match nobody.
    block: Option<(IpAddr, u32)>,
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let block = match text.split_once('/') {
            None if text.is_empty() => return Err("Host pattern cannot be empty".into()),
            None => text.parse().ok().map(|address| (address, bits(address).1)),
            Some((network, length)) => {
                let block = network.parse().ok().zip(length.parse().ok());
                let block = block.filter(|&(network, length)| length <= bits(network).1);
                Some(block.ok_or_else(|| format!("Invalid CIDR notation '{text}'"))?)
            }
        };
        Ok(Self { text: text.into(), block })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn matches(&self, peer: IpAddr) -> bool {
        let Some((network, length)) = self.block else { return &*self.text == WILDCARD };
        // A dual-stack socket reports an IPv4 client as ::ffff:a.b.c.d.
        let (peer, width) = bits(peer.to_canonical());
        let (network, network_width) = bits(network);
        width == network_width
            && (peer ^ network).checked_shr(width.saturating_sub(length)).unwrap_or(0) == 0
    }
}

/// The address as a number, and how many bits it has.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_wildcards_addresses_and_blocks() {
        for (pattern, peer, expected) in [
            ("*", "10.0.0.1", true),
            ("10.0.0.1", "10.0.0.1", true),
            ("10.0.0.1", "::ffff:10.0.0.1", true),
            ("10.0.0.1", "10.0.0.2", false),
            ("0:0:0:0:0:0:0:1", "::1", true),
            ("localhost", "127.0.0.1", false),
            ("10.1.0.0/16", "10.1.255.255", true),
            ("10.1.0.0/16", "10.2.0.0", false),
            ("0.0.0.0/0", "192.0.2.1", true),
            ("0.0.0.0/0", "::1", false),
            ("::/0", "2001:db8::1", true),
            ("2001:db8::/32", "2001:db9::1", false),
        ] {
            let matches = HostPattern::parse(pattern).unwrap().matches(peer.parse().unwrap());
            assert_eq!(matches, expected, "{pattern} against {peer}");
        }
    }

    #[test]
    fn refuses_malformed_blocks() {
        for pattern in ["", "10.0.0.0/33", "::/129", "host/8", "10.0.0.0/"] {
            assert!(HostPattern::parse(pattern).is_err(), "{pattern}");
        }
    }
}
