//! Where the cluster is and who we are, in the terms of a kubeconfig.

use std::path::PathBuf;

use kube::config::{AuthInfo, Cluster};

/// One context, with its paths resolved and its empty strings removed.
pub(super) struct Settings {
    /// The file to name in messages.
    pub(super) origin: PathBuf,
    pub(super) cluster: Cluster,
    pub(super) user: AuthInfo,
    pub(super) namespace: Option<String>,
    /// Inside a pod, kube ignores `HTTPS_PROXY`.
    pub(super) is_in_cluster: bool,
}
