//! Bearer tokens from a file.

use std::fmt;
use std::path::Path;

use afresh_core::{Input, Role, Spec};
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, Live};

/// A bearer token: trimmed, not empty, and fit for an HTTP header. `Debug` does not show it.
///
/// ```no_run
/// let token = afresh::Token::watch("/var/run/secrets/tokens/api")?;
/// // For each request:
/// let header = format!("Bearer {}", token.get().expose());
/// # Ok::<(), afresh::Error>(())
/// ```
#[derive(Clone)]
pub struct Token(SecretString);

impl Token {
    /// Follows the token in a file.
    ///
    /// A new token is in use within milliseconds. Where the file system reports no changes it
    /// takes ten seconds, and never more than the minute that Kubernetes allows its clients.
    /// While the file is empty or gone, the last token stays.
    ///
    /// # Errors
    ///
    /// If the file holds no token now.
    pub fn watch(path: impl AsRef<Path>) -> Result<Live<Self>, Error> {
        Self::from_spec(Spec::new(vec![Input::new(path.as_ref(), Role::Token)]), None)
    }

    /// Like [`Token::watch`], but uses `inline` until the file holds a token. The file wins from
    /// then on, as it does in a kubeconfig that has both `token` and `tokenFile`.
    ///
    /// # Errors
    ///
    /// If `inline` is empty or cannot be sent in a header.
    pub fn watch_or(path: impl AsRef<Path>, inline: &str) -> Result<Live<Self>, Error> {
        let spec = Spec::new(vec![Input::new(path.as_ref(), Role::Token)]);
        Self::from_spec(spec, Some(Self::new(inline)?))
    }

    /// The token itself. Keep it out of logs.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// A token that is in no file, for [`Live::fixed`] or [`Live::settable`]. It is trimmed.
    ///
    /// # Errors
    ///
    /// If `text` is empty or cannot be sent in a header.
    pub fn new(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.is_empty() || text.chars().any(char::is_control) {
            return Err(Error::config("the token is empty or has control characters"));
        }
        Ok(Self(text.into()))
    }

    fn from_spec(spec: Spec, fallback: Option<Self>) -> Result<Live<Self>, Error> {
        let path = spec.inputs[0].path.clone();
        Live::from_spec_or(spec, fallback, move |version| {
            let token = version.token().ok_or_else(|| Error::invalid(&path, "holds no token"))?;
            Ok(Self(token.clone()))
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(redacted)")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    /// The rule for Kubernetes clients, with no event, and with the size and the time of writing kept.
    #[test]
    fn a_token_arrives_within_a_minute_with_no_events() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("token");
        fs::write(&path, "first").unwrap();
        let written = fs::metadata(&path).unwrap().modified().unwrap();
        let mut spec = Spec::new(vec![Input::new(&path, Role::Token)]);
        spec.events = false;
        let token = Token::from_spec(spec, None).unwrap();

        let mut changed = token.changed();
        fs::write(&path, "other").unwrap();
        fs::File::open(&path).unwrap().set_modified(written).unwrap();
        assert!(changed.wait_timeout(Duration::from_secs(60)));
        assert_eq!(token.get().expose(), "other");
    }
}
