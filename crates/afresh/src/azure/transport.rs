//! The HTTPS client of token requests.

use std::time::Duration;

use crate::Error;

pub(super) fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(30))
        .redirect(reqwest::redirect::Policy::none())
}

/// The SDK's own default panics on a system with no CA certificates.
pub(super) fn build(builder: reqwest::ClientBuilder) -> Result<reqwest::Client, Error> {
    builder.build().map_err(|error| {
        let cause = innermost(&error);
        Error::config(format!(
            "cannot set up HTTPS: {cause}; install CA certificates or set SSL_CERT_FILE"
        ))
    })
}

pub(super) fn innermost<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, innermost)
}
