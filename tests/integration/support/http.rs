//! One HTTP request on a connection of its own.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::PATIENCE;

pub struct Page {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Page {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

pub fn get(address: &str, path: &str, headers: &[(&str, &str)]) -> Page {
    send(address, &format!("GET {path}"), &[&[("Host", address)], headers].concat(), "")
}

/// As the console's own page would send it.
pub fn post(address: &str, path: &str, headers: &[(&str, &str)], body: Value) -> Page {
    let own = [("Host", address), ("Origin", &format!("http://{address}"))];
    send(address, &format!("POST {path}"), &[&own, headers].concat(), &body.to_string())
}

pub fn send(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> Page {
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let request = format!(
        "{line} HTTP/1.1\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
    Page { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
}
