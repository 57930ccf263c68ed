//! The drills, on programs that were not written for them.

use afresh_testkit::docs;

use crate::load::NGINX;
use crate::scene::Scene;

#[test]
#[ignore = "needs nginx"]
fn nginx_fails_alone_and_passes_under_afresh() {
    let scene = Scene::bare();
    scene.write("template", NGINX);
    scene.write(
        "server",
        r#"sed "s|PORT|$2|; s| tls/| $1/|" template > nginx.conf
           exec nginx -e stderr -p "$PWD" -c nginx.conf"#,
    );
    let (code, report) = scene.finish("afresh drill --timeout 200ms -- sh server {dir} {port}");
    assert_eq!(code, Some(1), "{report}");
    assert!(report.contains("missed 6 of 6"), "{report}");

    let mut drill = scene.spawn(
        "afresh drill -- afresh run --cert {cert} --key {key} $QUICK --signal HUP \
         -- sh server {dir} {port}",
    );
    for style in ["kubelet", "garbage", "The server"] {
        drill.wait_for_output(style);
    }
    assert_eq!(drill.wait().code(), Some(0));
    assert!(drill.output().contains("picked up all 18 rotations"));
}

#[test]
#[ignore = "needs curl"]
fn curl_passes_only_if_it_reads_the_token_each_time() {
    let scene = Scene::bare();
    let drill = |timeout: &str, token: &str| {
        scene.finish(&format!(
            r#"afresh drill token --timeout {timeout} -- sh -c 'first=$(cat {{token}})
               while curl -sS --noproxy "*" --cacert {{ca}} -H "Authorization: Bearer {token}" {{url}}/api
               do sleep 0.1; done'"#
        ))
    };
    let (code, report) = drill("1m", "$(cat {token})");
    assert_eq!(code, Some(0), "{report}");
    let (code, report) = drill("500ms", "$first");
    assert_eq!(code, Some(1), "{report}");
    assert!(report.contains("still used the old token"), "{report}");
}

#[test]
#[ignore = "needs openssl"]
fn the_guide_drills_a_server() {
    let scene = Scene::bare();
    let mut drill = scene.spawn(&docs::commands("guides/drill.md", "## A TLS server")[0]);
    for style in ["kubelet", "late key", "The server"] {
        drill.wait_for_output(style);
    }
    assert_eq!(drill.wait().code(), Some(0));
    assert!(drill.output().contains("picked up all 18 rotations"));
}

#[test]
#[ignore = "needs curl"]
fn the_guide_drills_a_client() {
    let command = &docs::commands("guides/drill.md", "## A Kubernetes client")[0];
    let (code, report) = Scene::bare().finish(&format!("env no_proxy=127.0.0.1 {command}"));
    assert!(code == Some(0) && report.contains("followed both"), "{report}");
}
