//! The example programs, run as a user would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Arc;

use afresh_testkit::pki::Ca;
use afresh_testkit::process::Running;
use afresh_testkit::tls::served_leaf;
use afresh_testkit::writers::{CERT, KEY, kubelet_publish_pair};
use afresh_testkit::{example, wait_until};
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::json;

use crate::kube::Cluster;
use crate::support::Dir;
use crate::support::api::Api;
use crate::support::tls::{plain_client, plain_server};

/// An example that runs in `dir`, and that nothing in our environment can point elsewhere.
pub fn command(name: &str, dir: &Dir) -> Command {
    let mut command = Command::new(example::path(name));
    command.current_dir(dir.path()).env_clear().env("HOME", dir.path());
    command
}

fn says_hello(client: &Arc<ClientConfig>, port: u16) -> bool {
    let tls = ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(tls, TcpStream::connect(("127.0.0.1", port)).unwrap());
    let mut response = String::new();
    let _ = stream.write_all(b"GET / HTTP/1.0\r\n\r\n");
    let _ = stream.read_to_string(&mut response);
    response.ends_with("hello\n")
}

/// Other tests run each of these, so a program that was written for the first release still works.
#[test]
fn the_examples_of_the_first_release_are_unchanged() {
    for (name, released) in [
        ("azure_token", "174c3fd4a714310f7de7a580e530209ec347e92f2ebd497fe97bf460c201cb55"),
        ("graceful_exit", "c5bafa7ac4d163bdd3c4d2dc5ded263f629f0c5edf8a32c33a8fd9e941868634"),
        ("https_server", "aa19785ab8fdc89914477b22d5158358f9f716c8dbbbe907accd52663d2d77a2"),
        ("kube_client", "05dbe6a84644700619a7a34e7b70658e8a0ab15206f6b209abd7cf7860602c8f"),
        ("live_config", "8e2809adec58bcf9b047916341ce6a34944dbd022ca235a294afa4ebe06863ad"),
        ("token_client", "c21665cc60e78cd10f950b62f2df7b25f81990394cb791fb7172c3b5a7ffb793"),
    ] {
        let path = format!("{}/examples/{name}.rs", env!("CARGO_MANIFEST_DIR"));
        let digest = afresh_core::Digest::of(&std::fs::read(path).unwrap()).expose_hex();
        assert_eq!(digest, released, "{name} is released; add a new example instead");
    }
}

