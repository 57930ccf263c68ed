//! A tower layer that sends the current bearer token with each request.
//!
//! ```no_run
//! use afresh::Token;
//! use afresh::tower::BearerLayer;
//! use hyper_util::client::legacy::Client;
//! use hyper_util::rt::TokioExecutor;
//!
//! let client = tower::ServiceBuilder::new()
//!     .layer(BearerLayer::<String>::new(Token::watch("/var/run/secrets/tokens/api")?))
//!     .service(Client::builder(TokioExecutor::new()).build_http::<String>());
//! # Ok::<(), afresh::Error>(())
//! ```

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use tower_layer::Layer;
use tower_service::Service;

use crate::bearer::{authorize, with_retry_copy};
use crate::{Live, Token};

/// Adds `Authorization: Bearer …` to requests with bodies of type `B`.
///
/// - A request that has the header already is left alone.
/// - After a 401 the file is read at once. If it holds another token than the one that was sent,
///   the request is sent once more.
/// - The token goes to whatever host a request names, so put this layer outside one that follows
///   redirects.
pub struct BearerLayer<B> {
    token: Live<Token>,
    replay: Arc<Replay<B>>,
}

type Replay<B> = dyn Fn(&B) -> Option<B> + Send + Sync;

impl<B> BearerLayer<B> {
    /// For bodies that can be cloned, such as `Full<Bytes>`, `Empty` and `String`.
    pub fn new(token: Live<Token>) -> Self
    where
        B: Clone,
    {
        Self::with_replay(token, |body| Some(body.clone()))
    }

    /// For any body. `replay` copies one before it is sent, or gives `None` if it is a stream;
    /// the caller then gets the 401, and its next request has the new token.
    pub fn with_replay(
        token: Live<Token>,
        replay: impl Fn(&B) -> Option<B> + Send + Sync + 'static,
    ) -> Self {
        Self { token, replay: Arc::new(replay) }
    }
}

impl<S, B> Layer<S> for BearerLayer<B> {
    type Service = Bearer<S, B>;

    fn layer(&self, inner: S) -> Self::Service {
        Bearer { inner, layer: self.clone() }
    }
}

impl<B> Clone for BearerLayer<B> {
    fn clone(&self) -> Self {
        Self { token: self.token.clone(), replay: self.replay.clone() }
    }
}

impl<B> fmt::Debug for BearerLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BearerLayer").field("token", &self.token).finish_non_exhaustive()
    }
}

/// The service that [`BearerLayer`] makes.
pub struct Bearer<S, B> {
    inner: S,
    layer: BearerLayer<B>,
}

impl<S, B, R> Service<Request<B>> for Bearer<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    B: Send + 'static,
    R: Send,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if request.headers().contains_key(AUTHORIZATION) {
            return Box::pin(self.inner.call(request));
        }
        let (mut request, retry_copy) = with_retry_copy(request, &*self.layer.replay);
        let token = self.layer.token.clone();
        let sent = token.get_owned();
        authorize(&mut request, &sent);
        let first_try = self.inner.call(request);
        let mut inner = self.inner.clone();
        Box::pin(async move {
            let response = first_try.await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            token.refresh().await;
            let newest = token.get_owned();
            let Some(mut retry_copy) = retry_copy.filter(|_| newest.expose() != sent.expose())
            else {
                return Ok(response);
            };
            drop(response);
            authorize(&mut retry_copy, &newest);
            poll_fn(|context| inner.poll_ready(context)).await?;
            inner.call(retry_copy).await
        })
    }
}

impl<S: Clone, B> Clone for Bearer<S, B> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, B> fmt::Debug for Bearer<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bearer").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}
