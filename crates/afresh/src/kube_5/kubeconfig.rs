//! Follows kubeconfig files, and picks one context out of them.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use afresh_core::text::decode;
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use super::settings::Settings;
use crate::{Error, Live};

/// Merges `paths` as kubectl does: the first to define a name wins.
pub(super) fn watch(
    paths: Vec<PathBuf>,
    mut context: Option<String>,
) -> Result<Live<Settings>, Error> {
    let (mut had_trust, mut had_credentials) = (false, false);
    Live::from_files(paths.clone(), move |snapshot| {
        let mut merged = Kubeconfig::default();
        for path in &paths {
            let bytes = snapshot.get(path).map_err(|_| Error::invalid(path, "is a directory"))?;
            let next = parse(path, bytes)?;
            merged = merged.merge(next).map_err(|cause| Error::invalid(path, cause))?;
        }
        let current = merged.current_context.clone();
        let name = context.clone().or(current).ok_or("has no current-context")?;
        let settings = select(merged, &name, &paths[0])?;
        // A file that is cut off between two lines is still good YAML.
        if had_trust && !has_trust(&settings.cluster) {
            return Err("the cluster has lost its certificate authority".into());
        }
        if had_credentials && !has_credentials(&settings.user) {
            return Err("the user has lost its credentials".into());
        }
        had_trust = has_trust(&settings.cluster);
        had_credentials = has_credentials(&settings.user);
        context = Some(name);
        Ok(settings)
    })
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Kubeconfig, Error> {
    let text = decode(bytes).ok_or_else(|| Error::invalid(path, "is not text"))?;
    let text = Zeroizing::new(text.into_owned());
    let mut config = Kubeconfig::from_yaml(&text).map_err(|cause| match cause {
        // The parser's own message quotes the lines around the fault, secrets and all.
        KubeconfigError::Parse(cause) => {
            let line = cause.location().map(|at| format!(" at line {}", at.line()));
            Error::invalid(path, format!("is not a valid kubeconfig{}", line.unwrap_or_default()))
        }
        cause => Error::invalid(path, cause),
    })?;
    // kubectl writes an empty `current-context` when none is set.
    config.current_context.take_if(|name| name.is_empty());
    let directory = path.parent().unwrap_or(path);
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        resolve(directory, &mut cluster.certificate_authority);
        cluster.certificate_authority_data.take_if(|data| data.is_empty());
        cluster.tls_server_name.take_if(|name| name.is_empty());
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        for file in [&mut user.client_certificate, &mut user.client_key, &mut user.token_file] {
            resolve(directory, file);
        }
        // A bare command is looked up in PATH.
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|command| command.contains(MAIN_SEPARATOR))
        {
            resolve(directory, &mut exec.command);
        }
        let is_empty = |secret: &mut SecretString| secret.expose_secret().is_empty();
        user.token.take_if(is_empty);
        user.client_key_data.take_if(is_empty);
        user.client_certificate_data.take_if(|data| data.is_empty());
    }
    Ok(config)
}

/// A relative path starts at the kubeconfig that names it.
fn resolve(directory: &Path, file: &mut Option<String>) {
    let named = file.take().filter(|name| !name.is_empty());
    *file = named.map(|name| directory.join(name).to_string_lossy().into_owned());
}

fn select(config: Kubeconfig, name: &str, origin: &Path) -> Result<Settings, String> {
    let context = config.contexts.into_iter().find(|named| named.name == name);
    let context =
        context.and_then(|named| named.context).ok_or(format!("has no context {name:?}"))?;
    let cluster = config.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster)
        .ok_or(format!("has no cluster {:?}", context.cluster))?;
    // Like client-go, take a missing user for an anonymous one.
    let user =
        config.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    Ok(Settings {
        origin: origin.to_owned(),
        cluster,
        user: user.and_then(|named| named.auth_info).unwrap_or_default(),
        namespace: context.namespace.filter(|name| !name.is_empty()),
        is_in_cluster: false,
    })
}

fn has_trust(cluster: &Cluster) -> bool {
    cluster.certificate_authority.is_some() || cluster.certificate_authority_data.is_some()
}

fn has_credentials(user: &AuthInfo) -> bool {
    let has_token = user.token.is_some() || user.token_file.is_some();
    let has_key = user.client_key.is_some() || user.client_key_data.is_some();
    let has_plugin = user.exec.is_some() || user.auth_provider.is_some();
    has_token || has_key || has_plugin || user.password.is_some()
}
