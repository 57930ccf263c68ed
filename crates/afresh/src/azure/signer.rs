//! Client assertions: short-lived JWTs signed with a certificate's key.

use std::time::{SystemTime, UNIX_EPOCH};

use afresh_core::Pair;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use azure_core::Uuid;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rustls::SignatureScheme;
use secrecy::SecretString;
use serde_json::json;

use super::status::Certificate;
use crate::Error;

/// An RSA certificate and its key.
pub(super) struct Signer {
    pub(super) certificate: Certificate,
    /// The first part of every assertion, already encoded.
    header: String,
    key: Box<dyn rustls::sign::Signer>,
}

impl Signer {
    pub(super) fn new(pair: &Pair, send_chain: bool) -> Result<Self, Error> {
        let unfit = |what: &str| {
            let cause = format!(
                "the key is {what}, and Microsoft Entra ID accepts only RSA; \
                 issue the certificate for an RSA key of 2048 to 8192 bits"
            );
            Error::invalid(pair.key_path(), cause)
        };
        let key = pair.signer().ok_or_else(|| unfit("of an unsupported size or kind"))?;
        let signer = key.choose_scheme(&[SignatureScheme::RSA_PSS_SHA256]);
        let key = signer.ok_or_else(|| unfit(&format!("{:?}", key.algorithm())))?;
        let [leaf, ..] = pair.chain() else {
            return Err(Error::invalid(pair.cert_path(), "holds no certificate"));
        };

        let mut header = json!({
            "alg": "PS256",
            "typ": "JWT",
            "x5t#S256": URL_SAFE_NO_PAD.encode(digest(&SHA256, leaf)),
        });
        if send_chain {
            header["x5c"] = pair.chain().iter().map(|der| STANDARD.encode(der)).collect();
        }
        let thumbprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, leaf);
        let certificate = Certificate {
            subject: pair.leaf().subject.clone(),
            thumbprint: thumbprint.as_ref().iter().map(|byte| format!("{byte:02X}")).collect(),
            serial: pair.leaf().serial.clone(),
            fingerprint: pair.leaf().fingerprint.clone(),
            not_before: pair.leaf().not_before,
            not_after: pair.leaf().not_after,
        };
        Ok(Self { certificate, header: URL_SAFE_NO_PAD.encode(header.to_string()), key })
    }

    /// A new assertion, good for one request to the token endpoint at `audience`.
    pub(super) fn assertion(
        &self,
        client_id: &str,
        audience: &str,
    ) -> Result<SecretString, rustls::Error> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let claims = json!({
            "aud": audience,
            "iss": client_id,
            "sub": client_id,
            "jti": Uuid::new_v4().to_string(),
            "iat": now,
            "nbf": now,
            "exp": now + LIFETIME_SECONDS,
        });
        let signed = format!("{}.{}", self.header, URL_SAFE_NO_PAD.encode(claims.to_string()));
        let signature = URL_SAFE_NO_PAD.encode(self.key.sign(signed.as_bytes())?);
        Ok(format!("{signed}.{signature}").into())
    }
}

/// The longest that Microsoft recommends, which forgives the most for a slow clock.
const LIFETIME_SECONDS: u64 = 600;
