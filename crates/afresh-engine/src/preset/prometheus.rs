//! Prometheus reports its last successful reload in its own metrics.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Response, StatusCode, Uri};

use super::arguments::Arguments;
use super::server::Server;
use crate::deadline::within;
use crate::failure::Failure;
use crate::net::{self, Stream, Trust, tls};
use crate::probe::metric::{Page, Series};
use crate::process::Instance;

pub fn loads() -> Series {
    Series::new("prometheus_config_last_reload_success_timestamp_seconds", &[], false)
}

pub struct Metrics {
    server: Rc<Server>,
    /// Whether the last answer came over TLS.
    is_secure: Cell<Option<bool>>,
}

impl Metrics {
    pub fn new(server: Rc<Server>) -> Self {
        Self { server, is_secure: None.into() }
    }

    async fn get(&self, process: &Instance) -> Result<Response<Bytes>, Failure> {
        let listeners = self.server.listeners(process).await?;
        let Some(listener) = listeners.first() else {
            bail!("process {} has no port", process.pid())
        };
        let (address, arguments) = (listener.destination(), self.server.arguments(process));
        let path = format!("{}/metrics", arguments.as_ref().map(prefix).unwrap_or_default());
        let get = async |is_secure| {
            let stream = listener.connect().await?;
            let stream: Box<dyn Stream> = match is_secure {
                true => {
                    Box::new(tls::connect(stream, &address.ip().to_string(), Trust::Any).await?)
                }
                false => Box::new(stream),
            };
            let response = net::get_on(stream, &address.to_string(), &path).await?;
            // Go's answer to a plain request on a TLS port.
            ensure!(response.status() != StatusCode::BAD_REQUEST, "it answered 400");
            self.is_secure.set(Some(is_secure));
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(response)
        };
        let may_be_secure = arguments.is_some_and(|it| it.has("--web.config.file"));
        let first = self.is_secure.get().unwrap_or(may_be_secure);
        let result = match get(first).await {
            Err(error) if may_be_secure => get(!first).await.map_err(|_| error),
            other => other,
        };
        result.map_err(|error| failure!("{self}: {error}; see its log, or give --verify"))
    }
}

#[async_trait(?Send)]
impl Page for Metrics {
    async fn fetch(
        &self,
        process: Option<&Instance>,
        limit: Duration,
    ) -> Result<Response<Bytes>, Failure> {
        let Some(process) = process else { bail!("there is no process") };
        let page = within(limit, Box::pin(self.get(process))).await;
        page.unwrap_or_else(|| Err(failure!("{self} does not answer")))
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prometheus's /metrics")
    }
}

/// The prefix of all of Prometheus's routes.
fn prefix(arguments: &Arguments) -> String {
    let text = |name| arguments.value(name)?.into_string().ok().filter(|it| !it.is_empty());
    let of_url = || Some(text("--web.external-url")?.parse::<Uri>().ok()?.path().to_owned());
    let prefix = text("--web.route-prefix").or_else(of_url).unwrap_or_default();
    format!("/{}", prefix.trim_matches('/')).trim_end_matches('/').to_owned()
}
