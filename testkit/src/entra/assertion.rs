//! Checks a client assertion as Microsoft documents it. It shares no code with the signer.

use std::collections::HashSet;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::signature::{
    RSA_PKCS1_2048_8192_SHA256, RSA_PSS_2048_8192_SHA256, UnparsedPublicKey,
};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::Value;

use super::identity::thumbprint;

/// An `AADSTS` number and its description.
pub type Refusal = (u32, &'static str);

#[derive(Default)]
pub struct Verifier {
    pub certificates: Vec<Vec<u8>>,
    seen_ids: HashSet<String>,
}

pub struct Verified {
    pub thumbprint: String,
    pub chain: Vec<Vec<u8>>,
}

impl Verifier {
    pub fn verify(&mut self, jwt: &str, client: &str, audience: &str) -> Result<Verified, Refusal> {
        const MALFORMED: Refusal = (50027, "The JWT is malformed.");
        let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).map_err(|_| MALFORMED);
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).map_err(|_| MALFORMED);
        let (signed, signature) = jwt.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, claims) = signed.split_once('.').ok_or(MALFORMED)?;
        let (header, claims) = (json(header)?, json(claims)?);

        let named = self.certificates.iter().find(|der| {
            [("x5t#S256", &SHA256), ("x5t", &SHA1_FOR_LEGACY_USE_ONLY)].iter().any(
                |(field, hash)| {
                    // Microsoft's own clients differ on the padding.
                    let given = header[field].as_str().map(|text| text.trim_end_matches('='));
                    given == Some(&URL_SAFE_NO_PAD.encode(digest(hash, der)))
                },
            )
        });
        let der = named.ok_or((700027, "The certificate is not registered on the application."))?;
        let (_, certificate) = x509_parser::parse_x509_certificate(der).unwrap();
        let algorithm = match header["alg"].as_str() {
            Some("PS256") => &RSA_PSS_2048_8192_SHA256,
            Some("RS256") => &RSA_PKCS1_2048_8192_SHA256,
            _ => return Err(MALFORMED),
        };
        UnparsedPublicKey::new(algorithm, &certificate.public_key().subject_public_key.data)
            .verify(signed.as_bytes(), &decode(signature)?)
            .map_err(|_| (700027, "The signature is invalid."))?;

        if claims["aud"] != audience {
            return Err((700023, "The audience is not this token endpoint."));
        }
        if claims["iss"] != client || claims["sub"] != client {
            return Err((700021, "The issuer or subject is not the client ID."));
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let start = claims["nbf"].as_f64().or(claims["iat"].as_f64()).ok_or(MALFORMED)?;
        let end = claims["exp"].as_f64().ok_or(MALFORMED)?;
        if !(start..end).contains(&now) || end - start > 601.0 {
            return Err((700024, "The assertion is not within its valid time range."));
        }
        if !self.seen_ids.insert(claims["jti"].as_str().ok_or(MALFORMED)?.to_owned()) {
            return Err((50013, "The assertion was used before."));
        }

        let chain = header["x5c"].as_array().into_iter().flatten();
        let chain = chain.map(|entry| STANDARD.decode(entry.as_str()?).ok());
        let chain = chain.collect::<Option<Vec<_>>>().ok_or(MALFORMED)?;
        Ok(Verified { thumbprint: thumbprint(der), chain })
    }
}
