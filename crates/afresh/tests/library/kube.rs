//! The Kubernetes client, against a small stand-in. `lab_library` has the real API server.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use afresh::kube_5::ClientBuilder;
use afresh::{ErrorKind, Status};
use afresh_testkit::pki::{Ca, Pair, params};
use afresh_testkit::writers::repoint;
use afresh_testkit::{PATIENCE, logs};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::support::Dir;
use crate::support::api::{Api, eventually};
use crate::support::tls::{bundle, plain_server};

pub struct Cluster {
    pub api: Api,
    ca: Ca,
    pub dir: Dir,
}

impl Cluster {
    pub async fn start() -> Self {
        let (ca, dir) = (Ca::new("ca"), Dir::new());
        dir.put("ca.crt", &ca.pem);
        Self { api: Api::start(plain_server(&ca.issue(), &[&ca])).await, ca, dir }
    }

    pub fn kubeconfig(&self, user: Value) -> Value {
        json!({
            "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u", "namespace": "ns"}}],
            "clusters": [{"name": "c", "cluster": {
                "server": self.api.url(""),
                "certificate-authority": "ca.crt",
            }}],
            "users": [{"name": "u", "user": user}],
        })
    }

    pub fn write(&self, kubeconfig: &Value) -> PathBuf {
        self.dir.put("kubeconfig", kubeconfig.to_string())
    }

    /// Ignores a proxy in the environment of the test.
    fn builder(&self) -> ClientBuilder {
        let builder = ClientBuilder::new().kubeconfig(self.dir.join("kubeconfig"));
        builder.configure(|config| config.proxy_url = None)
    }

    async fn client(&self, user: Value) -> kube::Client {
        self.write(&self.kubeconfig(user));
        self.builder().build().await.unwrap()
    }

    /// Sends requests, each of which must succeed, until the server sees `pair`.
    async fn sees(&self, client: &kube::Client, pair: &Pair) {
        eventually("the certificate", async || {
            assert_eq!(post(client, "/").await.unwrap(), 200);
            self.api.last_call().leaf.as_ref() == Some(&pair.der)
        })
        .await;
    }

    /// Sends requests, each of which must succeed, until a warning has `text`.
    async fn warns(&self, client: &kube::Client, text: &str) {
        eventually(text, async || {
            assert_eq!(post(client, "/").await.unwrap(), 200);
            !logs::matching(&["WARN", self.dir.path().to_str().unwrap(), text]).is_empty()
        })
        .await;
    }

    fn plugin(&self, script: &str) -> Value {
        let path = self.dir.put("plugin", script);
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": [path],
            "interactiveMode": "Never",
        }})
    }
}

async fn post(client: &kube::Client, path: &str) -> kube::Result<u16> {
    let response =
        client.send(Request::post(path).body(b"payload".to_vec().into()).unwrap()).await?;
    let status = response.status().as_u16();
    response.into_body().collect_bytes().await?;
    Ok(status)
}

fn embedded(pair: &Pair) -> Value {
    let [cert, key] = [&pair.cert, &pair.key].map(|pem| STANDARD.encode(pem));
    json!({"client-certificate-data": cert, "client-key-data": key})
}

