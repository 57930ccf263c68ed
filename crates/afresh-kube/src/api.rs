//! JSON requests to the Kubernetes API, each with a timeout.
//!
//! Callers name the few fields that they read. The generated types would add much to the binary,
//! and would drop, from an object that is written back, any field newer than they are.

use std::cell::RefCell;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afresh::kube_5::ClientBuilder;
use afresh_engine::duration;
use afresh_engine::failure::Failure;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    /// Builds a client from `kubeconfig` if given, or else as `kubectl` would. Sends no request.
    ///
    /// All rules share one client, and so its connections.
    pub fn connect(kubeconfig: Option<&Path>) -> Result<Self, Failure> {
        thread_local! {
            static SHARED: RefCell<Option<(Option<PathBuf>, Api)>> = const { RefCell::new(None) };
        }
        SHARED.with_borrow_mut(|shared| match shared {
            Some((source, api)) if source.as_deref() == kubeconfig => Ok(api.clone()),
            _ => {
                let api = Self(client(kubeconfig, None)?);
                *shared = Some((kubeconfig.map(Path::to_owned), api.clone()));
                Ok(api)
            }
        })
    }

    /// Like [`connect`](Self::connect), but the client is not shared.
    pub fn in_context(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Failure> {
        client(kubeconfig, context).map(Self)
    }

    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        parse(&self.call(Method::GET, path, Vec::new()).await?)
    }

    /// `query` goes into the URL as it is.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &str,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.for_each(collection, query, |item| all.push(item)).await?;
        Ok(all)
    }

    /// Like [`list`](Self::list), but keeps only one page in memory at a time.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &str,
        mut take: impl FnMut(T),
    ) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: Value,
            items: Vec<T>,
        }
        let first = format!("{collection}?limit=100&{query}");
        let mut path = first.clone();
        loop {
            let page: Page<T> = self.get(&path).await?;
            page.items.into_iter().for_each(&mut take);
            let token = page.metadata["continue"].as_str().filter(|token| !token.is_empty());
            let Some(token) = token else { return Ok(()) };
            path = format!("{first}&continue={}", utf8_percent_encode(token, NON_ALPHANUMERIC));
        }
    }

    /// A JSON merge patch. With a resource version in it, it can fail as [`replace`](Self::replace) does.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        let path = format!("{path}?fieldManager={MANAGER}");
        parse(&self.call(Method::PATCH, &path, patch.to_string().into()).await?)
    }

    /// Returns the object as it was stored.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value, ApiError> {
        parse(&self.call(Method::POST, collection, object.to_string().into()).await?)
    }

    /// Fails with [`ApiError::Conflict`] unless `object` has the stored resource version.
    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        parse(&self.call(Method::PUT, path, object.to_string().into()).await?)
    }

    async fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Vec<u8>, ApiError> {
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, format)
            .body(body.into())
            .map_err(|error| ApiError::Refused(error.to_string()))?;
        let exchange = async {
            let response = self.0.send(request).await?;
            Ok((response.status(), response.into_body().collect_bytes().await?))
        };
        let late = |_| ApiError::Unavailable(format!("no answer in {}", duration::format(TIMEOUT)));
        let answer = tokio::time::timeout(TIMEOUT, exchange).await.map_err(late)?;
        let (status, body) = answer.map_err(|error| ApiError::Unavailable(root_cause(&error)))?;
        if status.is_success() {
            return Ok(body.into());
        }
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let message = answer["message"].as_str().map_or_else(|| status.to_string(), str::to_owned);
        Err(match status {
            // A proxy's 404 says nothing about the object.
            StatusCode::NOT_FOUND if answer["reason"] == "NotFound" => ApiError::NotFound(message),
            StatusCode::CONFLICT => ApiError::Conflict,
            StatusCode::FORBIDDEN => ApiError::Forbidden(message),
            StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => {
                ApiError::Unavailable(message)
            }
            _ if status.is_server_error() => ApiError::Unavailable(message),
            _ => ApiError::Refused(message),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    NotFound(String),
    #[error("someone else wrote it first")]
    Conflict,
    #[error("{0}")]
    Forbidden(String),
    #[error("the Kubernetes API refused the request: {0}")]
    Refused(String),
    /// A retry may succeed. A write that fails this way may still have been applied.
    #[error("the Kubernetes API is not available: {0}")]
    Unavailable(String),
}

fn client(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<kube::Client, Failure> {
    // Callers have their own deadlines and retries. kube's retries would only hide errors from
    // them.
    let mut builder = ClientBuilder::new().configure(|config| config.default_retry = false);
    if let Some(path) = kubeconfig {
        builder = builder.kubeconfig(path);
    }
    if let Some(name) = context {
        builder = builder.context(name);
    }
    // Building the client only reads files. Wait for it, so that a missing kubeconfig is an error
    // at start-up.
    let runtime = tokio::runtime::Handle::current();
    let build = std::thread::Builder::new().spawn(move || runtime.block_on(builder.build()));
    match build.map(std::thread::JoinHandle::join) {
        Ok(Ok(client)) => client.map_err(|error| Failure::new(error.to_string())),
        _ => Err(Failure::new("cannot start a thread; raise the limit on processes")),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    // serde's own message would quote the value, and a pod's spec may hold secrets.
    serde_json::from_slice(body).map_err(|_| ApiError::Unavailable(UNEXPECTED.to_owned()))
}

pub fn root_cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => return status.message.clone(),
        kube::Error::SerdeError(_) => return UNEXPECTED.to_owned(),
        _ => {}
    }
    let mut cause: &dyn Error = error;
    loop {
        // An `AuthError` quotes the output of a credential plugin, which may be secret.
        if cause.is::<kube::client::AuthError>() {
            return "the kubeconfig's credentials cannot be loaded".to_owned();
        }
        match cause.source() {
            Some(source) => cause = source,
            None => return cause.to_string(),
        }
    }
}

/// The field manager of our patches.
pub const MANAGER: &str = "afresh";
const UNEXPECTED: &str = "its answer is not the JSON expected";
const TIMEOUT: Duration = Duration::from_secs(5);
