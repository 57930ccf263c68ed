//! The commands of `docs/guides/kubernetes.md`, in order.

use std::sync::LazyLock;

use afresh_testkit::pki::Ca;
use afresh_testkit::{docs, lab, wait_until};
use serde_json::json;

use crate::cluster::{CONTROL_PLANE, IMAGE_REPOSITORY, NGINX_IMAGE, Namespace, restarts, serves};
use crate::controller::{deployment, injects, with_reload};

#[test]
#[ignore = "needs the lab, helm, nginx, openssl and AFRESH_DIST"]
fn a_renewal_reloads_one_workload_and_rolls_another() {
    // The chart acts on every namespace, and so on the other tests' pods.
    let _alone = CONTROL_PLANE.write();
    LazyLock::force(&NGINX_IMAGE);
    LazyLock::force(&IMAGE_REPOSITORY);
    let (shop, ca) = (Namespace::create("shop"), Ca::new("shop"));
    let type_in = |commands: Vec<String>| shop.type_in(&commands.concat().replace("shop", &shop.0));
    let renew = || {
        let pair = ca.issue();
        let data = json!({"tls.crt": pair.cert, "tls.key": pair.key, "ca.crt": ca.pem});
        shop.put("Secret", "tls", data);
        pair
    };
    renew();
    shop.apply(
        include_str!("nginx.yaml")
            .replace("app\nspec:\n  replicas: 0", "web\nspec:\n  replicas: 1"),
    );
    let mut api = deployment("api", 1, "sleep 999");
    api["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "tls"}}]);
    shop.apply(api);

    let _chart = Uninstall;
    type_in(docs::commands("guides/kubernetes.md", "## Install the chart"));
    wait_until("the webhook", || injects(&shop.0));
    type_in(docs::commands("guides/kubernetes.md", "## The program reloads its files"));
    type_in(docs::commands(
        "guides/kubernetes.md",
        "## The program reads variables, or a subPath mount",
    ));
    shop.kubectl("rollout status deployment --timeout=90s");
    let status = &docs::commands("guides/kubernetes.md", "## See the result")[0];
    let has_state = |workload: &str, state: &str| {
        let table = shop.type_in(&format!("{} || true", status.trim()));
        table.lines().any(|row| row.split_whitespace().take(3).eq([&*shop.0, workload, state]))
    };
    wait_until("api to be followed", || has_state("deployment/api", "unverified"));

    let (pair, web) = (renew(), shop.pods("app").remove(0));
    wait_until("the renewal to be served", || serves(&web, &pair.cert));
    wait_until("both to be current", || {
        has_state("deployment/web", "current") && has_state("deployment/api", "current")
    });
    assert_eq!(restarts(&shop.pods("app")[0]), 0);

    type_in(docs::commands("guides/kubernetes.md", "## The program reads its files only at start"));
    shop.kubectl(&format!("auth can-i update leases --as system:serviceaccount:{}:web", shop.0));

    let manifest = tempfile::NamedTempFile::new().unwrap();
    let reviewed = with_reload(deployment("reviewed", 0, "sleep 999"), "nginx", "HUP");
    std::fs::write(&manifest, reviewed.to_string()).unwrap();
    let inject = &docs::commands("guides/kubernetes.md", "## Review the change first")[0];
    shop.type_in(&inject.replace("app.yaml", manifest.path().to_str().unwrap()));
    assert!(shop.kubectl("get deployment reviewed -o json").contains("afresh-install"));
}

struct Uninstall;

impl Drop for Uninstall {
    fn drop(&mut self) {
        let mut helm = lab::command("helm");
        let _ = helm
            .args(["uninstall", "afresh", "-n", "afresh", "--kubeconfig", lab::KUBECONFIG])
            .output();
        lab::try_kubectl(&["delete", "namespace", "afresh", "--wait=false"]);
    }
}
