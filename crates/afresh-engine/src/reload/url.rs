//! Reloads by an HTTP POST.

use std::time::Duration;

use async_trait::async_trait;
use http::Method;

use super::{Change, Step};
use crate::failure::Failure;
use crate::net::{self, Trust, Url};

pub struct UrlReload {
    pub url: Url,
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Step for UrlReload {
    fn describe(&self) -> String {
        format!("POST {}", self.url)
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        // Until this request gets through, the server presents the certificate of the old CA.
        let old = change.in_use.as_ref().map_or(&[][..], |revision| &revision.authorities);
        let authorities = [change.version.authorities(), old].concat();
        let trust = Trust::System(&authorities);
        let url = &self.url;
        let cause = match net::status_of(Method::POST, url, trust, self.timeout).await {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) if status.is_redirection() => {
                format!(
                    "{url} answered {status}, and redirects are not followed; give the final URL"
                )
            }
            Ok(status) => format!("{url} answered {status}; see the server's log"),
            Err(failure) if failure.to_string().contains("UnknownIssuer") => {
                format!("{failure}; give its CA with --ca or SSL_CERT_FILE")
            }
            Err(failure) => format!("{failure}; check the URL, and that the server is up"),
        };
        Err(failure!("--reload-url: {cause}"))
    }
}
