//! The encryption config.

use super::decode::Decoder::Lenient;
use super::decode::Validator;
use super::field::{Checked, Field};
use super::pem::decode_base64;
use crate::discovery::Flags;

pub fn check(validator: &mut Validator, config: &Field, flags: &Flags) -> Checked {
    let types = &[("", "EncryptionConfiguration"), ("", "EncryptionConfig")];
    validator.typed(config, types, validator.strict_from(31, Lenient), |_, config| {
        for entry in config.get("resources").items() {
            for name in entry.get("resources").required()?.items() {
                ensure!(!name.text().contains(char::is_uppercase), "{name} must be in lower case");
                ensure!(name.text() != "*", "{name} cannot be * alone; write '*.*' for everything");
            }
            entry.get("providers").required()?.items().try_for_each(|it| provider(&it, flags))?;
        }
        Ok(())
    })?;
    config.get("resources").required().map(drop)
}

fn provider(provider: &Field, flags: &Flags) -> Checked {
    let given = Vec::from_iter(PROVIDERS.into_iter().filter(|it| provider.get(it).is_set()));
    let [name] = given[..] else {
        bail!("{provider} must have exactly one of {}; identity needs {{}}", PROVIDERS.join(", "))
    };
    let (settings, lengths): (_, &[usize]) = match name {
        "identity" => return Ok(()),
        "kms" => return kms(&provider.get(name), flags),
        "secretbox" => (provider.get(name), &[32]),
        _ => (provider.get(name), &[16, 24, 32]),
    };
    for key in settings.get("keys").required()?.items() {
        key.get("name").required()?;
        let secret = key.get("secret");
        let bytes = decode_base64(secret.required()?.text(), &['\r', '\n']);
        if !bytes.is_some_and(|bytes| lengths.contains(&bytes.len())) {
            bail!("{secret} must be a key in base64, as from `head -c 32 /dev/urandom | base64`");
        }
    }
    Ok(())
}

fn kms(kms: &Field, flags: &Flags) -> Checked {
    kms.get("name").required()?;
    let (version, endpoint) = (kms.get("apiVersion"), kms.get("endpoint"));
    version.if_set(|it| it.one_of(&["v1", "v2"]))?;
    if version.text() != "v2" && !flags.all("feature-gates").any(|it| it.contains("KMSv1")) {
        bail!("{version} must be v2, unless the API server has the feature gate KMSv1");
    }
    let scheme = endpoint.text().split_once(':').unwrap_or_default().0;
    ensure!(scheme.eq_ignore_ascii_case("unix"), "{endpoint} must start with unix://");
    let (cache, timeout) = (kms.get("cachesize"), kms.get("timeout"));
    ensure!(version.text() != "v2" || !cache.is_set(), "{cache} cannot go with apiVersion v2");
    ensure!(!timeout.is_set() || timeout.seconds() > 0.0, "{timeout} must be more than zero");
    Ok(())
}

const PROVIDERS: [&str; 5] = ["aescbc", "aesgcm", "secretbox", "kms", "identity"];
