//! The webhook's own certificate.
//!
//! Each replica signs its own certificate and adds it to the configuration's `caBundle`. So there
//! is no shared key, and no replica waits for another. The `afresh` library reloads each renewal
//! from the files.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, SystemTime};

use afresh_core::CertificateInfo;
use afresh_engine::blocking;
use afresh_engine::failure::Failure;
use afresh_engine::private_file::write_private;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use serde_json::Value;
use tempfile::TempDir;
use tokio::time::sleep;
use zeroize::Zeroizing;

use crate::yaml::{items, text};
use crate::{Api, ApiError};

pub struct Issuer {
    api: Api,
    name: String,
    directory: TempDir,
    /// The certificate that is served, and when it is to be renewed.
    served: Option<(String, SystemTime)>,
    /// The last error that was logged.
    last_error: String,
}

impl Issuer {
    /// Returns once there is a certificate that the API server trusts.
    pub async fn start(api: Api, name: &str) -> Result<Self, Failure> {
        let directory = TempDir::with_prefix("afresh-webhook").map_err(|error| {
            failure!("no place for the webhook's key: {error}; mount a writable /tmp, or give --webhook-tls")
        })?;
        let mut this =
            Self { api, name: name.to_owned(), directory, served: None, last_error: String::new() };
        while !this.step().await {
            sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
        }
        Ok(this)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub async fn keep_current(&mut self) -> Infallible {
        loop {
            sleep(PERIOD).await;
            self.step().await;
        }
    }

    async fn step(&mut self) -> bool {
        let error = self.renew_if_due().await.err().map(|it| it.to_string()).unwrap_or_default();
        if !error.is_empty() && error != self.last_error {
            tracing::warn!(
                "cannot keep the webhook's certificate in the MutatingWebhookConfiguration {}: {error}",
                self.name
            );
        }
        self.last_error = error;
        self.last_error.is_empty()
    }

    async fn renew_if_due(&mut self) -> Result<(), Failure> {
        let path = format!("{CONFIGURATIONS}/{}", self.name);
        let describe = |error: ApiError| Failure::new(error.to_string());
        let (cert, key, is_trusted, now) = loop {
            let mut configuration: Value = self.api.get(&path).await.map_err(describe)?;
            let (webhooks, now) = (items(&configuration["webhooks"]), SystemTime::now());
            let trusted = self
                .served
                .as_ref()
                .filter(|(cert, _)| webhooks.iter().all(|it| bundle(it).contains(cert)));
            if trusted.is_some_and(|&(_, renewal)| now < renewal) {
                return Ok(());
            }
            let (cert, key) = issue(webhooks.iter().filter_map(host).collect(), now)?;
            for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
                let new = add(&bundle(webhook), &cert, now);
                webhook["clientConfig"]["caBundle"] = STANDARD.encode(new).into();
            }
            match self.api.replace(&path, &configuration).await {
                // Conflicts are likely, since replicas start together.
                Err(ApiError::Conflict) => {
                    sleep(Duration::from_millis(fastrand::u64(50..500))).await
                }
                result => {
                    break result.map(|_| (cert, key, trusted.is_some(), now)).map_err(describe)?;
                }
            }
        };
        // Keep serving the old certificate until every API server has the new bundle.
        sleep(if is_trusted { PERIOD } else { Duration::ZERO }).await;
        let (directory, pem) = (self.directory().to_owned(), cert.clone());
        let write = move || {
            write_private(&directory.join("tls.key"), key.as_bytes())?;
            write_private(&directory.join("tls.crt"), pem.as_bytes())
        };
        blocking::run(write).await.map_err(|error| failure!("cannot write its files: {error}"))?;
        self.served = Some((cert, now + LIFETIME / 2));
        tracing::info!("issued a certificate for the webhook");
        Ok(())
    }
}

fn bundle(webhook: &Value) -> String {
    let bytes = STANDARD.decode(text(&webhook["clientConfig"]["caBundle"])).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The name that the API server expects.
fn host(webhook: &Value) -> Option<String> {
    let (config, service) = (&webhook["clientConfig"], &webhook["clientConfig"]["service"]);
    match config["url"].as_str() {
        Some(url) => {
            Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
        }
        None => {
            Some(format!("{}.{}.svc", service["name"].as_str()?, service["namespace"].as_str()?))
        }
    }
}

fn issue(mut hosts: Vec<String>, now: SystemTime) -> Result<(String, Zeroizing<String>), Failure> {
    hosts.dedup();
    let sign = || {
        let (mut params, key) = (CertificateParams::new(hosts)?, KeyPair::generate()?);
        // Use a unique name: a client tries only a limited number of CAs with the same name.
        params
            .distinguished_name
            .push(DnType::CommonName, format!("afresh webhook {:08x}", fastrand::u32(..)));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) =
            ((now - CLOCK_SKEW).into(), (now + LIFETIME).into());
        Ok((params.self_signed(&key)?.pem(), Zeroizing::new(key.serialize_pem())))
    };
    sign().map_err(|error: rcgen::Error| failure!("cannot issue it: {error}"))
}

/// Appends `new` to the bundle. Drops expired certificates, and the oldest ones if the bundle is
/// full.
fn add(bundle: &str, new: &str, now: SystemTime) -> String {
    let is_valid = |pem: &&str| {
        let der = rustls::pki_types::pem::PemObject::from_pem_slice(pem.as_bytes());
        let info = der
            .ok()
            .and_then(|der: rustls::pki_types::CertificateDer<'_>| CertificateInfo::from_der(&der));
        info.is_some_and(|info| info.not_after > now)
    };
    let old =
        Vec::from_iter(bundle.split_inclusive("-----END CERTIFICATE-----\n").filter(is_valid));
    old[old.len().saturating_sub(MOST_CERTIFICATES - 1)..].concat() + new
}

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const PERIOD: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(7 * 86_400);
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const MOST_CERTIFICATES: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_keeps_the_newest_valid_certificates() {
        let now = SystemTime::now();
        let at = |time| issue(vec!["afresh.afresh.svc".into()], time).unwrap().0;
        let (expired, other, own) = (at(now - 2 * LIFETIME), at(now), at(now));
        assert_eq!(add(&[&*expired, &other, "text"].concat(), &own, now), [&*other, &own].concat());
        let full = add(&other.repeat(50), &own, now);
        assert_eq!(full, other.repeat(MOST_CERTIFICATES - 1) + &own);
    }
}
