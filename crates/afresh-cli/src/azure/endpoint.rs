//! The managed-identity endpoint, in App Service's form, which every Azure SDK speaks.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use afresh_engine::failure::Failure;
use afresh_engine::net::listener;
use azure_core::error::ErrorKind;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::environment::SECRET;
use super::tokens::Tokens;

pub struct Endpoint {
    pub tokens: Rc<Tokens>,
    pub client_id: String,
    /// Any user of the machine can reach loopback, and so can a program that fetches URLs for others.
    pub secret: SecretString,
}

/// SDKs show the message, and try again after a 503.
type Refusal = (StatusCode, String);

impl Endpoint {
    pub async fn serve(self, socket: TcpListener) {
        let this = Rc::new(self);
        listener::accept(socket, MOST_CONNECTIONS, |stream| this.clone().serve_one(stream)).await;
    }

    async fn serve_one(self: Rc<Self>, stream: TcpStream) {
        let service = service_fn(|request| self.respond(request));
        let _ = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(LONGEST_REQUEST)
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_LIMIT)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn respond<B>(&self, request: Request<B>) -> Result<Response<String>, Infallible> {
        let (status, body) = match self.token(&request).await {
            Ok(token) => (StatusCode::OK, token),
            Err((status, message)) => (
                status,
                json!({"statusCode": status.as_u16(), "message": format!("afresh: {message}")}),
            ),
        };
        let mut response = Response::new(body.to_string());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    async fn token<B>(&self, request: &Request<B>) -> Result<Value, Refusal> {
        let given = request.headers().get("x-identity-header").map(HeaderValue::as_bytes);
        let expected = self.secret.expose_secret().as_bytes();
        aws_lc_rs::constant_time::verify_slices_are_equal(given.unwrap_or_default(), expected)
            .map_err(|_| {
                let cause =
                    format!("X-IDENTITY-HEADER is wrong; give the program afresh's {SECRET}");
                (StatusCode::UNAUTHORIZED, cause)
            })?;
        if request.method() != Method::GET {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "ask with GET".to_owned()));
        }
        let resource = self.resource(request.uri().query().unwrap_or_default());
        let resource = resource.map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
        // A slash at its end is part of the resource's name.
        let scope = format!("{}/.default", resource.strip_suffix("/.default").unwrap_or(&resource));
        let token =
            self.tokens.get(&scope).await.map_err(|it| (status_for(&it), it.to_string()))?;
        Ok(json!({
            "access_token": token.token.secret(),
            "expires_on": token.expires_on.unix_timestamp().to_string(),
            "resource": resource,
            "token_type": "Bearer",
            "client_id": self.client_id,
        }))
    }

    /// A token of another identity than the one asked for could do what the program never meant to.
    fn resource(&self, query: &str) -> Result<String, String> {
        let mut resource = None;
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name.to_ascii_lowercase() {
                "resource" => resource = Some(value.into_owned()),
                "client_id" | "clientid" if value.trim().eq_ignore_ascii_case(&self.client_id) => {}
                "client_id" | "clientid" | "object_id" | "principal_id" | "mi_res_id"
                | "msi_res_id"
                    if !value.is_empty() =>
                {
                    bail!(
                        "the {name} is refused; ask for the client ID {}, or for no identity",
                        self.client_id
                    );
                }
                _ => {}
            }
        }
        let resource = resource.filter(|it| !it.is_empty() && !it.contains(char::is_whitespace));
        resource.ok_or_else(|| "name one resource, such as https://vault.azure.net".to_owned())
    }
}

/// Only a verdict of Entra's is final.
fn status_for(error: &azure_core::Error) -> StatusCode {
    let cause =
        std::error::Error::source(error).and_then(|it| it.downcast_ref::<azure_core::Error>());
    match cause.map(azure_core::Error::kind) {
        Some(ErrorKind::HttpResponse { status, .. }) if matches!(u16::from(*status), 400..=403) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub fn new_secret() -> Result<SecretString, Failure> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| failure!("the system gives no random bytes"))?;
    Ok(afresh_core::Digest::of(&bytes).expose_hex().into())
}

/// It has to pass unchanged through a header and through any reader of an environment file.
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

const MOST_CONNECTIONS: usize = 512;
const LONGEST_REQUEST: usize = 16 * 1024;
const HEADER_LIMIT: Duration = Duration::from_secs(10);
