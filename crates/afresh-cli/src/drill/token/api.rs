//! Just enough of the Kubernetes API, over HTTPS, for a client to keep asking: an empty cluster.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use super::ledger::Ledger;
use crate::drill::program::TICK;

pub async fn serve(listener: TcpListener, acceptor: TlsAcceptor, ledger: watch::Sender<Ledger>) {
    loop {
        let Ok((tcp, _)) = listener.accept().await else {
            sleep(TICK).await;
            continue;
        };
        let (handshake, ledger) = (acceptor.accept(tcp), ledger.clone());
        tokio::spawn(async move {
            let Ok(stream) = handshake.await else { return };
            let service = service_fn(|request| answer(request, ledger.clone()));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    ledger: watch::Sender<Ledger>,
) -> http::Result<Response<Full<Bytes>>> {
    let mut admitted = false;
    ledger.send_modify(|ledger| admitted = ledger.admit(bearer(&request), Instant::now()));
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let (status, body) = if !admitted {
        let refusal = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": "Unauthorized", "reason": "Unauthorized", "code": 401,
        });
        (StatusCode::UNAUTHORIZED, refusal.to_string())
    } else if query.any(|pair| matches!(pair, "watch=true" | "watch=True" | "watch=1")) {
        // A watch that stayed open would never show another token. One that ends within a
        // second counts as an error in client-go.
        sleep(Duration::from_secs(2)).await;
        (StatusCode::OK, String::new())
    } else {
        (StatusCode::OK, document(request.uri().path()).to_string())
    };
    Response::builder().status(status).header(CONTENT_TYPE, "application/json").body(body.into())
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
            let last = path.rsplit('/').next();
            if let Some((_, kind, _)) = RESOURCES.iter().find(|(name, ..)| last == Some(name)) {
                list["apiVersion"] = "v1".into();
                list["kind"] = format!("{kind}List").into();
            }
            list
        }
    }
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
