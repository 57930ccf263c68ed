//! The Azure credential and its stand-in, checked by programs that others wrote.
#![cfg(feature = "azure")]

#[path = "../azure/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;

use afresh_testkit::process::stdout_of;
use afresh_testkit::{wait_until, writers};
use support::*;

#[test]
#[ignore = "needs AFRESH_TEST_PYTHON, a Python with azure-identity"]
fn the_stand_in_serves_microsofts_python_client() {
    let python = std::env::var_os("AFRESH_TEST_PYTHON").expect("AFRESH_TEST_PYTHON");
    let (entra, dir) = (Entra::start(), tempfile::tempdir().unwrap());
    let ask = |identity: &Identity| {
        let mut command = Command::new(&python);
        // With no environment it takes no proxy, and looks for no region.
        command.env_clear().args(["-c", include_str!("microsoft_client.py"), &entra.authority]);
        command.arg(&entra.ca_file).args([TENANT, CLIENT]);
        stdout_of(command.arg(file(dir.path(), "client.pem", identity.pem())).arg(SCOPE))
    };
    let registered = Identity::new("registered");
    entra.register(&registered);

    let issued = entra.issued(ask(&registered).trim());
    assert_eq!((issued.to, issued.scope.as_str()), (registered.thumbprint(), SCOPE));
    let answer = ask(&Identity::new("another"));
    assert!(answer.starts_with("refused:") && answer.contains("AADSTS700027"), "{answer}");
}

#[test]
#[ignore = "needs openssl"]
fn it_reads_what_openssl_writes() {
    let (entra, dir) = (Entra::start(), tempfile::tempdir().unwrap());
    let identity = Identity::new("client");
    entra.register(&identity);
    let legacy = "pkcs12 -export -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1";
    for (conversion, password) in [
        ("pkcs12 -export", ""),
        ("pkcs12 -export", "hunter2"),
        (legacy, "hunter2"),
        ("pkcs8 -topk8", "hunter2"),
        ("rsa -traditional", ""),
    ] {
        let mut command = Example::command(&entra);
        let path = convert(dir.path(), &identity, conversion, password);
        command.env("AZURE_CLIENT_CERTIFICATE_PATH", path);
        let mut example =
            Example::start(command.env("AZURE_CLIENT_CERTIFICATE_PASSWORD", password));
        let answer = example.ask(SCOPE);
        assert_eq!(example.finish(), Some(0), "{conversion}: {answer}");
    }
    assert_eq!(entra.request_count(), 5);
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_password_rotates_with_its_pkcs12_file() {
    let (entra, dir) = (Entra::start(), tempfile::tempdir().unwrap());
    let (path, password_file) = (dir.path().join("client.pfx"), dir.path().join("password"));
    let issue = |password: &str| {
        let identity = Identity::new("client");
        entra.register(&identity);
        std::fs::rename(convert(dir.path(), &identity, "pkcs12 -export", password), &path).unwrap();
        identity
    };
    let first = issue("hunter2");
    writers::replace(&password_file, "hunter2\n");
    let wrong = entra.builder(&path).password("hunter3").build().unwrap_err().to_string();
    assert!(wrong.contains("password") && !wrong.contains("hunter"), "{wrong}");
    let credential = entra.builder(&path).password_file(&password_file).build().unwrap();
    let signer = async || entra.issued(&token(&credential, &new_scope()).await.unwrap()).to;

    let second = issue("hunter3");
    wait_until("the mismatch", || credential.status().file_error.is_some());
    assert_eq!(signer().await, first.thumbprint());
    writers::replace(&password_file, "hunter3\n");
    entra.remove(&first);
    assert_eq!(signer().await, second.thumbprint());
}

/// A file with the certificate and key of `identity`, the key as `openssl CONVERSION` writes it.
fn convert(dir: &Path, identity: &Identity, conversion: &str, password: &str) -> PathBuf {
    let (input, output) = (file(dir, "input.pem", identity.pem()), dir.join("output"));
    let mut openssl = Command::new("openssl");
    openssl.args(conversion.split(' ')).arg("-in").arg(input).arg("-out").arg(&output);
    stdout_of(openssl.args(["-passout", &format!("pass:{password}")]));
    if !conversion.starts_with("pkcs12") {
        let key = std::fs::read_to_string(&output).unwrap();
        std::fs::write(&output, key + &identity.cert).unwrap();
    }
    output
}
