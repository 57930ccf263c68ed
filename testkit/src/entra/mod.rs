//! A stand-in for the token endpoint of Microsoft Entra ID: HTTPS on loopback.

mod assertion;
mod identity;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::{Form, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use self::assertion::{Refusal, Verified, Verifier};
pub use self::identity::Identity;
use crate::pki::{Ca, params};

pub struct Entra {
    pub authority: String,
    pub ca_file: PathBuf,
    tenant: Arc<Tenant>,
    runtime: Option<Runtime>,
    _dir: tempfile::TempDir,
}

/// What the stand-in knows and has seen.
#[derive(Default)]
pub struct Books {
    pub verifier: Verifier,
    pub federated_tokens: Vec<String>,
    pub expires_in: u64,
    /// Given in place of the next tokens: a status, and maybe one header.
    pub faults: VecDeque<(u16, Option<(&'static str, &'static str)>)>,
    pub requests: Vec<Seen>,
    /// The tokens that were sent to [`STORAGE`].
    pub presented: Vec<String>,
    issued: HashMap<String, Issued>,
}

pub struct Seen {
    pub at: Instant,
    pub assertion: String,
    pub host: String,
    /// The name that was asked for in the TLS handshake.
    pub server_name: Option<String>,
}

#[derive(Clone)]
pub struct Issued {
    /// The certificate's thumbprint, or the federated token.
    pub to: String,
    pub scope: String,
    pub chain: Vec<Vec<u8>>,
}

impl Entra {
    pub fn start() -> Self {
        let (listener, port) = crate::listener();
        let authority = format!("https://127.0.0.1:{port}");
        let tenant = Arc::new(Tenant {
            base: format!("{authority}/{TENANT}"),
            books: Mutex::new(Books { expires_in: 3600, ..Books::default() }),
            held_scope: watch::Sender::new(None),
        });
        let routes = Router::new()
            .route(&format!("/{TENANT}/v2.0/.well-known/openid-configuration"), get(discovery))
            .route(&format!("/{TENANT}/oauth2/v2.0/token"), post(token))
            .route(&format!("{STORAGE}/"), get(storage))
            .route(STORAGE, get(storage))
            .with_state(Arc::clone(&tenant));

        let ca = Ca::new("stand-in CA");
        let dir = tempfile::tempdir().unwrap();
        let ca_file = dir.path().join("ca.pem");
        std::fs::write(&ca_file, &ca.pem).unwrap();
        // A runtime of its own, so that a test may block.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        runtime.spawn(serve(listener, acceptor(&ca), routes));
        Self { authority, ca_file, tenant, runtime: Some(runtime), _dir: dir }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.tenant.books.lock().unwrap()
    }

    pub fn register(&self, identity: &Identity) {
        self.books().verifier.certificates.push(identity.der.clone());
    }

    pub fn remove(&self, identity: &Identity) {
        self.books().verifier.certificates.retain(|der| *der != identity.der);
    }

    /// Keeps requests for a scope unanswered, until another scope or none is held.
    pub fn hold(&self, scope: Option<&'static str>) {
        self.tenant.held_scope.send_replace(scope);
    }

    pub fn request_count(&self) -> usize {
        self.books().requests.len()
    }

    pub fn issued(&self, access_token: &str) -> Issued {
        self.books().issued[access_token].clone()
    }

    pub fn token_url(&self) -> String {
        self.tenant.token_url()
    }

    /// Replaces the environment of `command` by one that leads here, and names no file yet.
    pub fn direct<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env_clear().env("AZURE_TENANT_ID", TENANT).env("AZURE_CLIENT_ID", CLIENT);
        command.env("AZURE_AUTHORITY_HOST", &self.authority).env("SSL_CERT_FILE", &self.ca_file)
    }
}

impl Drop for Entra {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

struct Tenant {
    base: String,
    books: Mutex<Books>,
    held_scope: watch::Sender<Option<&'static str>>,
}

impl Tenant {
    fn token_url(&self) -> String {
        format!("{}/oauth2/v2.0/token", self.base)
    }

