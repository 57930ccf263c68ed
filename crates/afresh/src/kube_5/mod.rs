//! A Kubernetes client whose token, certificate and CA all rotate, for kube 5.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = afresh::kube_5::client().await?;
//! println!("{}", client.apiserver_version().await?.git_version);
//! # Ok(()) }
//! ```
//!
//! The client follows the kubeconfig itself, and every file that it names. After a change of
//! certificate or CA, new requests use new connections, while requests and watches in flight
//! finish on the old ones. After a 401 everything is read again, and the request is repeated once
//! if that brought something new.
//!
//! The rest is kube's own, and follows the features that you turn on there: exec plugins, proxies,
//! impersonation, timeouts and retries. TLS uses the default crypto provider of the process.

mod connect;
mod credentials;
mod in_cluster;
mod kubeconfig;
mod service;
mod settings;

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};

use self::connect::Configure;
use self::service::Rotating;
use self::settings::Settings;
use crate::{Error, Live, Monitor};

/// A client for the cluster that the environment names, as [`ClientBuilder::build`] describes.
///
/// # Errors
///
/// If there are no settings, or they or their files are unusable now.
pub async fn client() -> Result<kube::Client, Error> {
    ClientBuilder::new().build().await
}

/// Like [`client`], with a choice of kubeconfig, context and settings.
#[derive(Default)]
#[must_use = "call `build` to get the client"]
pub struct ClientBuilder {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    configure: Option<Configure>,
}

impl ClientBuilder {
    /// A builder that leaves everything to the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this kubeconfig and no other.
    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        Self { kubeconfig: Some(path.as_ref().into()), ..self }
    }

    /// Uses this context of the kubeconfig.
    ///
    /// Without it, the client keeps the context that is current when it is built, so that
    /// `kubectl config use-context` does not move a running program to another cluster.
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()), ..self }
    }

    /// Adjusts timeouts, retries or headers. It is called again whenever credentials change.
    pub fn configure(self, adjust: impl Fn(&mut kube::Config) + Send + Sync + 'static) -> Self {
        Self { configure: Some(Box::new(adjust)), ..self }
    }

    /// Reads the settings and makes the client. The API server need not be up.
    ///
    /// With no [`kubeconfig`](Self::kubeconfig), the first of these is used: the files in
    /// `KUBECONFIG`, then `~/.kube/config` if it exists, then the pod's service account.
    ///
    /// # Errors
    ///
    /// If there are no settings, or they or their files are unusable now.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, which kube needs.
    pub async fn build(self) -> Result<kube::Client, Error> {
        Ok(self.build_with_monitor().await?.0)
    }

    /// Like [`build`](Self::build), with a monitor for the kubeconfig and all that it names.
    ///
    /// Its status has the client certificate and the CA bundle. It does not show what an exec
    /// plugin gives, or whether the API server answers. With a plugin, a new kubeconfig is tried
    /// only at the next request, since the plugin may ask its user to log in.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub async fn build_with_monitor(self) -> Result<(kube::Client, Monitor), Error> {
        let start = move || Rotating::start(self.settings()?, self.configure);
        let rotating = tokio::task::spawn_blocking(start).await.map_err(Error::config)??;
        Ok(rotating.into_client())
    }

    fn settings(&self) -> Result<Live<Settings>, Error> {
        let paths = match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None => kubeconfigs_of_the_environment(),
        };
        match (paths.is_empty(), &self.context) {
            (false, _) => kubeconfig::watch(paths, self.context.clone()),
            (true, None) => in_cluster::settings().map(Live::fixed),
            (true, Some(context)) => Err(Error::config(format_args!(
                "there is no kubeconfig to look for the context {context:?} in; set KUBECONFIG"
            ))),
        }
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("kubeconfig", &self.kubeconfig)
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}

fn kubeconfigs_of_the_environment() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut named: Vec<_> = env::split_paths(&list).filter(|path| path != Path::new("")).collect();
    if named.is_empty() {
        let default = env::home_dir().map(|home| home.join(".kube/config"));
        return default.into_iter().filter(|path| path.exists()).collect();
    }
    // `KUBECONFIG=/dev/null` is a way to ignore `~/.kube/config`. Treat it as no kubeconfig.
    named.retain(|path| path.canonicalize().ok().is_none_or(|real| real != Path::new("/dev/null")));
    // Like kubectl, skip missing files. If all are missing, keep them so that the error names them,
    // rather than falling back on another cluster.
    let present: Vec<_> = named.iter().filter(|path| path.try_exists().unwrap_or(true)).collect();
    if present.is_empty() { named } else { present.into_iter().cloned().collect() }
}
