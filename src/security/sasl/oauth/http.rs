//! The two calls to an identity provider: for its keys, and for this node's own token.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::config::{Config, LiveConfig, split_address};
use crate::host::Host;
use crate::security::sasl::jaas::LoginModule;
use crate::security::tls::TlsClient;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 1 << 20;

/// A `file:`, `http:` or `https:` URL.
pub enum Endpoint {
    File(PathBuf),
    Web(Box<Web>),
}

pub struct Web {
    authority: String,
    server: String,
    port: u16,
    path: String,
    tls: Option<TlsClient>,
}

/// What turns a GET into a POST.
pub struct Form {
    pub authorization: String,
    pub body: String,
}

impl Endpoint {
    /// As in Kafka, HTTPS takes its `ssl.*` settings from the login module's options.
    pub fn new(host: &Host, url: &str, module: Option<&LoginModule>) -> Result<Self> {
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let (secure, rest) = match url.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => bail!("the URL must start with https://, http:// or file:"),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(!authority.contains('@'), "the URL must not hold a user or a password");
        let (server, port) = split_address(authority)
            .unwrap_or((authority.trim_matches(['[', ']']), if secure { 443 } else { 80 }));
        let tls = secure.then(|| {
            let options = module.into_iter().flat_map(LoginModule::options);
            let options = options.filter(|(name, _)| name.starts_with("ssl."));
            let config = Config::new(options.map(|(k, v)| (k.into(), v.into())).collect())?;
            TlsClient::new(host, &LiveConfig::new(config), "")
        });
        let (authority, server, path) = (authority.into(), server.into(), path.into());
        Ok(Self::Web(Box::new(Web { authority, server, port, path, tls: tls.transpose()? })))
    }

    pub async fn read(&self, host: &Host, form: Option<&Form>) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => {
                let owned = path.clone();
                let content = host.blocking(move || std::fs::read(owned)).await;
                content.with_context(|| format!("cannot read {path:?}"))
            }
            Self::Web(web) => {
                let reply = tokio::time::timeout(TIMEOUT, web.call(host, form)).await;
                let reply = reply.context("no answer in time").flatten();
                reply.with_context(|| format!("the request to {} failed", web.authority))
            }
        }
    }
}

impl Web {
    async fn call(&self, host: &Host, form: Option<&Form>) -> Result<Vec<u8>> {
        let mut socket =
            host.connect(&crate::config::join_address(&self.server, self.port)).await?;
        if let Some(tls) = &self.tls {
            socket = tls.connect(socket, &self.server).await?;
        }
        let head = format!(
            "/{} HTTP/1.1\r\nHost: {}\r\nAccept: application/json\r\nConnection: close\r\n",
            self.path, self.authority
        );
        let request = match form {
            None => format!("GET {head}\r\n"),
            Some(Form { authorization, body }) => format!(
                "POST {head}Authorization: {authorization}\r\nContent-Length: {}\r\n\
                 Content-Type: application/x-www-form-urlencoded\r\n\r\n{body}",
                body.len()
            ),
        };
        socket.write_all(request.as_bytes()).await?;
        socket.flush().await?;
        let mut reply = Vec::new();
        match socket.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await {
            // Many servers close without ending TLS. JSON that was cut short does not parse.
            Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => body(&reply),
        }
    }
}

fn body(reply: &[u8]) -> Result<Vec<u8>> {
    let (head, mut rest) = split_at(reply, b"\r\n\r\n").context("the reply is not HTTP")?;
    let head = head.to_lowercase();
    let status = head.split(' ').nth(1).unwrap_or_default();
    ensure!(status == "200", "the reply has status {status:?}");
    if !head.lines().any(|line| line.starts_with("transfer-encoding:") && line.contains("chunked"))
    {
        return Ok(rest.to_vec());
    }
    let mut body = Vec::new();
    loop {
        let chunk = split_at(rest, b"\r\n").and_then(|(size, rest)| {
            rest.split_at_checked(usize::from_str_radix(size.split(';').next()?.trim(), 16).ok()?)
        });
        match chunk.context("the reply is cut short")? {
            ([], _) => return Ok(body),
            (chunk, after) => {
                body.extend_from_slice(chunk);
                rest = after.trim_ascii_start();
            }
        }
    }
}

fn split_at<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a str, &'a [u8])> {
    let end = bytes.windows(separator.len()).position(|window| window == separator)?;
    Some((str::from_utf8(&bytes[..end]).ok()?, &bytes[end + separator.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_plain_and_chunked_bodies() {
        assert_eq!(body(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").unwrap(), b"{}");
        let chunked =
            b"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n2\r\n }\r\n0\r\n\r\n";
        assert_eq!(body(chunked).unwrap(), b"{ }");
        assert!(body(&chunked[..chunked.len() - 8]).is_err());
        assert!(body(b"HTTP/1.1 404 Not Found\r\n\r\n{}").is_err());
    }
}