    fn authenticate(&self, books: &mut Books, form: &Fields) -> Result<Verified, Refusal> {
        let has = |name: &str, value: &str| form.get(name).is_some_and(|given| given == value);
        if !has("grant_type", "client_credentials") || !has("client_assertion_type", JWT_BEARER) {
            return Err((900144, "The request lacks a parameter."));
        }
        if !has("client_id", CLIENT) {
            return Err((700016, "The application is not in this tenant."));
        }
        let assertion = &form["client_assertion"];
        if books.federated_tokens.is_empty() {
            return books.verifier.verify(assertion, CLIENT, &self.token_url());
        }
        if !books.federated_tokens.contains(assertion) {
            return Err((700024, "The assertion is not within its valid time range."));
        }
        Ok(Verified { thumbprint: assertion.clone(), chain: Vec::new() })
    }
}

type Fields = HashMap<String, String>;

async fn token(
    State(tenant): State<Arc<Tenant>>,
    Extension(server_name): Extension<Option<String>>,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Response {
    let (assertion, scope) = (form["client_assertion"].clone(), form["scope"].clone());
    let host = headers["host"].to_str().unwrap().to_owned();
    let seen = Seen { at: Instant::now(), assertion: assertion.clone(), host, server_name };
    tenant.books.lock().unwrap().requests.push(seen);
    let mut held = tenant.held_scope.subscribe();
    held.wait_for(|held| *held != Some(&scope)).await.unwrap();

    let mut books = tenant.books.lock().unwrap();
    // Before any fault, so that a retry with the same assertion is caught.
    let verified = match tenant.authenticate(&mut books, &form) {
        Ok(verified) => verified,
        Err(refusal) => return refuse(refusal, &assertion),
    };
    if let Some((status, header)) = books.faults.pop_front() {
        let status = StatusCode::from_u16(status).unwrap();
        return (status, header.map(|header| [header]), "not now").into_response();
    }
    let access_token = format!("{TOKEN_PREFIX}{}", books.issued.len());
    let issued = Issued { to: verified.thumbprint, scope, chain: verified.chain };
    books.issued.insert(access_token.clone(), issued);
    let expires_in = books.expires_in;
    Json(json!({"token_type": "Bearer", "access_token": access_token, "expires_in": expires_in}))
        .into_response()
}

/// The description has line breaks, as Entra's can. It also repeats the assertion, to tempt a leak.
fn refuse((code, description): Refusal, assertion: &str) -> Response {
    let (status, error) = match code {
        700016 => (StatusCode::BAD_REQUEST, "unauthorized_client"),
        900144 => (StatusCode::BAD_REQUEST, "invalid_request"),
        _ => (StatusCode::UNAUTHORIZED, "invalid_client"),
    };
    let description = format!("AADSTS{code}: {description}\r\nAssertion: {assertion}");
    let body = json!({"error": error, "error_description": description, "error_codes": [code]});
    (status, Json(body)).into_response()
}

/// Microsoft's Python client finds the token endpoint here.
async fn discovery(State(tenant): State<Arc<Tenant>>) -> Response {
    Json(json!({
        "issuer": format!("{}/v2.0", tenant.base),
        "authorization_endpoint": format!("{}/oauth2/v2.0/authorize", tenant.base),
        "token_endpoint": tenant.token_url(),
    }))
    .into_response()
}

/// An empty storage account, for a program that shows its token to nobody else.
async fn storage(State(tenant): State<Arc<Tenant>>, headers: HeaderMap) -> Response {
    let token = headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ");
    tenant.books.lock().unwrap().presented.push(token.to_owned());
    let body = "<EnumerationResults><Containers/><NextMarker/></EnumerationResults>";
    ([("content-type", "application/xml")], body).into_response()
}

fn acceptor(ca: &Ca) -> TlsAcceptor {
    let pair = ca.issue_with(params("stand-in", &["127.0.0.1", OTHER_NAME]));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![pair.der.into()], key);
    Arc::new(config.unwrap()).into()
}

async fn serve(listener: std::net::TcpListener, acceptor: TlsAcceptor, routes: Router) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, routes) = (acceptor.accept(stream), routes.clone());
        tokio::spawn(async move {
            if let Ok(stream) = handshake.await {
                let server_name = stream.get_ref().1.server_name().map(str::to_owned);
                let service = TowerToHyperService::new(routes.layer(Extension(server_name)));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
    }
}

pub const TENANT: &str = "11111111-2222-3333-4444-555555555555";
pub const CLIENT: &str = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee";
/// A name in its certificate that no resolver knows.
pub const OTHER_NAME: &str = "binding.invalid";
pub const STORAGE: &str = "/account";
pub const TOKEN_PREFIX: &str = "secret-access-token-";
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
