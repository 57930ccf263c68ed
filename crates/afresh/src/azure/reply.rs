//! What the token endpoint answers.

use std::fmt;
use std::time::{Duration, SystemTime};

use azure_core::credentials::AccessToken;
use azure_core::error::ErrorKind;
use azure_core::http::StatusCode;
use serde_json::Value;

/// An access token, and when to ask for the next.
#[derive(Clone)]
pub(super) struct Grant {
    pub(super) token: AccessToken,
    pub(super) refresh_at: SystemTime,
}

impl Grant {
    /// Reads the answer to a request that carried `assertion` at the time `sent`.
    ///
    /// A parser's own error is never passed on, since it can quote the token.
    pub(super) fn from_reply(
        status: StatusCode,
        body: &[u8],
        assertion: &str,
        sent: SystemTime,
    ) -> Result<Self, Failure> {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        if !status.is_success() {
            return Err(Failure::from_reply(status, &body, assertion));
        }
        let missing = |field| {
            Failure::new(format!(
                "the token endpoint answered HTTP {status} with no usable {field}; \
                 check the authority host and any proxy"
            ))
        };
        let token = body["access_token"].as_str().filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| missing("access_token"))?;
        let lifetime = seconds(&body["expires_in"]).ok_or_else(|| missing("expires_in"))?;
        let fresh_for = lifetime.saturating_sub(REFRESH_MARGIN);
        let fresh_for = seconds(&body["refresh_in"]).map_or(fresh_for, |hint| hint.min(fresh_for));
        Ok(Self {
            token: AccessToken::new(token.to_owned(), (sent + lifetime).into()),
            refresh_at: sent + fresh_for,
        })
    }
}

/// Why there is no token. It is one line, holds no secret, and is shared by concurrent callers.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    message: String,
    status: Option<StatusCode>,
    codes: Vec<u64>,
    /// Entra refused the certificate or token itself, so another one might do.
    pub(super) assertion_refused: bool,
}

impl Failure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: None, codes: Vec::new(), assertion_refused: false }
    }

    fn from_reply(status: StatusCode, body: &Value, assertion: &str) -> Self {
        let codes = body["error_codes"].as_array().into_iter().flatten();
        let codes: Vec<u64> = codes.filter_map(Value::as_u64).collect();
        let mut message = format!("the token endpoint answered HTTP {status}");
        for text in ["error", "error_description"].iter().filter_map(|field| body[field].as_str()) {
            message = format!("{message}: {}", sanitize(text, assertion));
        }
        // Microsoft reserves the right to change the numbers, so the OAuth name counts as well.
        let assertion_refused = body["error"] == "invalid_client"
            || codes.iter().any(|code| ASSERTION_REFUSED.contains(code));
        Self { message, status: Some(status), codes, assertion_refused }
    }

    pub(super) fn with_note(mut self, note: impl fmt::Display) -> Self {
        self.message = format!("{} ({note})", self.message);
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// The shape that azure_identity gives its errors: `Credential`, caused by an `HttpResponse`.
impl From<Failure> for azure_core::Error {
    fn from(failure: Failure) -> Self {
        let message = format!("cannot get an Azure token: {failure}");
        let Some(status) = failure.status else {
            return Self::with_message(ErrorKind::Credential, message);
        };
        let codes: Vec<String> = failure.codes.iter().map(u64::to_string).collect();
        let error_code = (!codes.is_empty()).then(|| codes.join(","));
        let cause = ErrorKind::HttpResponse { status, error_code, raw_response: None };
        Self::with_error(ErrorKind::Credential, cause.into_error(), message)
    }
}

/// Entra's older endpoints write these numbers as strings.
fn seconds(value: &Value) -> Option<Duration> {
    let seconds = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    Some(Duration::from_secs(seconds).min(MAX_LIFETIME))
}

/// Shortens the server's message to one line, and redacts any part of the assertion in it.
fn sanitize(text: &str, assertion: &str) -> String {
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let text = text.replace(assertion, REDACTED);
    let mut quoted = String::new();
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_secret = word.len() >= 16 && assertion.contains(word);
        quoted.push_str(if is_secret { REDACTED } else { word });
        quoted.push_str(&piece[word.len()..]);
        if quoted.len() > MAX_QUOTE {
            break;
        }
    }
    let words = quoted.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.chars().take(MAX_QUOTE).collect()
}

