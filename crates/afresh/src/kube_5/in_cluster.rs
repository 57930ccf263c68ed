//! The settings that the kubelet gives every pod.

use std::net::Ipv6Addr;
use std::{env, fs};

use kube::config::{AuthInfo, Cluster};

use super::settings::Settings;
use crate::Error;

pub(super) fn settings() -> Result<Settings, Error> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let (Some(host), Some(port)) =
        (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT"))
    else {
        return Err(Error::config(
            "found no Kubernetes cluster: there is no kubeconfig, and KUBERNETES_SERVICE_HOST \
             and KUBERNETES_SERVICE_PORT are not set as they are in a pod; name a \
             kubeconfig file in KUBECONFIG",
        ));
    };
    let namespace = fs::read_to_string(format!("{ACCOUNT}/namespace")).ok();
    Ok(Settings {
        origin: ACCOUNT.into(),
        cluster: Cluster {
            server: Some(server_url(&host, &port)?),
            certificate_authority: Some(format!("{ACCOUNT}/ca.crt")),
            ..Cluster::default()
        },
        user: AuthInfo { token_file: Some(format!("{ACCOUNT}/token")), ..AuthInfo::default() },
        namespace: namespace.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()),
        is_in_cluster: true,
    })
}

fn server_url(host: &str, port: &str) -> Result<String, Error> {
    let port: u16 = port.parse().map_err(|_| {
        Error::config(format_args!(
            "KUBERNETES_SERVICE_PORT is {port:?}, which is not a port number"
        ))
    })?;
    Ok(match host.parse::<Ipv6Addr>() {
        Ok(address) => format!("https://[{address}]:{port}"),
        Err(_) => format!("https://{host}:{port}"),
    })
}

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[cfg(test)]
mod tests {
    use super::server_url;

    #[test]
    fn an_ipv6_host_gets_brackets() {
        assert_eq!(server_url("fd00:10:96::1", "443").unwrap(), "https://[fd00:10:96::1]:443");
        assert_eq!(server_url("[::1]", "6443").unwrap(), "https://[::1]:6443");
        assert_eq!(server_url("10.96.0.1", "443").unwrap(), "https://10.96.0.1:443");
        assert_eq!(server_url("api.internal", "443").unwrap(), "https://api.internal:443");
    }

    #[test]
    fn a_bad_port_names_its_variable() {
        let error = server_url("10.96.0.1", "https").unwrap_err();
        assert!(error.to_string().contains("KUBERNETES_SERVICE_PORT"), "{error}");
    }
}
