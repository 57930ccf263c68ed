//! AKS identity bindings: token requests go to a proxy in the cluster, and not to Entra.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use afresh_core::Material;
use azure_core::http::{AsyncRawResponse, HttpClient, Request, Transport, Url};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rustls::pki_types::{CertificateDer, DnsName};

use super::{authority, environment, transport};
use crate::status::{Bundle, Health};
use crate::{Error, Live};

/// What the AKS webhook puts into a pod's environment.
pub(super) struct Proxy {
    url: Url,
    /// The name to ask for and to verify, if it is not that of the URL.
    server_name: Option<String>,
    ca: Ca,
}

#[derive(Clone)]
enum Ca {
    System,
    File(PathBuf),
    Data(Vec<CertificateDer<'static>>),
}

impl Proxy {
    /// `None` if the pod has no identity binding.
    pub(super) fn from_env() -> Result<Option<Self>, Error> {
        let Some(url) = environment::text(PROXY)? else {
            return match [SNI_NAME, CA_FILE, CA_DATA].iter().find(|it| environment::is_set(it)) {
                Some(name) => Err(Error::config(format!(
                    "{name} is set, but {PROXY} is not; set both for an identity binding, or neither"
                ))),
                None => Ok(None),
            };
        };
        let url = authority::parse(url.trim()).ok_or_else(|| {
            Error::config(format!(
                "{PROXY} must be an https:// URL with no user, password or query"
            ))
        })?;
        let server_name = environment::text(SNI_NAME)?.map(|name| name.trim().to_owned());
        if server_name.as_deref().is_some_and(|name| DnsName::try_from(name).is_err()) {
            return Err(Error::config(format!("{SNI_NAME} must be a host name")));
        }
        let ca = match (environment::path(CA_FILE), environment::text(CA_DATA)?) {
            (None, None) => Ca::System,
            (Some(path), None) => Ca::File(path),
            (None, Some(pem)) => Ca::Data(certificates(&pem)?),
            _ => return Err(Error::config(format!("set only one of {CA_FILE} and {CA_DATA}"))),
        };
        Ok(Some(Self { url, server_name, ca }))
    }

    /// Where a request for `token_url` goes.
    pub(super) fn redirect(&self, token_url: &Url) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), token_url.path()));
        url
    }

    /// The transport to the proxy, and the health of its CA.
    pub(super) fn open(self) -> Result<(Transport, Arc<Health>), Error> {
        let server_name = self.server_name.clone();
        let authorities = match self.ca.clone() {
            Ca::System => None,
            Ca::Data(authorities) => Some(Live::fixed(Bundle(authorities))),
            Ca::File(path) => Some(Live::authorities(path)?),
        };
        let client = match authorities {
            None => Live::fixed(self.client(None)?),
            Some(live) => live.map(move |bundle| Ok(self.client(Some(&bundle.0))?))?,
        };
        let health = client.health().clone();
        Ok((Transport::new(Arc::new(Client { client, server_name })), health))
    }

    fn client(&self, authorities: Option<&[CertificateDer<'_>]>) -> Result<reqwest::Client, Error> {
        // The proxy is the API server, which no HTTPS_PROXY outside the cluster can reach.
        let mut builder = transport::builder().no_proxy().http1_only();
        if let Some(authorities) = authorities {
            let each = authorities.iter().map(|der| reqwest::Certificate::from_der(der));
            let all = each.collect::<Result<Vec<_>, _>>().map_err(Error::config)?;
            builder = builder.tls_certs_only(all);
        }
        if self.server_name.is_some() {
            let host = self.url.host_str().unwrap_or_default();
            let port = self.url.port_or_known_default().unwrap_or_default();
            builder = builder.dns_resolver(FixedResolver(format!("{host}:{port}")));
        }
        transport::build(builder)
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let material = Material::parse(CA_DATA, pem.as_bytes(), None).ok();
    let certificates = material.map(|it| it.certificates()).filter(|all| !all.is_empty());
    certificates.ok_or_else(|| Error::config(format!("{CA_DATA} must hold certificates in PEM")))
}

#[derive(Debug)]
struct Client {
    client: Live<reqwest::Client>,
    server_name: Option<String>,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut request = request.clone();
        // reqwest takes the TLS server name from the URL. `FixedResolver` resolves that name to the
        // proxy.
        if let Some(name) = &self.server_name {
            let host = request.url().authority().to_owned();
            request.insert_header("host", host);
            request.url_mut().set_host(Some(name))?;
        }
        self.client.get_owned().execute_request(&request).await
    }
}

/// Gives the addresses of one `HOST:PORT`, whatever name is asked for.
struct FixedResolver(String);

impl Resolve for FixedResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let target = self.0.clone();
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host(target).await?.collect();
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

const PROXY: &str = "AZURE_KUBERNETES_TOKEN_PROXY";
const SNI_NAME: &str = "AZURE_KUBERNETES_SNI_NAME";
const CA_FILE: &str = "AZURE_KUBERNETES_CA_FILE";
const CA_DATA: &str = "AZURE_KUBERNETES_CA_DATA";