/// The Azure SDKs' own margin. Their clients ask the credential again from this point on.
const REFRESH_MARGIN: Duration = Duration::from_secs(300);
/// Far beyond any real token, and keeps the date arithmetic in range.
const MAX_LIFETIME: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_QUOTE: usize = 1000;
const REDACTED: &str = "[redacted]";

/// `AADSTS` codes that blame the assertion, not the application or the scope.
const ASSERTION_REFUSED: [u64; 9] = [
    50012,   // The thumbprint or subject is not authorised.
    70021,   // No federated credential matches the token.
    700024,  // The assertion is outside its validity.
    700027,  // The certificate is not registered, or the signature is bad.
    700030,  // The subject or issuer is not trusted.
    1000502, // The certificate is outside its validity.
    7000214, // The certificate is revoked.
    7000274, // The signature is invalid.
    7000277, // The certificate is revoked.
];

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, body: &str) -> Result<Grant, Failure> {
        Grant::from_reply(status.into(), body.as_bytes(), ASSERTION, SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn refresh_comes_at_the_hint_or_five_minutes_before_expiry() {
        for (fields, expected) in [
            (r#""expires_in": 3600"#, 3300),
            (r#""expires_in": "3600""#, 3300),
            (r#""expires_in": 86400, "refresh_in": 43200"#, 43200),
            (r#""expires_in": 3600, "refresh_in": 9000"#, 3300),
            (r#""expires_in": 10"#, 0),
            (r#""expires_in": 18446744073709551615"#, MAX_LIFETIME.as_secs() - 300),
        ] {
            let grant = read(200, &format!(r#"{{"access_token": "t", {fields}}}"#)).unwrap();
            let fresh_for = grant.refresh_at.duration_since(SystemTime::UNIX_EPOCH).unwrap();
            assert_eq!(fresh_for.as_secs(), expected, "{fields}");
        }
    }

    #[test]
    fn a_malformed_success_fails_without_being_quoted() {
        for body in [
            "{}",
            "<html>s3cret</html>",
            r#""s3cret""#,
            r#"{"access_token": "", "expires_in": 60}"#,
            r#"{"access_token": "s3cret"}"#,
            r#"{"access_token": "s3cret", "expires_in": -1}"#,
            r#"{"access_token": "s3cret", "expires_in": 60"#,
        ] {
            let failure = read(200, body).err().unwrap();
            assert!(!format!("{failure:?}").contains("s3cret"), "{body}");
        }
    }

    #[test]
    fn only_a_refused_assertion_leads_to_a_fallback() {
        for (body, expected) in [
            (r#"{"error_codes": [700027], "error_description": "a\r\nb"}"#, true),
            (r#"{"error": "invalid_client", "error_codes": [1]}"#, true),
            (r#"{"error": "unauthorized_client", "error_codes": [700016]}"#, false),
            ("Bad Request", false),
        ] {
            assert_eq!(read(400, body).err().unwrap().assertion_refused, expected, "{body}");
        }
    }

    #[test]
    fn quotes_are_one_short_line_without_the_assertion() {
        let text = format!("bad '{ASSERTION}',\r\n\u{1b}é begins {}...", &ASSERTION[..20]);
        assert_eq!(sanitize(&text, ASSERTION), "bad '[redacted]', é begins [redacted]...");
        assert_eq!(sanitize(&"é".repeat(5000), ASSERTION).chars().count(), MAX_QUOTE / 2 + 1);
    }

    const ASSERTION: &str = "eyJhbGciOiJQUzI1NiIsInR5cCI6.eyJhdWQiOiJ4In0.c2lnbmF0dXJl";
}
