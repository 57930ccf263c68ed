//! The status port: read-only, and bounded in time, memory and descriptors whoever connects.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use afresh_rules::status::Overview;
use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, USER_AGENT, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::registry::Registry;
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

async fn serve(stream: TcpStream, registry: Rc<RefCell<Registry>>) {
    let service = service_fn(|request| {
        let response = respond(&request, &registry.borrow());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    // A client's errors are not worth logging.
    let _ = timeout(CONNECTION_LIMIT, connection).await;
}

fn respond<B>(request: &Request<B>, registry: &Registry) -> Response<Full<Bytes>> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = page(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "read-only\n");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let agent = request.headers().get(USER_AGENT);
    let is_kubelet = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"kube-probe/"));
    match request.uri().path() {
        "/status" => {
            let rules = registry.rules().into_iter().map(|(status, _)| status).collect();
            let version = env!("CARGO_PKG_VERSION").to_owned();
            match serde_json::to_string(&Overview { version, ready: registry.ready, rules }) {
                Ok(json) => page(StatusCode::OK, "application/json", escape_json(&json) + "\n"),
                Err(error) => page(StatusCode::INTERNAL_SERVER_ERROR, PLAIN, error.to_string()),
            }
        }
        "/metrics" => {
            let text = metrics::render(registry, jiff::Timestamp::now());
            page(StatusCode::OK, metrics::CONTENT_TYPE, text)
        }
        "/readyz" if !registry.ready => page(StatusCode::SERVICE_UNAVAILABLE, PLAIN, "starting\n"),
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

fn page(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

const PLAIN: &str = "text/plain; charset=utf-8";
const MOST_CONNECTIONS: usize = 32;
const LONGEST_REQUEST: usize = 16 * 1024;
/// For the request and its response together.
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
