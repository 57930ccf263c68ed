//! `afresh azure`, against a stand-in for Entra. `servers_azure_sdks` has Microsoft's clients.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use afresh_testkit::entra::{CLIENT, Identity, TOKEN_PREFIX};
use afresh_testkit::pki::{Ca, params};
use afresh_testkit::process::{Running, http_get, wait_for_state};
use afresh_testkit::{docs, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::tenant::Tenant;

/// What a program knows of the endpoint.
struct Client {
    variables: HashMap<String, String>,
}

impl Client {
    /// Waits for a file of `NAME=VALUE` lines.
    fn from_file(tenant: &Tenant, name: &str) -> Self {
        let text = wait_for(name, || fs::read_to_string(tenant.scene.path(name)).ok());
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Self { variables: pairs.map(|(name, value)| (name.into(), value.into())).collect() }
    }

    fn secret(&self) -> &str {
        &self.variables["IDENTITY_HEADER"]
    }

    fn send(&self, method: &str, query: &str, secret: &str) -> (u16, Value) {
        let url = self.variables["IDENTITY_ENDPOINT"].strip_prefix("http://").unwrap();
        let (address, path) = url.split_once('/').unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        let target = format!("/{path}?api-version=2019-08-01&{query}");
        write!(stream, "{method} {target} HTTP/1.1\r\nX-IDENTITY-HEADER: {secret}\r\n\r\n")
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let body = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        (response[9..12].parse().unwrap(), body)
    }

    fn get(&self, query: &str) -> (u16, Value) {
        self.send("GET", query, self.secret())
    }

    /// The thumbprint of the certificate that got the token for `resource`.
    #[track_caller]
    fn signer(&self, tenant: &Tenant, resource: &str) -> String {
        let (status, body) = self.get(&format!("resource={resource}"));
        assert_eq!(status, 200, "{body}");
        tenant.entra.issued(body["access_token"].as_str().unwrap()).to
    }
}

fn wrap(tenant: &Tenant, before: &str, flags: &str) -> (Running, Client) {
    let program = "sh -c 'env > env.new; mv env.new env; exec sleep 600'";
    let afresh = tenant.spawn(&format!("env {before} afresh azure {flags} -- {program}"));
    (afresh, Client::from_file(tenant, "env"))
}

#[test]
fn the_program_gets_an_endpoint_and_loses_what_would_win_over_it() {
    let tenant = Tenant::new();
    let rivals = "AZURE_CLIENT_SECRET=s MSI_ENDPOINT=e IDENTITY_SERVER_THUMBPRINT=t";
    let others = "IDENTITY_HEADER=0123456789abcdef NO_PROXY=a";
    let (afresh, client) = wrap(&tenant, &format!("{rivals} {others}"), "");
    let variable = |name| client.variables.get(name).map(String::as_str);
    for name in [
        "AZURE_CLIENT_CERTIFICATE_PATH",
        "AZURE_CLIENT_SECRET",
        "MSI_ENDPOINT",
        "IDENTITY_SERVER_THUMBPRINT",
    ] {
        assert_eq!(variable(name), None, "{name}");
    }
    let kept = ["AZURE_CLIENT_ID", "AZURE_TOKEN_CREDENTIALS", "no_proxy"].map(variable);
    assert_eq!(kept, [CLIENT, "prod", "a,127.0.0.1"].map(Some));
    assert_eq!(client.secret().len(), 64);
    wait_for_state(tenant.scene.status_port, "unverified");

    for (query, resource) in [
        ("resource=https%3A%2F%2Fvault.test".to_owned(), "https://vault.test"),
        (
            format!("resource=https://arm.test/&client_id={}", CLIENT.to_uppercase()),
            "https://arm.test/",
        ),
    ] {
        let (status, body) = client.get(&query);
        assert_eq!((status, body["resource"].as_str()), (200, Some(resource)));
        let issued = tenant.entra.issued(body["access_token"].as_str().unwrap());
        assert_eq!(issued.scope, format!("{resource}/.default"));
        let end =
            UNIX_EPOCH + Duration::from_secs(body["expires_on"].as_str().unwrap().parse().unwrap());
        assert!((3000..=3600).contains(&end.duration_since(SystemTime::now()).unwrap().as_secs()));
    }
    wait_for_state(tenant.scene.status_port, "current");
    let pages =
        ["/status", "/metrics"].map(|path| http_get(tenant.scene.status_port, path).unwrap());
    let shown = pages.concat() + &afresh.output();
    assert!(!shown.contains(client.secret()) && !shown.contains(TOKEN_PREFIX), "{shown}");
}

#[test]
fn no_token_is_fetched_without_the_secret_or_for_another_identity() {
    let tenant = Tenant::new();
    let (afresh, client) = wrap(&tenant, "", "");
    let secret = client.secret();
    for (method, query, secret, status, cause) in [
        ("GET", "resource=r", "", 401, "IDENTITY_HEADER"),
        ("GET", "resource=r", &secret[1..], 401, "IDENTITY_HEADER"),
        ("POST", "resource=r", secret, 405, "GET"),
        ("GET", "resource=r&client_id=other", secret, 400, CLIENT),
        ("GET", &format!("client_id={CLIENT}&resource=r&client_id=other"), secret, 400, CLIENT),
        ("GET", "resource=r&object_id=other", secret, 400, "object_id"),
        ("GET", "resource=r&principal_id=other", secret, 400, "principal_id"),
        ("GET", "resource=r&mi_res_id=other", secret, 400, "mi_res_id"),
        ("GET", "resource=a%20b", secret, 400, "one resource"),
        ("GET", "", secret, 400, "one resource"),
    ] {
        let (answer, body) = client.send(method, query, secret);
        assert!(
            answer == status && body["message"].as_str().unwrap().contains(cause),
            "{query}: {body}"
        );
    }
    assert_eq!(tenant.entra.request_count(), 0);
    let rule = wait_for_state(tenant.scene.status_port, "unverified");
    assert!(rule["notes"][0].as_str().unwrap().contains("X-IDENTITY-HEADER is wrong"), "{rule}");
    afresh.wait_for_output("refused a request for a token");
}

#[test]
fn idle_strangers_do_not_displace_a_caller_that_waits_for_entra() {
    let tenant = Tenant::new();
    // So few descriptors that the listener has to close connections.
    let afresh = "afresh azure --listen 127.0.0.1:$PORT --write-env env";
    let _afresh = tenant.spawn(&format!("sh -c 'ulimit -n 100; exec {afresh}'"));
    let client = Client::from_file(&tenant, "env");
    tenant.entra.hold(Some("slow/.default"));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| client.signer(&tenant, "slow"));
        wait_until("the request", || tenant.entra.request_count() == 1);
        let connect = |_| TcpStream::connect(("127.0.0.1", tenant.scene.port)).unwrap();
        let mut strangers = Vec::from_iter((0..120).map(connect));
        assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0);
        tenant.entra.hold(None);
        assert_eq!(caller.join().unwrap(), tenant.first.thumbprint());
    });
}

