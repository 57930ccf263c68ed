//! The admission webhook: it injects into pods, and warns whoever applies a workload.

mod certificate;
mod review;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use afresh::rustls_023::{Identity, ServerBuilder};
use afresh_engine::failure::Failure;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::certificate::Issuer;
use crate::Api;
use crate::inject::Settings;

pub struct Webhook {
    pub api: Api,
    pub settings: Settings,
    /// The name of the MutatingWebhookConfiguration, and of the chart's release.
    pub name: String,
}

impl Webhook {
    /// Serves with `tls.crt` and `tls.key` from `directory`. Without a directory, issues its own
    /// certificate and keeps it in the MutatingWebhookConfiguration. Returns only if it cannot
    /// start.
    pub async fn serve(
        self,
        address: SocketAddr,
        directory: Option<&Path>,
        on_ready: impl FnOnce(),
    ) -> Result<Infallible, Failure> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            failure!("--webhook-addr {address}: cannot listen: {error}; choose another")
        })?;
        let mut issuer = None;
        let directory = match directory {
            Some(directory) => directory.to_owned(),
            None => issuer
                .insert(Issuer::start(self.api.clone(), &self.name).await?)
                .directory()
                .to_owned(),
        };
        let unusable = |error: afresh::Error| failure!("the webhook's certificate: {error}");
        let identity = Identity::watch(directory.join("tls.crt"), directory.join("tls.key"));
        let config = ServerBuilder::new(identity.map_err(unusable)?).build().map_err(unusable)?;
        tracing::info!("serving the webhook at {}", listener.local_addr().unwrap_or(address));
        on_ready();
        let renewing = async {
            match &mut issuer {
                Some(issuer) => issuer.keep_current().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = renewing => match never {},
            never = Rc::new(self).accept(listener, Arc::new(config).into()) => match never {},
        }
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, tls: TlsAcceptor) -> Infallible {
        let (mut open, reading) =
            (Vec::<JoinHandle<()>>::new(), Rc::new(Semaphore::new(MOST_BODIES)));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, and trying again at once would spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|connection| !connection.is_finished());
            // Close the oldest connections, or idle clients could lock the API server out.
            open.drain(..open.len().saturating_sub(MOST_CONNECTIONS)).for_each(|it| it.abort());
            open.push(spawn_local(self.clone().serve_client(stream, tls.clone(), reading.clone())));
        }
    }

    async fn serve_client(
        self: Rc<Self>,
        stream: TcpStream,
        tls: TlsAcceptor,
        reading: Rc<Semaphore>,
    ) {
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = timeout(CLIENT_TIMEOUT, tls.accept(stream)).await else { return };
        let service = service_fn(|request| async {
            let answer = timeout(CLIENT_TIMEOUT, self.answer(request, &reading)).await;
            let mut response = Response::new(Full::<Bytes>::default());
            match answer.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT)) {
                Ok(review) => {
                    *response.body_mut() = review.into();
                    let json = HeaderValue::from_static("application/json");
                    response.headers_mut().insert(CONTENT_TYPE, json);
                }
                Err(status) => *response.status_mut() = status,
            }
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LONGEST_HEAD);
        // A connection error affects only that client, so it is not logged.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        reading: &Semaphore,
    ) -> Result<String, StatusCode> {
        if request.method() != Method::POST {
            return Err(StatusCode::METHOD_NOT_ALLOWED);
        }
        // Small requests are the usual ones, and must not wait behind a slow large one.
        let length = hyper::body::Body::size_hint(request.body()).upper();
        let _permit = match length.is_some_and(|length| length <= SMALL_BODY) {
            true => None,
            false => reading.acquire().await.ok(),
        };
        let body = Limited::new(request.into_body(), LONGEST_BODY).collect().await;
        let body = body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?.to_bytes();
        let review = review::answer(&body, self).await;
        review.map(|review| review.to_string()).ok_or(StatusCode::BAD_REQUEST)
    }
}

const MOST_CONNECTIONS: usize = 128;
const MOST_BODIES: usize = 2;
const LONGEST_HEAD: usize = 16 << 10;
const SMALL_BODY: u64 = 128 << 10;
/// An update brings two objects, of up to 3 MiB each.
const LONGEST_BODY: usize = 7 << 20;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it never sends on a closed one.
const IDLE: Duration = Duration::from_secs(120);
