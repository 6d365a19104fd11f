//! HTTP on the client listeners: health checks, metrics and the web console.
//!
//! Nothing here exists until an HTTP request arrives. Everything about the cluster is asked through
//! Kafka's own requests on the visitor's behalf, so ACLs and quotas apply as to any client.

mod assets;
mod browse;
mod console;
mod guard;
mod login;
mod memory;
mod metrics;
mod reply;
mod survey;
mod visitor;

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use self::login::Logins;
use self::reply::{Refusal, Response, text};
use crate::api::Session;
use crate::host::Socket;
use crate::server::Server;

type Request = hyper::Request<Incoming>;

/// For a request's head, which also ends an idle connection, for the rest of it, and for a client
/// that has stopped reading.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Serves a connection whose `first` bytes have been read already.
pub fn serve(
    server: Arc<Server>,
    socket: Socket,
    first: [u8; 4],
    session: Session,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let logins = Logins::new(server.clone(), session);
        let service = service_fn(|request| async {
            let answer = async {
                let response = route(&server, &logins, request).await?;
                memory::charge_until_read(&server.node.budget, response).await
            };
            let answer = timeout(PATIENCE, answer).await;
            let late = || Refusal::new(StatusCode::GATEWAY_TIMEOUT, "The request took too long.");
            let mut response = reply::finish(answer.unwrap_or_else(|_| Err(late())));
            // Or a stranger could keep a connection for ever by asking for the node's health.
            if logins.are_due() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let (input, output) = tokio::io::split(socket);
        let mut output = TimeoutWriter::new(output);
        output.set_timeout(Some(PATIENCE));
        let output = Box::pin(output);
        let stream = TokioIo::new(tokio::io::join(Cursor::new(first).chain(input), output));
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(MAX_HEAD_BYTES)
            // Scripts close their side once they have sent the request.
            .half_close(true)
            .serve_connection(stream, service);
        if let Err(error) = served.await {
            tracing::debug!(%error, "HTTP connection lost");
        }
    })
}

async fn route(server: &Server, logins: &Logins, request: Request) -> Result<Response, Refusal> {
    let path = request.uri().path().to_owned();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    match &*path {
        "/healthz" if reads => return Ok(text("ok\n")),
        "/readyz" if reads => return check_ready(server).await.map(|()| text("ready\n")),
        _ => {}
    }
    guard::check(&server.node.config.get(), request.headers(), reads)?;
    // Before that, the node does not know its users and ACLs.
    if !server.is_ready() {
        return Err(not_joined());
    }
    let visitor = logins.identify(request.headers()).await?;

    let query = request.uri().query().unwrap_or_default().as_bytes();
    let parameter = |name| {
        let found = form_urlencoded::parse(query).find(|(key, _)| key == name);
        found.map(|(_, value)| value.into_owned()).unwrap_or_default()
    };
    if reads {
        return match &*path {
            "/metrics" => metrics::scrape(server, &visitor, parameter("scope") == "node").await,
            "/api/overview" => console::overview(&visitor).await,
            "/api/topic" => console::topic(&visitor, parameter("name")).await,
            "/api/group" => console::group(&visitor, parameter("name")).await,
            _ => assets::find(&path).ok_or_else(not_found),
        };
    }
    let (budget, mut held) = (&server.node.budget, None);
    match (request.method(), &*path) {
        (&Method::POST, "/api/browse") => {
            browse::page(&visitor, reply::read_json(request, budget, &mut held).await?).await
        }
        (&Method::POST, "/api/create") => {
            console::create(&visitor, reply::read_json(request, budget, &mut held).await?).await
        }
        (&Method::POST, "/api/send") => {
            console::send(&visitor, reply::read_json(request, budget, &mut held).await?).await
        }
        (&Method::POST, "/api/reset") => {
            console::reset(&visitor, reply::read_json(request, budget, &mut held).await?).await
        }
        _ => Err(not_found()),
    }
}

/// Ready means that the cluster sends clients here, as far as this node can know.
async fn check_ready(server: &Server) -> Result<(), Refusal> {
    let node = &server.node;
    let cause = if !server.is_ready() {
        return Err(not_joined());
    } else if !node.metadata.image().is_active(node.config.get().node_id) {
        "The node is fenced or stopping."
    } else if !node.replicas.store().has_online_dir() {
        "All log directories have failed."
    } else if !node.metadata.is_in_touch().await {
        "No controller answers. The quorum needs a majority of its voters."
    } else {
        return Ok(());
    };
    Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause))
}

fn not_joined() -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The node has not joined its cluster yet.")
}

fn not_found() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "There is nothing here. The console is at /.")
}
