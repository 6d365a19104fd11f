//! Keeps other web sites out. Any page can send its reader's browser to this port.

use std::net::IpAddr;

use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, header};

use super::reply::Refusal;
use crate::config::Config;

pub fn check(config: &Config, headers: &HeaderMap, reads: bool) -> Result<(), Refusal> {
    let get = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = get(header::HOST).unwrap_or_default();
    // A site that points its own name at this address would otherwise be of the same origin.
    if !host.parse::<Authority>().is_ok_and(|authority| is_ours(config, authority.host())) {
        let message = format!("{host:?} is not a name of this node. Add it to http.allowed.hosts.");
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    let same_origin = match get(header::ORIGIN) {
        // Either scheme, since a proxy may have ended TLS.
        Some(origin) => {
            origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host))
        }
        None => reads,
    };
    if !same_origin {
        let message = "The Origin header must name this host. A change has to carry one.";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

fn is_ours(config: &Config, name: &str) -> bool {
    let advertised = config.listeners.iter().filter_map(|listener| listener.advertised.as_ref());
    let mut names = advertised.map(|(name, _)| name).chain(&config.http_allowed_hosts);
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || names.any(|known| known.eq_ignore_ascii_case(name))
}