#[test]
fn https_server_rotates_its_certificate_and_its_client_ca() {
    let (a, b, dir) = (Ca::new("a"), Ca::new("b"), Dir::new());
    kubelet_publish_pair(dir.path(), &a.issue());
    dir.put("ca.crt", &a.pem);
    let flags = ["--listen", "127.0.0.1:0", "--cert", CERT, "--key", KEY, "--client-ca", "ca.crt"];
    let server = Running::start(command("https_server", &dir).args(flags));
    let port = example::port(&server);
    let [of_a, of_b] = [&a, &b].map(|ca| plain_client(&TLS13, &a, Some(&ca.issue())));
    assert!(says_hello(&of_a, port) && !says_hello(&of_b, port));

    let next = a.issue();
    kubelet_publish_pair(dir.path(), &next);
    wait_until("the new certificate", || served_leaf(port, &a).as_ref() == Some(&next.der));
    dir.put("ca.crt", &b.pem);
    wait_until("the new CA", || says_hello(&of_b, port));
    assert!(!says_hello(&of_a, port));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn token_client_follows_each_token_at_once() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let api = Api::start(plain_server(&ca.issue(), &[])).await;
    dir.put("token", "first\n");
    let mut client = command("token_client", &dir);
    client.args([&api.url("/"), "token"]).env("SSL_CERT_FILE", dir.put("ca.crt", &ca.pem));
    let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = client.stdin.take().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();

    for (on_disk, accepted, status) in [
        ("first", "first", "200"),
        ("second", "second", "200"),
        ("", "second", "200"),
        ("x", "y", "401"),
    ] {
        dir.put("token", format!("{on_disk}\n"));
        api.with(|state| state.token = Some(accepted.into()));
        writeln!(stdin).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), status);
    }
    drop(stdin);
    assert!(client.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn kube_client_merges_the_files_in_kubeconfig() {
    let cluster = Cluster::start().await;
    cluster.write(&cluster.kubeconfig(json!({"token": "overridden"})));
    let user = json!({"users": [{"name": "u", "user": {"tokenFile": "token"}}]});
    let users = Dir::new();
    users.put("token", "first");
    cluster.dir.put("empty", "");
    // As `kubectl config` writes a new file.
    cluster.dir.put("blank", "clusters: null\ncurrent-context: \"\"\nkind: Config\nusers: null\n");
    let users_file = users.put("users", user.to_string());
    let list = format!("absent:/dev/null:empty:blank:{}::kubeconfig", users_file.display());
    let client = Running::start(command("kube_client", &cluster.dir).env("KUBECONFIG", list));
    client.wait_for_output("authenticated as somebody");
    assert_eq!(cluster.api.last_call().authorization.unwrap(), "Bearer first");

    users.put("token", "second");
    wait_until("the new token", || {
        cluster.api.last_call().authorization.unwrap() == "Bearer second"
    });
}

#[test]
fn a_kubeconfig_of_dev_null_stands_for_none_at_all() {
    let dir = Dir::new();
    std::fs::create_dir(dir.join(".kube")).unwrap();
    dir.put(".kube/config", "not: [read");
    let output = command("kube_client", &dir).env("KUBECONFIG", "/dev/null").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains("KUBERNETES_SERVICE_HOST"), "{message}");
}

#[test]
fn live_config_prints_each_good_version() {
    let dir = Dir::new();
    dir.put("config.json", r#"{"level": 1}"#);
    let program = Running::start(command("live_config", &dir).arg("config.json"));
    program.wait_for_output(r#"version 1: {"level":1}"#);
    dir.put("config.json", r#"{"level": "#);
    program.wait_for_output("keeping version 1: config.json: EOF while parsing");
    dir.put("config.json", r#"{"level": 2}"#);
    program.wait_for_output(r#"version 2: {"level":2}"#);
}

#[test]
fn graceful_exit_finishes_its_request_and_then_exits() {
    let dir = Dir::new();
    dir.put("config.json", r#"{"greeting": "hi"}"#);
    let mut server =
        Running::start(command("graceful_exit", &dir).args(["127.0.0.1:0", "config.json"]));
    let port = example::port(&server);
    let mut request = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(request, "POST / HTTP/1.1\r\nContent-Length: 3\r\nExpect: 100-continue\r\n\r\n")
        .unwrap();
    request.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    dir.put("config.json", r#"{"greeting": "hello"}"#);
    wait_until("the port to close", || TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(server.is_running());
    write!(request, "you").unwrap();
    let mut response = String::new();
    request.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("hi you"), "{response}");
    assert_eq!(server.wait().code(), Some(75));
}

#[test]
fn each_example_explains_a_failure_in_one_line() {
    let dir = Dir::new();
    for (name, args) in [
        ("https_server", &["--listen", "127.0.0.1:0", "--cert", "absent", "--key", "absent"][..]),
        ("token_client", &["http://127.0.0.1:1", "absent"]),
        ("kube_client", &[]),
        ("live_config", &["absent"]),
        ("graceful_exit", &["127.0.0.1:0", "absent"]),
        ("axum_server", &["127.0.0.1:0", "absent", "absent"]),
        ("tonic_server", &["127.0.0.1:0", "absent", "absent", "absent"]),
        ("tonic_client", &["https://127.0.0.1:1", "absent", "absent", "absent"]),
    ] {
        let output = command(name, &dir).args(args).env("KUBECONFIG", "absent").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.starts_with(&format!("{name}: absent: ")), "{message}");
    }
}
