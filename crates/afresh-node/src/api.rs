//! Credentials for the Kubernetes API: the cluster's, and this node's own API server.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use afresh::kube_5::ClientBuilder;
use kube::Client;

use super::discovery::endpoints::Endpoint;
use super::discovery::is_in_pod;
use super::options::Args;

#[derive(Default)]
pub struct Api {
    /// `None` in a pod, whose service account is used.
    pub kubeconfig: Option<PathBuf>,
    /// Whether credentials existed at the last survey of the node.
    pub has_credentials: Cell<bool>,
    local: RefCell<Option<(Endpoint, Client)>>,
}

impl Api {
    /// Ignores `KUBECONFIG` on a host, since it may name another cluster.
    pub fn new(args: &Args) -> Self {
        let beside_manifests =
            || (!is_in_pod()).then(|| args.manifests.with_file_name("admin.conf"));
        Self { kubeconfig: args.kubeconfig.clone().or_else(beside_manifests), ..Self::default() }
    }

    pub async fn cluster(&self) -> Result<Client, String> {
        self.client(|_| {}).await
    }

    /// Gets `path` from one specific API server, and returns the body.
    pub async fn get(&self, server: &Endpoint, path: &str) -> Result<String, String> {
        let cached = self.local.borrow().clone().filter(|(endpoint, _)| endpoint == server);
        let client = match cached {
            Some((_, client)) => client,
            None => {
                let Ok(url) = server.to_string().parse::<http::Uri>() else {
                    bail!("{server} is not a URL")
                };
                let client = self.client(move |config| {
                    config.cluster_url = url.clone();
                    config.proxy_url = None;
                    // Every API server's certificate has this name, but few have the loopback
                    // address.
                    config.tls_server_name = Some("kubernetes".to_owned());
                });
                let client = client.await?;
                self.local.replace(Some((server.clone(), client.clone())));
                client
            }
        };
        let request = http::Request::get(path).body(Vec::new()).map_err(|it| it.to_string())?;
        match tokio::time::timeout(TIMEOUT, client.request_text(request)).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(kube::Error::Api(status))) => bail!("{server}{path} answered {}", status.code),
            Ok(Err(error)) => Err(format!("{server}{path}: {error}")),
            Err(_) => Err(format!("{server}{path} did not answer")),
        }
    }

    async fn client(
        &self,
        adjust: impl Fn(&mut kube::Config) + Send + Sync + 'static,
    ) -> Result<Client, String> {
        let builder = ClientBuilder::new().configure(move |config| {
            config.default_retry = false;
            adjust(config);
        });
        let builder = self.kubeconfig.iter().fold(builder, ClientBuilder::kubeconfig);
        builder.build().await.map_err(|error| error.to_string())
    }
}

const TIMEOUT: Duration = Duration::from_secs(10);