#[test]
fn a_silent_entra_is_named_before_a_validator_would_be_killed() {
    let tenant = Tenant::new();
    tenant.entra.hold(Some("silent/.default"));
    let (code, output) = tenant.finish("afresh azure --check --scope silent");
    assert_eq!((code, output.lines().count()), (Some(1), 1), "{output}");
    assert!(output.contains("no token within 20s"), "{output}");
}

#[test]
fn files_are_waited_for_at_the_start_and_term_ends_the_wait() {
    let tenant = Tenant::new();
    tenant.scene.remove("client.pem");
    let waiting = || {
        let afresh = tenant.spawn("afresh azure -- touch ran");
        afresh.wait_for_output("waiting up to 6m for usable files");
        afresh
    };
    let mut afresh = waiting();
    afresh.signal(Signal::TERM);
    assert_eq!((afresh.wait().code(), tenant.scene.path("ran").exists()), (Some(143), false));

    let mut afresh = waiting();
    tenant.scene.write("client.pem", tenant.first.pem());
    assert!(afresh.wait().success() && tenant.scene.path("ran").exists());
}

#[test]
fn only_what_may_pass_is_answered_with_503() {
    let tenant = Tenant::new();
    let (_afresh, client) = wrap(&tenant, "", "");
    tenant.entra.books().faults.extend([(500, None); 4]);
    assert_eq!(client.get("resource=r").0, 503);

    tenant.entra.remove(&tenant.first);
    let (status, body) = client.get("resource=r");
    assert!(status == 400 && body["message"].as_str().unwrap().contains("AADSTS700027"), "{body}");
    wait_for_state(tenant.scene.status_port, "stale");

    // No scope has worked so far, and the program does not ask again.
    let second = Identity::new("second");
    tenant.entra.register(&second);
    tenant.scene.write("client.pem", second.pem());
    wait_for_state(tenant.scene.status_port, "current");
}

