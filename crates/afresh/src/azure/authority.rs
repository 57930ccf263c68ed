//! Where a tenant's token endpoint is.

use azure_core::cloud::CloudConfiguration;
use azure_core::http::Url;

use crate::Error;

/// The token URL of `tenant`. As in the SDKs, a cloud set in code wins over `from_env`.
pub(super) fn token_url(
    cloud: Option<&CloudConfiguration>,
    from_env: Option<&str>,
    tenant: &str,
) -> Result<Url, Error> {
    let authority = match cloud {
        None => from_env.unwrap_or(PUBLIC),
        Some(CloudConfiguration::AzurePublic) => PUBLIC,
        Some(CloudConfiguration::AzureGovernment) => "login.microsoftonline.us",
        Some(CloudConfiguration::AzureChina) => "login.chinacloudapi.cn",
        Some(CloudConfiguration::Custom(custom)) => &custom.authority_host,
        Some(other) => {
            return Err(Error::config(format!(
                "the cloud {other:?} is unknown; give its authority host as a custom cloud"
            )));
        }
    };
    // Neither value is quoted: one may be a URL with a password, or a secret in the wrong variable.
    let mut url = parse(authority).ok_or_else(|| {
        Error::config(
            "the authority host (AZURE_AUTHORITY_HOST) must be a host name or an https:// URL, \
             with no user, password or query",
        )
    })?;
    let is_tenant = tenant.starts_with(|c: char| c.is_ascii_alphanumeric())
        && tenant.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-');
    if !is_tenant {
        return Err(Error::config("the tenant (AZURE_TENANT_ID) must be a GUID or a domain name"));
    }
    url.set_path(&format!("{}/{tenant}/oauth2/v2.0/token", url.path().trim_end_matches('/')));
    Ok(url)
}

pub(super) fn parse(authority: &str) -> Option<Url> {
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{authority}")).ok()?;
    let is_plain = url.username().is_empty()
        && [url.password(), url.query(), url.fragment()].iter().all(Option::is_none);
    (url.scheme() == "https" && is_plain).then_some(url)
}

const PUBLIC: &str = "login.microsoftonline.com";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cloud_has_its_endpoint() {
        use CloudConfiguration::{AzureChina, AzureGovernment, AzurePublic};
        for (cloud, from_env, authority) in [
            (None, None, "login.microsoftonline.com"),
            (Some(AzurePublic), Some("ignored.example"), "login.microsoftonline.com"),
            (Some(AzureGovernment), None, "login.microsoftonline.us"),
            (Some(AzureChina), None, "login.chinacloudapi.cn"),
            (None, Some("https://login.sovcloud-identity.fr/"), "login.sovcloud-identity.fr"),
            (None, Some("localhost:8443"), "localhost:8443"),
            (None, Some("https://proxy.example/entra/"), "proxy.example/entra"),
        ] {
            let url = token_url(cloud.as_ref(), from_env, "a-1.example").unwrap();
            assert_eq!(url.as_str(), format!("https://{authority}/a-1.example/oauth2/v2.0/token"));
        }
    }

    #[test]
    fn an_unsafe_authority_or_tenant_is_refused_unquoted() {
        for authority in ["http://s3cret", "https://u:s3cret@host", "host?s3cret", "https://", ""] {
            let error = token_url(None, Some(authority), "tenant").unwrap_err().to_string();
            assert!(error.contains("AZURE_AUTHORITY_HOST") && !error.contains("s3cret"), "{error}");
        }
        for tenant in ["", "..", "a/../s3cret", "s3cret~", "é"] {
            let error = token_url(None, None, tenant).unwrap_err().to_string();
            assert!(error.contains("AZURE_TENANT_ID") && !error.contains("s3cret"), "{error}");
        }
    }
}
