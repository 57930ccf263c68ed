//! Opening the library's credential and asking it, each within a time limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh::azure::{Builder, Credential};
use afresh_engine::failure::Failure;
use afresh_engine::{blocking, duration};
use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind;
use tokio::time::{sleep, timeout};

/// Waits up to `limit` for missing or half-written files, since their writer may start at the same
/// time as afresh.
pub async fn open(builder: Builder, limit: Duration) -> Result<Arc<Credential>, Failure> {
    let (started, mut logged) = (Instant::now(), None);
    loop {
        let builder = builder.clone();
        let error = match blocking::run(|| builder.build()).await {
            Ok(credential) => return Ok(credential),
            Err(error) => error,
        };
        ensure!(error.kind() != afresh::ErrorKind::Config && started.elapsed() < limit, "{error}");
        if logged.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("{error}; waiting up to {} for usable files", duration::format(limit));
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Why there is no token.
pub struct Refusal {
    pub message: String,
    /// Entra refused the request, and a retry would get the same answer.
    pub is_final: bool,
}

pub async fn token(credential: &Credential, scope: &str) -> Result<AccessToken, Refusal> {
    let Ok(result) = timeout(LIMIT, credential.get_token(&[scope], None)).await else {
        let message = format!(
            "Entra has given no token within {}; check the network, HTTPS_PROXY and AZURE_AUTHORITY_HOST",
            duration::format(LIMIT)
        );
        tracing::warn!("{message}");
        return Err(Refusal { message, is_final: false });
    };
    result.map_err(|error| {
        let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
        let is_final = matches!(
            cause.map(azure_core::Error::kind),
            Some(ErrorKind::HttpResponse { status, .. }) if matches!(u16::from(*status), 400..=403)
        );
        Refusal { message: error.to_string(), is_final }
    })
}

/// The scope for a resource. Also accepts a scope. A trailing slash is part of the resource's name.
pub fn scope_of(resource: &str) -> Result<String, String> {
    ensure!(
        !resource.is_empty() && !resource.contains(char::is_whitespace),
        "name one resource, such as https://vault.azure.net"
    );
    Ok(format!("{}/.default", resource.strip_suffix("/.default").unwrap_or(resource)))
}

/// Less than the 30 s after which `--validate` kills a check, so that the error can still be
/// printed.
const LIMIT: Duration = Duration::from_secs(20);