#[test]
fn a_new_certificate_is_tried_unasked_and_the_status_follows() {
    let (tenant, second) = (Tenant::new(), Identity::new("second"));
    let port = tenant.scene.status_port;
    let (_afresh, client) = wrap(&tenant, "", "");
    assert_eq!(client.signer(&tenant, "a"), tenant.first.thumbprint());

    tenant.scene.write("client.pem", second.pem());
    let shown = |rule: &Value| {
        ["disk", "in_use"]
            .map(|it| rule["certificates"][0][it]["subject"].as_str().unwrap().to_owned())
    };
    let rule = wait_for("the fallback", || {
        let rule = wait_for_state(port, "stale");
        rule["reason"].as_str()?.contains("the replaced certificate signs until").then_some(rule)
    });
    assert!(rule["reason"].as_str().unwrap().contains("AADSTS700027"), "{rule}");
    assert_eq!(shown(&rule), ["CN=second", "CN=first"]);
    assert!(rule["behind_since"].is_string(), "{rule}");
    assert_eq!(client.signer(&tenant, "b"), tenant.first.thumbprint());
    assert_eq!(tenant.finish("afresh status").0, Some(1));
    let metrics = http_get(port, "/metrics").unwrap();
    assert!(metrics.contains(r#"afresh_rule_state{rule="azure",state="stale"} 1"#), "{metrics}");
    assert!(metrics.contains(r#"path="client.pem",source="in_use"}"#), "{metrics}");

    tenant.entra.register(&second);
    assert_eq!(client.signer(&tenant, "c"), second.thumbprint());
    let rule = wait_for_state(port, "current");
    assert_eq!(
        (shown(&rule), &rule["behind_since"]),
        (["CN=second"; 2].map(String::from), &Value::Null)
    );

    tenant.scene.write("client.pem", &second.cert);
    wait_for_state(port, "invalid");
    assert_eq!(client.signer(&tenant, "d"), second.thumbprint());
}

#[test]
fn a_mistyped_resource_is_only_a_note_and_a_removed_certificate_is_stale() {
    let tenant = Tenant::new();
    let port = tenant.scene.status_port;
    let (_afresh, client) = wrap(&tenant, "", "--scope api://given/.default");
    wait_for_state(port, "current");
    tenant.entra.books().faults.push_back((400, None));
    assert_eq!(client.get("resource=typo").0, 400);
    assert!(wait_for_state(port, "current")["notes"][0].as_str().unwrap().contains("HTTP 400"));

    tenant.entra.remove(&tenant.first);
    assert_eq!(client.get("resource=other").0, 400);
    wait_for_state(port, "stale");
}

#[test]
fn a_certificate_near_its_end_is_a_problem() {
    let tenant = Tenant::new();
    let mut params = params("brief", &[]);
    params.not_after = (SystemTime::now() + Duration::from_secs(3600)).into();
    tenant.scene.write("client.pem", Identity::issued(params, &Ca::new("ca")).pem());
    let (afresh, _) = wrap(&tenant, "", "");
    assert_eq!(
        wait_for_state(tenant.scene.status_port, "unverified")["problems"][0]["kind"],
        "expiring"
    );
    afresh.wait_for_output("client.pem: the certificate in use expires at");
}

#[test]
fn the_wrapper_passes_on_signals_and_the_exit_code() {
    let tenant = Tenant::new();
    assert_eq!(tenant.finish("afresh azure -- sh -c 'exit 7'").0, Some(7));
    assert_eq!(tenant.finish("afresh azure -- true").0, Some(0));
    assert_eq!(tenant.finish("afresh azure -- no-such-program").0, Some(127));

    let program = "trap 'echo stopping' TERM; env > e; mv e env; until [ -e end ]; do sleep 0.05; done; exit 3";
    tenant.scene.write("program", program);
    let mut afresh = tenant.spawn("afresh azure -- sh program");
    let client = Client::from_file(&tenant, "env");
    afresh.signal(Signal::TERM);
    afresh.wait_for_output("stopping");
    // A program may need a token to finish its work.
    assert_eq!(client.signer(&tenant, "r"), tenant.first.thumbprint());
    tenant.scene.write("end", "");
    assert_eq!(afresh.wait().code(), Some(3));
}

#[test]
fn a_sidecar_keeps_its_secret_through_a_restart_unless_others_could_read_it() {
    let tenant = Tenant::new();
    let path = tenant.scene.path("azure.env");
    let secret_of_a_run = || {
        let mut afresh =
            tenant.spawn("afresh azure --listen 127.0.0.1:$PORT --write-env azure.env");
        wait_until("the sidecar", || http_get(tenant.scene.status_port, "/readyz").is_some());
        afresh.signal(Signal::HUP);
        let client = Client::from_file(&tenant, "azure.env");
        assert_eq!(client.signer(&tenant, "r"), tenant.first.thumbprint());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        afresh.signal(Signal::TERM);
        assert!(afresh.wait().success());
        client.secret().to_owned()
    };
    let first = secret_of_a_run();
    assert_eq!(secret_of_a_run(), first);
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    assert_ne!(secret_of_a_run(), first);

    fs::write(&path, include_str!("../released/azure-env-1")).unwrap();
    assert_eq!(secret_of_a_run(), "secret-of-an-earlier-run");
}

#[test]
fn a_sidecar_takes_a_secret_that_it_shares_with_the_program() {
    let tenant = Tenant::new();
    tenant.entra.books().federated_tokens.push("projected".into());
    tenant.scene.write("token", "projected");
    let secret = "IDENTITY_HEADER=0123456789abcdef";
    let federated = "AZURE_CLIENT_CERTIFICATE_PATH= AZURE_FEDERATED_TOKEN_FILE=token";
    let afresh =
        tenant.spawn(&format!("env {secret} {federated} afresh azure --listen localhost:$PORT"));
    afresh.wait_for_output("serving Azure tokens");
    let port = tenant.scene.port;
    tenant.scene.write("env", format!("{secret}\nIDENTITY_ENDPOINT=http://127.0.0.1:{port}/token"));
    assert_eq!(Client::from_file(&tenant, "env").signer(&tenant, "r"), "projected");
    wait_for_state(tenant.scene.status_port, "current");
}

#[test]
fn a_mistake_is_one_line_with_the_remedy_and_starts_nothing() {
    let tenant = Tenant::new();
    tenant.scene.write("own.env", "PRECIOUS=1\n");
    for (line, code, remedy) in [
        ("afresh azure", 2, "--listen"),
        ("afresh azure --listen :$PORT -- touch ran", 2, "loopback only"),
        ("afresh azure --listen 0.0.0.0:$PORT --write-env e", 2, "loopback only"),
        ("afresh azure --listen 127.0.0.1:$PORT", 2, "give --write-env"),
        ("afresh azure --listen 127.0.0.1:0 --write-env e", 2, "fixed port"),
        ("afresh azure --listen 127.0.0.1:$PORT --write-env own.env", 1, "name a new file"),
        ("afresh azure --listen 127.0.0.1:$PORT --write-env .", 1, "name a new file"),
        ("env IDENTITY_HEADER=hunter2 afresh azure --listen 127.0.0.1:$PORT", 2, "16 to 1024"),
        ("env AZURE_CLIENT_CERTIFICATE_PATH= afresh azure -- touch ran", 2, "give --cert"),
        ("env AZURE_TENANT_ID= afresh azure -- touch ran", 2, "AZURE_TENANT_ID"),
        ("afresh azure --cert absent --start-timeout 0s -- touch ran", 1, "absent"),
        ("afresh azure --check --cert absent", 1, "absent"),
        ("env AZURE_AUTHORITY_HOST=http://127.0.0.1 afresh azure -- touch ran", 1, "https://"),
        ("afresh azure --check -- touch ran", 2, "--check"),
    ] {
        let (exit, output) = tenant.finish(&format!("env AFRESH_STATUS_ADDR= {line}"));
        assert_eq!((exit, output.lines().count()), (Some(code), 1), "{line}: {output}");
        assert!(output.contains(remedy) && !output.contains("hunter2"), "{line}: {output}");
    }
    assert!(!tenant.scene.path("ran").exists());
    assert_eq!(fs::read_to_string(tenant.scene.path("own.env")).unwrap(), "PRECIOUS=1\n");
}

#[test]
fn a_check_says_in_one_line_whether_entra_accepts_the_certificate() {
    let (tenant, second) = (Tenant::new(), Identity::new("second"));
    tenant.scene.write("tls.crt", &second.cert);
    tenant.scene.write("tls.key", &second.key);
    let line = "afresh azure --check --cert tls.crt --key tls.key --scope api://given/.default";
    let (code, output) = tenant.finish(line);
    assert_eq!((code, output.lines().count()), (Some(1), 1), "{output}");
    assert!(output.contains("AADSTS700027") && output.contains(&second.thumbprint()), "{output}");

    tenant.entra.register(&second);
    let accepted = format!("Entra accepts the certificate {} (CN=second)\n", second.thumbprint());
    assert_eq!(tenant.finish(line), (Some(0), accepted));
    assert_eq!(tenant.entra.issued(&format!("{TOKEN_PREFIX}0")).scope, "api://given/.default");
}

/// The recipe for a program that builds its own credential, as the manual has it.
#[test]
fn a_wrapped_program_is_restarted_only_once_entra_knows_the_certificate() {
    let (tenant, second) = (Tenant::new(), Identity::new("second"));
    tenant.scene.write("manager", "echo the manager is up; exec sleep 600");
    let recipe = docs::code_block("guides/azure.md", "## With a restart", "sh");
    let afresh = tenant.spawn(&recipe.replace("-- manager", "-- sh manager"));
    let starts = || afresh.output().matches("the manager is up").count();
    wait_until("the first start", || starts() == 1);

    let before = tenant.entra.request_count();
    tenant.scene.write("client.pem", second.pem());
    wait_until("two refused validations", || tenant.entra.request_count() >= before + 2);
    afresh.wait_for_output("AADSTS700027");
    assert_eq!(starts(), 1);
    tenant.entra.register(&second);
    wait_until("the restart", || starts() == 2);
}
