//! One HTTP/1.1 request on a connection of its own.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Trust, Url, tls};
use crate::failure::Failure;
use crate::{deadline, duration};

/// Makes a request with no body, and reads the whole answer, whatever its status.
pub async fn request(method: Method, url: &Url, trust: Trust<'_>, limit: Duration) -> Answer {
    within(limit, url, connect(method, url, trust, true)).await
}

/// Like [`request`], and does not wait for the body.
pub async fn status_of(
    method: Method,
    url: &Url,
    trust: Trust<'_>,
    limit: Duration,
) -> Result<StatusCode, Failure> {
    Ok(within(limit, url, connect(method, url, trust, false)).await?.status())
}

/// A GET on a connection that the caller has made. The caller limits its time.
pub async fn get_on(stream: Box<dyn Stream>, host: &str, path: &str) -> Exchange {
    exchange(stream, head(host, path).body(Empty::new())?, true).await
}

fn head(host: &str, path: &str) -> http::request::Builder {
    Request::builder()
        .uri(path)
        .header(HOST, host)
        .header(USER_AGENT, concat!("afresh/", env!("CARGO_PKG_VERSION")))
        .header(CONNECTION, "close")
}

type Answer = Result<Response<Bytes>, Failure>;
type Exchange = Result<Response<Bytes>, Box<dyn Error + Send + Sync>>;

async fn within(limit: Duration, url: &Url, exchange: impl Future<Output = Exchange>) -> Answer {
    // Boxed, since a TLS connection is large and most rules never make one.
    match deadline::within(limit, Box::pin(exchange)).await {
        Some(result) => result.map_err(|error| failure!("{url}: {error}")),
        None => Err(failure!("{url}: no answer within {}", duration::format(limit))),
    }
}

async fn connect(method: Method, url: &Url, trust: Trust<'_>, read_body: bool) -> Exchange {
    let mut request = head(&url.authority, &url.path_and_query);
    if method == Method::POST {
        request = request.header(CONTENT_LENGTH, 0);
    }
    if let Some(authorization) = &url.authorization {
        request = request.header(AUTHORIZATION, authorization);
    }
    let request = request.method(method).body(Empty::<Bytes>::new())?;
    let stream = url.address.connect().await?;
    let stream: Box<dyn Stream> = match url.secure {
        true => Box::new(tls::connect(stream, &url.address.host, trust).await?),
        false => Box::new(stream),
    };
    exchange(stream, request, read_body).await
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<Empty<Bytes>>,
    read_body: bool,
) -> Exchange {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = match read_body {
            true => Limited::new(body, LARGEST_BODY).collect().await?.to_bytes(),
            false => Bytes::new(),
        };
        Ok(Response::from_parts(head, body))
    };
    let pump = async {
        // A connection error also fails the request, and is reported there.
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        result = exchange => result,
        never = pump => never,
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

const LARGEST_BODY: usize = 64 << 20;
