//! Readiness by an HTTP GET or a TCP connection.

use std::time::Duration;

use async_trait::async_trait;
use http::Method;

use super::Ready;
use crate::failure::Failure;
use crate::net::{self, Address, Trust, Url};
use crate::process::Instance;

/// Each variant holds the timeout of one attempt.
pub enum NetworkReady {
    /// Judges as the kubelet does: 200 to 399 is ready, and the certificate is not checked.
    Http(Url, Duration),
    Tcp(Address, Duration),
}

#[async_trait(?Send)]
impl Ready for NetworkReady {
    fn describe(&self) -> String {
        match self {
            Self::Http(url, _) => format!("{url} answers"),
            Self::Tcp(address, _) => format!("{address} accepts connections"),
        }
    }

    async fn check(&self, _process: Option<&Instance>) -> Result<(), Failure> {
        match self {
            Self::Http(url, limit) => {
                let status = net::status_of(Method::GET, url, Trust::Any, *limit).await?;
                ensure!(status.is_success() || status.is_redirection(), "{url} answered {status}");
                Ok(())
            }
            Self::Tcp(address, limit) => {
                address.accepts(*limit).await.map_err(|error| failure!("tcp://{address}: {error}"))
            }
        }
    }
}
