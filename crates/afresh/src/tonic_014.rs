//! A gRPC channel whose certificate and CA rotate, for tonic 0.14.
//!
//! ```no_run
//! use afresh::rustls_023::{ClientBuilder, Identity, Trust};
//! use tonic::transport::Endpoint;
//! use tonic_health::pb::health_client::HealthClient;
//!
//! # async fn example() -> Result<(), afresh::Error> {
//! let tls = ClientBuilder::new(Trust::watch("ca.crt")?)
//!     .identity(Identity::watch("tls.crt", "tls.key")?);
//! let endpoint = Endpoint::from_static("https://localhost:8443");
//! let client = HealthClient::new(afresh::tonic_014::channel(endpoint, tls)?);
//! # Ok(()) }
//! ```

use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use tonic::ConnectError;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::Error;
use crate::rustls_023::{ClientBuilder, Pooled};

/// A channel to `endpoint` that is replaced after each change of the identity or the trust.
///
/// It connects at the first call, and calls in flight finish on the old connection. The settings of
/// `endpoint` apply, except for `tls_config` and `local_address`.
///
/// # Errors
///
/// If the URL is not `https://`, or as [`ClientBuilder::build`].
///
/// # Panics
///
/// Outside a tokio runtime, which tonic needs.
pub fn channel(endpoint: Endpoint, tls: ClientBuilder) -> Result<Pooled<Channel>, Error> {
    if endpoint.uri().scheme_str() != Some("https") {
        return Err(Error::config("the endpoint's URL has to start with https://"));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(endpoint.get_tcp_nodelay());
    tcp.set_connect_timeout(endpoint.get_connect_timeout());
    tcp.set_keepalive(endpoint.get_tcp_keepalive());
    tcp.set_keepalive_interval(endpoint.get_tcp_keepalive_interval());
    tcp.set_keepalive_retries(endpoint.get_tcp_keepalive_retries());
    tls.build_pooled(move |tls| {
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2();
        // By this type tonic knows to give the code `Unavailable`, which callers retry.
        let connector = https.wrap_connector(tcp.clone()).map_err(ConnectError);
        Ok(Channel::new(connector, endpoint.clone()))
    })
}
