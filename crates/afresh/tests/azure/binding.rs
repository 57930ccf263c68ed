//! AKS identity bindings. A second stand-in plays the proxy in the cluster.

use std::fs;
use std::process::{Command, Stdio};

use afresh_testkit::pki::Ca;
use afresh_testkit::{wait_until, writers};
use azure_core::time::parse_rfc3339;
use tempfile::TempDir;

use crate::support::*;

struct Pod {
    entra: Entra,
    proxy: Entra,
    dir: TempDir,
}

impl Pod {
    fn new() -> Self {
        let (entra, proxy) = (Entra::start(), Entra::start());
        proxy.books().federated_tokens.push("projected".into());
        Self { entra, proxy, dir: tempfile::tempdir().unwrap() }
    }

    fn command(&self) -> Command {
        let mut command = Example::command(&self.entra);
        command.env("AZURE_FEDERATED_TOKEN_FILE", file(self.dir.path(), "token", "projected"));
        command.env("AZURE_KUBERNETES_TOKEN_PROXY", &self.proxy.authority);
        // Nothing listens there.
        command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", afresh_testkit::free_port()));
        command
    }
}

#[test]
fn the_token_goes_to_the_proxy_under_its_tls_name_and_follows_its_ca() {
    let pod = Pod::new();
    let ca = file(pod.dir.path(), "ca.crt", Ca::new("former").pem);
    let mut command = pod.command();
    command.env("AZURE_KUBERNETES_SNI_NAME", OTHER_NAME).env("AZURE_KUBERNETES_CA_FILE", &ca);
    let mut example = Example::start(command.env("SSL_CERT_FILE", &pod.proxy.ca_file));
    let refusal = example.ask(SCOPE);
    assert!(
        refusal.contains("UnknownIssuer") && refusal.contains(&pod.proxy.authority),
        "{refusal}"
    );

    writers::replace(&ca, fs::read(&pod.proxy.ca_file).unwrap());
    wait_until("a token", || parse_rfc3339(&example.ask(SCOPE)).is_ok());
    let books = pod.proxy.books();
    let [seen] = &books.requests[..] else { panic!("one request") };
    assert_eq!(seen.server_name.as_deref(), Some(OTHER_NAME));
    assert_eq!(format!("https://{}", seen.host), pod.proxy.authority);
    assert_eq!(pod.entra.request_count(), 0);
}

#[test]
fn the_ca_may_be_in_a_variable_or_among_those_of_the_system() {
    let pod = Pod::new();
    let pem = fs::read_to_string(&pod.proxy.ca_file).unwrap();
    let path = pod.proxy.ca_file.to_str().unwrap();
    for (name, value) in [("AZURE_KUBERNETES_CA_DATA", &*pem), ("SSL_CERT_FILE", path)] {
        parse_rfc3339(&Example::start(pod.command().env(name, value)).ask(SCOPE)).unwrap();
    }
    assert_eq!((pod.proxy.request_count(), pod.entra.request_count()), (2, 0));
}

#[test]
fn a_binding_that_is_malformed_or_half_there_is_refused_at_the_start() {
    let pod = Pod::new();
    let plain_http = pod.proxy.authority.replace("https", "http");
    for (variables, expected) in [
        (&[("TOKEN_PROXY", ""), ("SNI_NAME", "a")][..], "SNI_NAME is set, but"),
        (&[("TOKEN_PROXY", &plain_http)], "TOKEN_PROXY must be an https:// URL"),
        (&[("SNI_NAME", "a b")], "SNI_NAME must be a host name"),
        (&[("CA_DATA", "bm90IFBFTQ==")], "CA_DATA must hold certificates in PEM"),
        (&[("CA_FILE", "/no/such.pem")], "/no/such.pem"),
        (&[("CA_FILE", "a"), ("CA_DATA", "b")], "set only one of"),
    ] {
        let mut command = pod.command();
        command.envs(variables.iter().map(|(name, it)| (format!("AZURE_KUBERNETES_{name}"), it)));
        let output = command.stdin(Stdio::null()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains(expected), "{stderr}");
    }
}
