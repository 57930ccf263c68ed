//! `afresh azure --check`: does Entra accept the certificate on disk?

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use afresh::azure::Builder;
use afresh_engine::failure::Failure;
use tracing::subscriber::{NoSubscriber, set_default};

use super::credential;

/// A new credential has no cached token and no earlier certificate that could hide a refusal.
pub async fn main(builder: Builder, scope: Option<String>) -> Result<ExitCode, Failure> {
    let credential = credential::open(builder, Duration::ZERO).await?;
    let authority = env::var("AZURE_AUTHORITY_HOST").unwrap_or_default();
    let scope = scope.as_deref().unwrap_or(resource_manager(&authority));
    // Silence the library, which would log the same result a second time.
    let _quiet = set_default(NoSubscriber::new());
    credential::token(&credential, scope).await.map_err(|refusal| refusal.message)?;
    let proof = match credential.status().in_use {
        Some(it) => format!("the certificate {} ({})", it.thumbprint, it.subject),
        None => "the federated token".to_owned(),
    };
    let _ = writeln!(io::stdout(), "Entra accepts {proof}");
    Ok(ExitCode::SUCCESS)
}

/// The scope of the cloud's Resource Manager. Entra gives any application a token for it, whatever
/// its permissions.
fn resource_manager(authority: &str) -> &'static str {
    let authority = authority.trim().trim_end_matches('/').to_ascii_lowercase();
    match authority.rsplit('.').next() {
        Some("us") => "https://management.usgovcloudapi.net/.default",
        Some("cn") => "https://management.chinacloudapi.cn/.default",
        _ => "https://management.azure.com/.default",
    }
}

#[cfg(test)]
mod tests {
    use super::resource_manager;

    #[test]
    fn each_cloud_has_its_own_resource_manager() {
        for (authority, expected) in [
            ("", "azure.com"),
            ("https://login.microsoftonline.com/", "azure.com"),
            ("https://login.microsoftonline.us/", "usgovcloudapi.net"),
            ("login.chinacloudapi.cn", "chinacloudapi.cn"),
            ("https://login.partner.microsoftonline.cn", "chinacloudapi.cn"),
        ] {
            assert_eq!(
                resource_manager(authority),
                format!("https://management.{expected}/.default")
            );
        }
    }
}