#[tokio::test]
async fn a_token_file_rotates_and_wins_over_an_inline_token() {
    let cluster = Cluster::start().await;
    cluster.dir.put("token", "first\n");
    let client = cluster.client(json!({"token": "inline", "tokenFile": "token"})).await;
    assert_eq!(client.default_namespace(), "ns");
    for token in ["first", "second", "third"] {
        cluster.dir.put("token", format!("{token}\n"));
        cluster.api.with(|state| state.token = Some(token.into()));
        assert_eq!(post(&client, "/").await.unwrap(), 200);
        assert_eq!(cluster.api.last_call().body, "payload");
    }

    fs::write(cluster.dir.join("token"), "").unwrap();
    cluster.api.with(|state| (state.token, state.calls) = (Some("unknown".into()), Vec::new()));
    assert_eq!(post(&client, "/").await.unwrap(), 401);
    assert_eq!(cluster.api.statuses(), [401], "nothing changed, so nothing is repeated");
    assert_eq!(cluster.api.last_call().authorization.unwrap(), "Bearer third");

    let own = Request::get("/").header("authorization", "Bearer unknown").body(vec![].into());
    assert_eq!(client.send(own.unwrap()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_401_brings_in_a_rewritten_kubeconfig_at_once() {
    let cluster = Cluster::start().await;
    let client = cluster.client(json!({"token": "first", "client-key": "", "tokenFile": ""})).await;
    cluster.write(&cluster.kubeconfig(json!({"token": "second"})));
    cluster.api.with(|state| state.token = Some("second".into()));
    assert_eq!(post(&client, "/").await.unwrap(), 200);
}

#[tokio::test]
async fn the_kubelets_certificate_rotates_and_old_connections_retire_gracefully() {
    let cluster = Cluster::start().await;
    let (old, new) = (cluster.ca.issue(), cluster.ca.issue());
    let publish = |name, pair: &Pair| {
        let dated = cluster.dir.put(name, format!("{}{}", pair.cert, pair.key));
        repoint(&cluster.dir.join("current.pem"), dated);
    };
    publish("old.pem", &old);
    let user = json!({"client-certificate": "current.pem", "client-key": "current.pem"});
    let client = cluster.client(user).await;
    let slow = client.clone();
    let in_flight = tokio::spawn(async move { post(&slow, "/slow").await });
    let api = &cluster.api;
    api.wait_until("the slow request", |state| state.calls.iter().any(|it| it.path == "/slow"))
        .await;
    cluster.sees(&client, &old).await;

    publish("new.pem", &new);
    cluster.sees(&client, &new).await;
    api.with(|state| (state.expired, state.is_holding) = (Some(old.der), false));
    assert_eq!(in_flight.await.unwrap().unwrap(), 200);
    api.wait_until("the old connections to close", |state| state.open_connections == 1).await;
    cluster.sees(&client, &new).await;
    assert!(!api.statuses().contains(&401));

    drop(client);
    api.wait_until("the last connection to close", |state| state.open_connections == 0).await;
}

#[tokio::test]
async fn an_embedded_certificate_rotates_when_the_kubeconfig_is_rewritten_in_place() {
    let cluster = Cluster::start().await;
    let (old, new) = (cluster.ca.issue(), cluster.ca.issue());
    let client = cluster.client(embedded(&old)).await;
    cluster.sees(&client, &old).await;
    fs::write(cluster.dir.join("kubeconfig"), cluster.kubeconfig(embedded(&new)).to_string())
        .unwrap();
    cluster.sees(&client, &new).await;
}

#[tokio::test]
async fn a_certificate_in_a_file_pairs_with_an_embedded_key() {
    logs::record();
    let cluster = Cluster::start().await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let [old, new] = ["old", "new"].map(|name| {
        let cert = params(name, &[]).signed_by(&key, &cluster.ca.issuer).unwrap();
        Pair { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() }
    });
    cluster.dir.put("tls.crt", &old.cert);
    let user =
        json!({"client-certificate": "tls.crt", "client-key-data": STANDARD.encode(&old.key)});
    let client = cluster.client(user).await;
    cluster.sees(&client, &old).await;
    cluster.dir.put("tls.crt", &new.cert);
    cluster.sees(&client, &new).await;

    let mut expired = params("expired", &[]);
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    cluster.dir.put("tls.crt", expired.signed_by(&key, &cluster.ca.issuer).unwrap().pem());
    cluster.warns(&client, "expired").await;
    assert_eq!(cluster.api.last_call().leaf, Some(new.der));
}

#[tokio::test]
async fn an_edit_of_the_kubeconfig_keeps_the_last_token_of_a_file_that_is_gone() {
    let cluster = Cluster::start().await;
    let file = cluster.dir.put("token", "from-file");
    let mut user = json!({"token": "inline", "tokenFile": "token"});
    let client = cluster.client(user.clone()).await;
    cluster.api.with(|state| state.token = Some("from-file".into()));
    fs::remove_file(file).unwrap();

    let pair = cluster.ca.issue();
    user.as_object_mut().unwrap().append(embedded(&pair).as_object_mut().unwrap());
    cluster.write(&cluster.kubeconfig(user));
    cluster.sees(&client, &pair).await;
}

#[tokio::test]
async fn a_401_brings_in_a_file_that_was_named_too_early() {
    logs::record();
    let cluster = Cluster::start().await;
    let client = cluster.client(json!({"token": "first"})).await;
    cluster.write(&cluster.kubeconfig(json!({"tokenFile": "late"})));
    cluster.warns(&client, "late").await;
    cluster.dir.put("late", "second");
    cluster.api.with(|state| state.token = Some("second".into()));
    assert_eq!(post(&client, "/").await.unwrap(), 200);
}

#[tokio::test]
async fn an_exec_plugin_is_asked_again_after_a_401() {
    let cluster = Cluster::start().await;
    let mint =
        |token: &str| cluster.plugin(&format!("echo '{}'", json!({"status": {"token": token}})));
    let client = cluster.client(mint("first")).await;
    mint("second");
    cluster.api.with(|state| state.token = Some("second".into()));
    eventually("the new token", async || post(&client, "/").await.unwrap() == 200).await;
}

#[tokio::test]
async fn an_exec_plugin_that_hangs_leaves_the_old_credentials_in_use() {
    let cluster = Cluster::start().await;
    let client = cluster.client(json!({"token": "old"})).await;
    let gate = cluster.dir.put("gate", "");
    let script = format!(
        "touch '{0}.reached'; while test -e '{0}'; do sleep 0.05; done; echo '{1}'",
        gate.display(),
        json!({"status": {"token": "new"}})
    );
    cluster.write(&cluster.kubeconfig(cluster.plugin(&script)));
    let sends = async |token: &str| {
        assert_eq!(post(&client, "/").await.unwrap(), 200);
        cluster.api.last_call().authorization.unwrap().ends_with(token)
    };
    let hangs = || cluster.dir.join("gate.reached").exists();
    eventually("a request beside the plugin", async || sends("old").await && hangs()).await;
    fs::remove_file(gate).unwrap();
    eventually("the plugin's token", async || sends("new").await).await;
}

#[tokio::test]
async fn a_ca_file_rotates() {
    let cluster = Cluster::start().await;
    let (next, client) = (Ca::new("next"), cluster.client(json!({"token": "t"})).await);
    let (old_server, new_server) =
        (cluster.api.with(|it| it.tls.clone()), plain_server(&next.issue(), &[]));
    cluster.api.with(|state| state.tls = new_server);
    post(&client, "/").await.unwrap_err();
    cluster.dir.put("ca.crt", bundle(&[&cluster.ca, &next]));
    eventually("the new CA", async || post(&client, "/").await.is_ok()).await;

    cluster.api.with(|state| state.tls = old_server);
    cluster.dir.put("ca.crt", &next.pem);
    eventually("the old CA to be refused", async || post(&client, "/").await.is_err()).await;
}

#[tokio::test]
async fn unusable_kubeconfigs_leave_the_last_good_one_in_use() {
    logs::record();
    let cluster = Cluster::start().await;
    let (good, other) = (cluster.ca.issue(), cluster.ca.issue());
    let client = cluster.client(embedded(&good)).await;
    let valid_in = |from, to| {
        let mut params = params("client", &[]);
        params.not_before = rcgen::date_time_ymd(from, 1, 1);
        params.not_after = rcgen::date_time_ymd(to, 1, 1);
        embedded(&cluster.ca.issue_with(params))
    };
    for (user, cause) in [
        (embedded(&Pair { key: other.key.clone(), ..good.clone() }), "client-"),
        (valid_in(2990, 2995), "not valid yet"),
        (valid_in(2020, 2021), "has expired"),
        (json!({}), "lost its credentials"),
    ] {
        cluster.write(&cluster.kubeconfig(user));
        cluster.warns(&client, cause).await;
        assert_eq!(cluster.api.last_call().leaf.as_ref(), Some(&good.der), "{cause}");
    }
    assert_eq!(logs::matching(&[&STANDARD.encode(&other.key)[60..100]]), [""; 0]);
}

#[tokio::test]
async fn a_kubeconfig_that_names_a_file_too_early_takes_effect_when_the_file_comes() {
    logs::record();
    let cluster = Cluster::start().await;
    let [first, second, third] = [(); 3].map(|()| cluster.ca.issue());
    let put = |name, pair: &Pair| cluster.dir.put(name, format!("{}{}", pair.key, pair.cert));
    let user = |name| json!({"client-certificate": name, "client-key": name});
    put("a.pem", &first);
    let client = cluster.client(user("a.pem")).await;

    cluster.write(&cluster.kubeconfig(user("b.pem")));
    cluster.warns(&client, "b.pem").await;
    put("a.pem", &second);
    cluster.sees(&client, &second).await;
    put("b.pem", &third);
    cluster.sees(&client, &third).await;
}

#[tokio::test]
async fn a_running_client_keeps_its_context() {
    let cluster = Cluster::start().await;
    let with_token = |token: &str, current: &str| {
        let mut config = cluster.kubeconfig(json!({"token": token}));
        let other = json!({"name": "other", "context": {"cluster": "c", "user": "nobody"}});
        config["contexts"].as_array_mut().unwrap().push(other);
        config["current-context"] = current.into();
        cluster.write(&config);
        cluster.api.with(|state| state.token = Some(token.into()));
    };
    with_token("first", "main");
    let client = cluster.builder().build().await.unwrap();
    let anonymous = cluster.builder().context("other").build().await.unwrap();
    with_token("second", "other");
    assert_eq!(post(&client, "/").await.unwrap(), 200);
    assert_eq!(post(&anonymous, "/").await.unwrap(), 401);
}

#[tokio::test]
async fn an_exec_plugin_gives_a_token() {
    let cluster = Cluster::start().await;
    let client = cluster.client(cluster.plugin(r#"echo '{"status": {"token": "minted"}}'"#)).await;
    post(&client, "/").await.unwrap();
    assert_eq!(cluster.api.last_call().authorization.unwrap(), "Bearer minted");
}

#[tokio::test]
async fn an_exec_plugin_that_fails_later_does_not_leak_its_output() {
    let cluster = Cluster::start().await;
    let stale = json!({"status": {"token": "t", "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let client = cluster.client(cluster.plugin(&format!("echo '{stale}'"))).await;
    cluster.plugin("echo planted; exit 3");
    let error = format!("{:?}", post(&client, "/").await.unwrap_err());
    assert!(error.contains("exec plugin") && !error.contains("planted"), "{error}");
}

#[tokio::test]
async fn an_http_proxy_carries_the_connections_of_every_generation() {
    let cluster = Cluster::start().await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let (port, tunnels) = (cluster.api.port, Arc::new(AtomicUsize::new(0)));
    let count = tunnels.clone();
    tokio::spawn(async move {
        loop {
            let mut near = BufReader::new(proxy.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(near.read_line(&mut head).await.unwrap(), 0);
            }
            assert!(head.starts_with(&format!("CONNECT 127.0.0.1:{port} ")), "{head}");
            count.fetch_add(1, Ordering::SeqCst);
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let (old, new) = (cluster.ca.issue(), cluster.ca.issue());
    cluster.write(&cluster.kubeconfig(embedded(&old)));
    // Not in the kubeconfig, where a NO_PROXY in the environment of the test would cancel it.
    let proxied = cluster.builder().configure(move |it| it.proxy_url = proxy_url.parse().ok());
    let client = proxied.build().await.unwrap();
    cluster.sees(&client, &old).await;
    let before = tunnels.load(Ordering::SeqCst);
    cluster.write(&cluster.kubeconfig(embedded(&new)));
    cluster.sees(&client, &new).await;
    assert!(0 < before && before < tunnels.load(Ordering::SeqCst));
}

#[tokio::test]
async fn an_exec_plugin_is_asked_again_when_its_certificate_expires() {
    let cluster = Cluster::start().await;
    let (old, new) = (cluster.ca.issue(), cluster.ca.issue());
    let hand_out = |pair: &Pair, expiry: &str| {
        let status = json!({
            "clientCertificateData": pair.cert,
            "clientKeyData": pair.key,
            "expirationTimestamp": expiry,
        });
        cluster.dir.put("credential", json!({"status": status}).to_string())
    };
    let credential = hand_out(&old, "2020-01-01T00:00:00Z");
    let client = cluster.client(cluster.plugin(&format!("cat '{}'", credential.display()))).await;
    cluster.sees(&client, &old).await;
    hand_out(&new, "2999-01-01T00:00:00Z");
    cluster.sees(&client, &new).await;
}

#[tokio::test]
async fn ordinary_variants_of_a_kubeconfig_all_work() {
    let cluster = Cluster::start().await;
    let yaml = format!(
        "# a comment\napiVersion: v1\nkind: Config\npreferences: {{}}\ncurrent-context: main\n\
         clusters:\n- name: c\n  cluster:\n    server: {}\n    certificate-authority-data: {}\n\
         contexts:\n- name: main\n  context:\n    cluster: c\n    user: u\n\
         users:\n- name: u\n  user:\n    token: good\n",
        cluster.api.url(""),
        STANDARD.encode(cluster.ca.pem.replace('\n', "\r\n")),
    );
    let marked = format!("\u{feff}{yaml}");
    cluster.api.with(|state| state.token = Some("good".into()));
    for variant in [
        yaml.clone().into_bytes(),
        yaml.trim_end().into(),
        yaml.replace('\n', "\r\n").into(),
        format!("---\n{yaml}\n\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        cluster.dir.put("kubeconfig", variant);
        assert_eq!(post(&cluster.builder().build().await.unwrap(), "/").await.unwrap(), 200);
    }
}

#[tokio::test]
async fn the_api_need_not_be_up_to_build_a_client() {
    let cluster = Cluster::start().await;
    let port = afresh_testkit::free_port();
    let mut config = cluster.kubeconfig(json!({"token": "t"}));
    config["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{port}").into();
    cluster.write(&config);
    let client = cluster.builder().build().await.unwrap();
    post(&client, "/").await.unwrap_err();
    Api::start_at(&format!("127.0.0.1:{port}"), cluster.api.with(|state| state.tls.clone())).await;
    assert_eq!(post(&client, "/").await.unwrap(), 200);
}

#[tokio::test]
async fn errors_name_the_file_and_the_cause_and_no_secret() {
    let cluster = Cluster::start().await;
    let path = cluster.dir.join("kubeconfig");
    let build = async || ClientBuilder::new().kubeconfig(&path).build().await.err().unwrap();
    assert_eq!(build().await.kind(), ErrorKind::NotFound);

    let with_user = |user| cluster.kubeconfig(user).to_string();
    let with_cluster = |key: &str, value: &str| {
        let mut config = cluster.kubeconfig(json!({"token": "planted"}));
        config["clusters"][0]["cluster"][key] = value.into();
        config.to_string()
    };
    for (text, cause) in [
        (String::new(), "no current-context"),
        ("current-context: gone".into(), r#"no context "gone""#),
        ("users:\n- user: {token: planted\n- name: [".into(), "not a valid kubeconfig at line"),
        (with_user(json!({"client-key-data": "planted!"})), "client-key-data: not base64"),
        (with_user(json!({"client-key": "tls.key"})), "both a client certificate and its key"),
        (with_user(json!({"token": "planted\u{7}"})), "control characters"),
        (with_cluster("certificate-authority-data", "cGxhbnRlZA=="), "certificate-authority-data"),
        (with_cluster("server", "localhost"), "https://HOST:PORT"),
    ] {
        cluster.dir.put("kubeconfig", text);
        let error = build().await;
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert_eq!(error.path(), Some(&*path), "{error}");
        assert!(!format!("{error:?}").contains("planted"), "{error:?}");
    }
    cluster.write(&cluster.kubeconfig(json!({})));
    for url in ["ftp://me:planted@127.0.0.1:1", "socks5://me:planted@127.0.0.1:1"] {
        let proxied = cluster.builder().configure(|config| config.proxy_url = url.parse().ok());
        let error = format!("{:?}", proxied.build().await.err().unwrap());
        assert!(error.contains("socks5") && !error.contains("planted"), "{error}");
    }
    for script in ["echo planted; exit 3", "echo 'planted: ['"] {
        cluster.write(&cluster.kubeconfig(cluster.plugin(script)));
        let error = format!("{:?}", cluster.builder().build().await.err().unwrap());
        assert!(error.contains("exec plugin") && !error.contains("planted"), "{error}");
    }
}

#[tokio::test]
async fn the_monitor_of_an_idle_client_shows_its_certificates_and_its_errors() {
    let cluster = Cluster::start().await;
    let issue = |name| cluster.ca.issue_with(params(name, &[]));
    cluster.write(&cluster.kubeconfig(embedded(&issue("first"))));
    let (_client, mut monitor) = cluster.builder().build_with_monitor().await.unwrap();
    let shown = |status: &Status| {
        Vec::from_iter(status.certificates.iter().map(|it| it.subject.clone())).join(" ")
    };
    let mut told = async |holds: &dyn Fn(&Status) -> bool| loop {
        let status = tokio::time::timeout(PATIENCE, monitor.next()).await.expect("news");
        if holds(&status) {
            return status;
        }
    };
    told(&|status| status.is_ok() && shown(status) == "CN=first CN=ca").await;

    cluster.write(&cluster.kubeconfig(embedded(&issue("second"))));
    told(&|status| shown(status) == "CN=second CN=ca").await;

    // A fault of a file that the kubeconfig names, and then one of the kubeconfig's own.
    cluster.dir.put("ca.crt", "junk");
    let status = told(&|status| status.failing_since.is_some()).await;
    assert_eq!(status.error.unwrap().path(), Some(&*cluster.dir.join("ca.crt")));
    cluster.dir.put("ca.crt", &cluster.ca.pem);
    told(&Status::is_ok).await;
    let in_files = json!({"client-certificate": "both.pem", "client-key": "both.pem"});
    cluster.write(&cluster.kubeconfig(in_files));
    let status = told(&|status| status.error.is_some()).await;
    assert_eq!(shown(&status), "CN=second CN=ca");
    assert_eq!(status.error.unwrap().kind(), ErrorKind::NotFound);

    let third = issue("third");
    cluster.dir.put("both.pem", third.key + &third.cert);
    told(&|status| status.is_ok() && shown(status) == "CN=third CN=ca").await;
    assert!(cluster.api.statuses().is_empty());
}

#[tokio::test]
async fn dropping_the_client_and_its_monitor_releases_what_they_held() {
    let cluster = Cluster::start().await;
    cluster.write(&cluster.kubeconfig(json!({"token": "t"})));
    let captured = Arc::new(());
    let held = captured.clone();
    let builder = cluster.builder().configure(move |_| drop(held.clone()));
    drop(builder.build_with_monitor().await.unwrap());
    eventually("the release", async || Arc::strong_count(&captured) == 1).await;
}

#[tokio::test]
async fn an_expired_certificate_is_logged_as_in_use_only_if_it_is() {
    logs::record();
    let cluster = Cluster::start().await;
    let expired = |name| {
        let mut params = params(name, &[]);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        embedded(&cluster.ca.issue_with(params))
    };
    let client = cluster.client(embedded(&cluster.ca.issue())).await;
    cluster.write(&cluster.kubeconfig(expired("expired-and-refused")));
    cluster.warns(&client, "has expired").await;
    cluster.client(expired("expired-from-the-start")).await;
    let lines = |name| logs::matching(&["ERROR", "in use has expired", name]).len();
    assert_eq!(["expired-and-refused", "expired-from-the-start"].map(lines), [0, 1]);
}
