//! The status port: read-only, and bounded in time, memory and descriptors whoever connects.

use std::cell::RefCell;
use std::convert::Infallible;
use std::iter::once;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use afresh_rules::status::{Overview, RuleStatus};
use bytes::Bytes;
use futures_util::stream::{LocalBoxStream, StreamExt, unfold};
use http::header::{ALLOW, CONTENT_TYPE, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use rustix::net::sockopt::{set_socket_linger, set_socket_send_buffer_size};
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::registry::{Registry, map_rules};
use super::text::escape_json;
use super::{metrics, serving};
use crate::failure::Failure;
use crate::net::listener;

pub fn start(address: SocketAddr, registry: Rc<RefCell<Registry>>) -> Result<(), Failure> {
    let (listener, address) = listener::bind("--status-addr", address)?;
    tracing::info!("serving the status at http://{address}/status");
    spawn_local(listener::accept(listener, MOST_CONNECTIONS, move |it| {
        serve(it, registry.clone())
    }));
    Ok(())
}

async fn serve(mut stream: TcpStream, registry: Rc<RefCell<Registry>>) {
    // Or the kernel would hold megabytes for each client that does not read.
    let _ = set_socket_send_buffer_size(&stream, SEND_BUFFER);
    let service = service_fn(|request| {
        let response = respond(&request, registry.clone());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    // If the connection is cut off, reset it. An HTTP/1.0 client would take a close for the end of
    // a streamed page.
    let _ = set_socket_linger(&stream, Some(Duration::ZERO));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_REQUEST)
        .serve_connection(TokioIo::new(&mut stream), service);
    // A client's errors are not worth logging.
    if timeout(CONNECTION_LIMIT, connection).await.is_ok() {
        let _ = set_socket_linger(&stream, None);
    }
}

fn respond<B>(request: &Request<B>, registry: Rc<RefCell<Registry>>) -> Response<Body> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = page(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "read-only\n");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let agent = request.headers().get(USER_AGENT);
    let is_kubelet = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"kube-probe/"));
    let is_ready = registry.borrow().ready;
    match request.uri().path() {
        "/status" => stream("application/json", status(registry, is_ready)),
        "/metrics" => stream(metrics::CONTENT_TYPE, metrics::render(registry, Timestamp::now())),
        "/readyz" if !is_ready => page(StatusCode::SERVICE_UNAVAILABLE, PLAIN, "starting\n"),
        "/serving" if !serving::answer(is_kubelet) => {
            page(StatusCode::SERVICE_UNAVAILABLE, PLAIN, "restarting\n")
        }
        "/healthz" | "/readyz" | "/serving" => page(StatusCode::OK, PLAIN, "ok\n"),
        _ => page(
            StatusCode::NOT_FOUND,
            PLAIN,
            "try /status, /metrics, /healthz, /readyz or /serving\n",
        ),
    }
}

/// The document at `/status`, a rule at a time.
fn status(registry: Rc<RefCell<Registry>>, ready: bool) -> impl Iterator<Item = String> {
    let version = env!("CARGO_PKG_VERSION").to_owned();
    // The rules are its last field.
    let empty = json(&Overview::<RuleStatus> { version, ready, rules: Vec::new() });
    let mut separator = "";
    let rules = map_rules(registry, move |rule| {
        std::mem::replace(&mut separator, ",").to_owned() + &json(&rule.with_lists())
    });
    once(empty.trim_end_matches("]}").to_owned()).chain(rules).chain(once("]}\n".to_owned()))
}

fn json(value: &impl Serialize) -> String {
    escape_json(&serde_json::to_string(value).unwrap_or_default())
}

/// Renders a long page no faster than the client reads it, and lets other tasks run between its
/// chunks. A page of one chunk is sent with its length.
fn stream(kind: &'static str, pieces: impl Iterator<Item = String> + 'static) -> Response<Body> {
    let mut pieces = pieces.peekable();
    let first = chunk(&mut pieces);
    if pieces.peek().is_none() {
        return page(StatusCode::OK, kind, first);
    }
    let rest = unfold(pieces, async |mut pieces| {
        // However many clients there are, other tasks get many rounds between two chunks. A probe
        // may be queued behind a hundred connections, and accepting each takes a round.
        static TURN: Mutex<()> = Mutex::const_new(());
        let _turn = TURN.lock().await;
        for _ in 0..ROUNDS_PER_CHUNK {
            tokio::task::yield_now().await;
        }
        pieces.peek()?;
        Some((chunk(&mut pieces), pieces))
    });
    let chunks = futures_util::stream::iter([first]).chain(rest);
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk.into()))).boxed_local();
    response(StatusCode::OK, kind, Either::Right(StreamBody::new(frames)))
}

fn chunk(pieces: impl Iterator<Item = String>) -> String {
    let mut chunk = String::new();
    // Pieces may be empty, and still take time.
    for piece in pieces.take(256) {
        chunk += &piece;
        if chunk.len() >= CHUNK {
            break;
        }
    }
    chunk.shrink_to_fit();
    chunk
}

fn page(status: StatusCode, kind: &'static str, text: impl Into<Bytes>) -> Response<Body> {
    response(status, kind, Either::Left(Full::new(text.into())))
}

fn response(status: StatusCode, kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

type Body =
    Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

const CHUNK: usize = 32 * 1024;
const ROUNDS_PER_CHUNK: usize = 32;
const SEND_BUFFER: usize = 128 * 1024;
const PLAIN: &str = "text/plain; charset=utf-8";
const MOST_CONNECTIONS: usize = 32;
const LONGEST_REQUEST: usize = 16 * 1024;
/// For the request and its response together.
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
