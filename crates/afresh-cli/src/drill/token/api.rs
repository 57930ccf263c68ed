//! Just enough of the Kubernetes API, over HTTPS, for a client to keep asking: an empty cluster.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::token_log::TokenLog;
use crate::drill::program::TICK;

pub async fn serve(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    token_log: watch::Sender<TokenLog>,
) {
    loop {
        let Ok((tcp, _)) = listener.accept().await else {
            sleep(TICK).await;
            continue;
        };
        let (handshake, token_log) = (acceptor.accept(tcp), token_log.clone());
        tokio::spawn(async move {
            let Ok(stream) = handshake.await else { return };
            let service = service_fn(|request| answer(request, token_log.clone()));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    token_log: watch::Sender<TokenLog>,
) -> http::Result<Response<Body>> {
    let (token, uri) = (bearer(&request), request.uri());
    let mut admitted = false;
    token_log.send_modify(|token_log| admitted = token_log.admit(token, Instant::now()));
    let whole = |document: Value| Full::from(document.to_string()).boxed_unsync();
    let (status, body) = match token.filter(|_| admitted) {
        None => {
            let refusal = json!({
                "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
                "message": "Unauthorized", "reason": "Unauthorized", "code": 401,
            });
            (StatusCode::UNAUTHORIZED, whole(refusal))
        }
        Some(token) if is_set(uri, "watch") || uri.path().contains("/watch/") => {
            (StatusCode::OK, watch_events(uri, token.to_owned(), token_log))
        }
        Some(_) => (StatusCode::OK, whole(document(uri.path()))),
    };
    Response::builder().status(status).header(CONTENT_TYPE, "application/json").body(body)
}

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A real watch outlasts its token, and ends within an hour. This one ends as soon as its token has
/// expired, so that the next request shows which one the client has.
fn watch_events(uri: &Uri, token: String, token_log: watch::Sender<TokenLog>) -> Body {
    // A client needs a resource version to resume from, or it gives up when its watch ends.
    let first_event = if is_set(uri, "sendInitialEvents") {
        Some(("BOOKMARK", json!({"annotations": {"k8s.io/initial-events-end": "true"}})))
    } else if matches!(parameter(uri, "resourceVersion"), None | Some("" | "0")) {
        Some(("ADDED", json!({"name": "drill", "namespace": "default"})))
    } else {
        None
    };
    let first_event = first_event.map(|(event, mut metadata)| {
        metadata["resourceVersion"] = "1".into();
        let object = json!({"apiVersion": "v1", "kind": kind(uri.path()), "metadata": metadata});
        Ok(Frame::data(format!("{}\n", json!({"type": event, "object": object})).into()))
    });
    let seconds = parameter(uri, "timeoutSeconds").and_then(|it| it.parse().ok());
    let limit = seconds.filter(|&it| it > 0).map_or(Duration::MAX, Duration::from_secs);
    let expiry = async move {
        while token_log.send_if_modified(|token_log| token_log.keep_watch(&token, Instant::now())) {
            sleep(TICK).await;
        }
    };
    let events = stream::iter(first_event).chain(stream::pending());
    StreamBody::new(events.take_until(timeout(limit, expiry))).boxed_unsync()
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn is_set(uri: &Uri, name: &str) -> bool {
    matches!(parameter(uri, name), Some("true" | "True" | "1"))
}

fn bearer(request: &Request<Incoming>) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

fn document(path: &str) -> Value {
    match path.trim_end_matches('/') {
        "/version" => json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0-drill", "gitCommit": "",
            "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
        }),
        "/api" => {
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
        }
        "/apis" => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": []}),
        "/api/v1" => {
            let resources = RESOURCES.map(|(name, kind, namespaced)| {
                json!({
                    "name": name, "singularName": "", "kind": kind, "namespaced": namespaced,
                    "verbs": ["list", "watch"],
                })
            });
            json!({"kind": "APIResourceList", "groupVersion": "v1", "resources": resources})
        }
        path => {
            let mut list = json!({"metadata": {"resourceVersion": "1"}, "items": []});
            if let Some(kind) = kind(path) {
                list["apiVersion"] = "v1".into();
                list["kind"] = format!("{kind}List").into();
            }
            list
        }
    }
}

fn kind(path: &str) -> Option<&'static str> {
    let last = path.rsplit('/').next()?;
    RESOURCES.iter().find(|(name, ..)| *name == last).map(|(_, kind, _)| *kind)
}

/// Name, kind, and whether it lives in a namespace.
const RESOURCES: [(&str, &str, bool); 6] = [
    ("configmaps", "ConfigMap", true),
    ("namespaces", "Namespace", false),
    ("nodes", "Node", false),
    ("pods", "Pod", true),
    ("secrets", "Secret", true),
    ("services", "Service", true),
];
