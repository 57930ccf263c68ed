//! The managed-identity endpoint, in App Service's form, which every Azure SDK speaks.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::net::listener;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::credential::scope_of;
use super::environment::SECRET;
use super::tokens::Tokens;

pub struct Endpoint {
    pub tokens: Rc<Tokens>,
    pub client_id: String,
    /// Callers must send this. Any local user can reach loopback, and so can a program that fetches
    /// URLs for others.
    pub secret: SecretString,
}

/// SDKs show the message, and try again after a 503.
type Error = (StatusCode, String);

impl Endpoint {
    pub async fn serve(self, socket: TcpListener) {
        let this = Rc::new(self);
        listener::accept(socket, MOST_UNAUTHENTICATED, |stream| this.clone().admit(stream)).await;
    }

    /// The listener closes the oldest connection when there are too many. One that has shown the
    /// secret moves to a task of its own, where it can wait for Entra.
    async fn admit(self: Rc<Self>, stream: TcpStream) {
        let has_secret = Rc::new(Notify::new());
        let mut connection = Box::pin(self.serve_http(stream, has_secret.clone()));
        tokio::select! {
            () = &mut connection => {}
            () = has_secret.notified() => drop(spawn_local(connection)),
        }
    }

    async fn serve_http(self: Rc<Self>, stream: TcpStream, has_secret: Rc<Notify>) {
        let service = service_fn(|request| self.respond(request, &has_secret));
        let _ = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(LONGEST_REQUEST)
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_LIMIT)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn respond<B>(
        &self,
        request: Request<B>,
        has_secret: &Notify,
    ) -> Result<Response<String>, Infallible> {
        let result = match self.resource(&request) {
            Ok(resource) => {
                has_secret.notify_one();
                self.token(&resource).await
            }
            Err((status, cause)) => {
                self.tokens.note_refused_caller(&cause);
                Err((status, cause))
            }
        };
        let (status, body) = match result {
            Ok(token) => (StatusCode::OK, token),
            Err((status, cause)) => (
                status,
                json!({"statusCode": status.as_u16(), "message": format!("afresh: {cause}")}),
            ),
        };
        let mut response = Response::new(body.to_string());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    async fn token(&self, resource: &str) -> Result<Value, Error> {
        let scope = scope_of(resource).map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
        let token = self.tokens.get(&scope).await.map_err(|refusal| match refusal.is_final {
            true => (StatusCode::BAD_REQUEST, refusal.message),
            false => (StatusCode::SERVICE_UNAVAILABLE, refusal.message),
        })?;
        Ok(json!({
            "access_token": token.token.secret(),
            "expires_on": token.expires_on.unix_timestamp().to_string(),
            "resource": resource,
            "token_type": "Bearer",
            "client_id": self.client_id,
        }))
    }

    /// Checks the request's secret, method and identity, and returns the resource that it asks for.
    fn resource<B>(&self, request: &Request<B>) -> Result<String, Error> {
        let given = request.headers().get("x-identity-header").map(HeaderValue::as_bytes);
        let expected = self.secret.expose_secret().as_bytes();
        if verify_slices_are_equal(given.unwrap_or_default(), expected).is_err() {
            let cause = format!("X-IDENTITY-HEADER is wrong; give the program afresh's {SECRET}");
            return Err((StatusCode::UNAUTHORIZED, cause));
        }
        if request.method() != Method::GET {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "ask with GET".to_owned()));
        }
        let mut resource = String::new();
        for (name, value) in form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes())
        {
            match &*name.to_ascii_lowercase() {
                "resource" => resource = value.into_owned(),
                "client_id" | "clientid" if value.trim().eq_ignore_ascii_case(&self.client_id) => {}
                // Refuse a request for another identity: afresh's token could grant access that the
                // program did not intend.
                name if IDENTITY_PARAMETERS.contains(&name) && !value.is_empty() => {
                    let own = &self.client_id;
                    let cause = format!(
                        "the {name} is not afresh's; ask for the client ID {own}, or for none"
                    );
                    return Err((StatusCode::BAD_REQUEST, cause));
                }
                _ => {}
            }
        }
        Ok(resource)
    }
}

pub fn new_secret() -> Result<SecretString, Failure> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| failure!("the system gives no random bytes"))?;
    Ok(afresh_core::Digest::of(&bytes).expose_hex().into())
}

/// Checks that a secret passes unchanged through an HTTP header and any parser of environment
/// files.
pub fn secret_from(text: &str) -> Result<SecretString, Failure> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+/=_-".contains(c);
    if !(16..=1024).contains(&text.len()) || !text.chars().all(is_plain) {
        return Err(Failure::usage(format!(
            "{SECRET} must have 16 to 1024 letters, digits and +/=_-, and no line break; \
             `openssl rand -hex 32` makes one"
        )));
    }
    Ok(text.into())
}

const IDENTITY_PARAMETERS: [&str; 6] =
    ["client_id", "clientid", "object_id", "principal_id", "mi_res_id", "msi_res_id"];
/// Connections that have not shown the secret yet.
const MOST_UNAUTHENTICATED: usize = 1024;
const LONGEST_REQUEST: usize = 16 * 1024;
const HEADER_LIMIT: Duration = Duration::from_secs(10);
