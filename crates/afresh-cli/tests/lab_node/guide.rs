//! The commands of `docs/guides/control-plane.md` that need no agent.

use afresh_testkit::{docs, lab};

use crate::agent::{Afterwards, patiently, the_lab};

#[test]
#[ignore = "needs the lab"]
fn a_changed_kubeconfig_is_listed_and_caught_up_with() {
    let _lab = the_lab();
    let _afterwards = Afterwards(
        "rm -rf /var/lib/afresh; \
         kubectl -n kube-system delete lease afresh-node --ignore-not-found >/dev/null"
            .into(),
    );
    let type_in = |commands: &str| lab::type_in(env!("CARGO_BIN_EXE_afresh"), "default", commands);
    let dry_run = &docs::commands("guides/control-plane.md", "## 1. See what it would do")[0];
    let once = &docs::commands("guides/control-plane.md", "## 2. Catch up once")[0];
    let row = |state: &str| {
        let table = type_in(dry_run);
        let row = table.lines().find(|row| row.contains("/scheduler.conf"))?;
        row.contains(state).then_some(())
    };
    patiently("the scheduler to be current", || row("current"));
    lab::sh("echo '# renewed' >>/etc/kubernetes/scheduler.conf");
    assert_eq!(row("current"), None);
    type_in(once);
    assert_eq!(row("current"), Some(()));
}

#[test]
#[ignore = "needs the lab"]
fn only_a_sound_manifest_goes_in() {
    let _lab = the_lab();
    let check = &docs::commands("guides/control-plane.md", "## Check a manifest before it goes in");
    let check = check[0].replace("/etc/kubernetes/manifests/", "installed");
    let check = check.replace("/etc/kubernetes/staging", "staging");
    for (edit, goes_in) in [("", true), ("s#apiserver.crt#missing.crt#", false)] {
        let dir = tempfile::tempdir().unwrap();
        let script = format!(
            "cd {}; sed '{edit}' /etc/kubernetes/manifests/kube-apiserver.yaml >kube-apiserver.yaml
             {check} true",
            dir.path().display()
        );
        let report = lab::type_in(env!("CARGO_BIN_EXE_afresh"), "default", &script);
        assert_eq!(dir.path().join("installed").exists(), goes_in, "{report}");
    }
}
