//! The cryptography to use when the caller names none.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;

use crate::Error;

/// The provider that rustls itself would use: the installed one, else the only one compiled in.
pub(crate) fn process_default() -> Result<Arc<CryptoProvider>, Error> {
    if let Some(installed) = CryptoProvider::get_default() {
        return Ok(installed.clone());
    }
    // Only a rustls builder can pick a provider from the crate features. It panics unless exactly
    // one is enabled.
    #[allow(deprecated, reason = "kube and most programs still find their provider this way")]
    let compiled_in = || ClientConfig::builder().crypto_provider().clone();
    std::panic::catch_unwind(compiled_in).map_err(|_| {
        Error::config(
            "rustls has no default crypto provider; call CryptoProvider::install_default() first",
        )
    })
}
