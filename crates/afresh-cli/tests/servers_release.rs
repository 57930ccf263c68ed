//! What `tools/release` has built into `AFRESH_DIST`, used as `docs/guides/install.md` says.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use afresh_testkit::docs;
use afresh_testkit::lab::repository;
use afresh_testkit::process::stdout_of;
use serde_json::Value;

#[test]
#[ignore = "needs root, Debian and AFRESH_DIST"]
fn the_installed_package_runs_the_drill_and_leaves_again() {
    let install = &docs::commands("guides/install.md", "## From a release")[0];
    let dir = tempfile::tempdir().unwrap();
    // The overlays keep the installation off this machine.
    let script = format!(
        r#"mount -t tmpfs tmpfs /run
           mount -t tmpfs tmpfs "$0"
           for top in etc usr var/cache var/lib var/log; do
               mkdir -p "$0/$top/upper" "$0/$top/work"
               mount -t overlay -o "lowerdir=/$top,upperdir=$0/$top/upper,workdir=$0/$top/work" none /$top
           done
           rm -f /etc/dpkg/dpkg.cfg.d/*
           {install}
           dpkg --verify afresh
           dpkg --listfiles afresh
           systemd-analyze verify --man=no afresh.service afresh-node.service
           zcat /usr/share/man/man1/afresh.1.gz | grep '^.SH "AFRESH SCAN"'
           bash -ec '. /usr/share/bash-completion/completions/afresh; complete -p afresh'
           afresh drill
           dpkg --purge afresh
           [ ! -e /usr/bin/afresh ]"#
    );
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "sh", "-ec", &script]).arg(dir.path()).current_dir(dist());
    let output = stdout_of(shell.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"));
    for expected in [PASSED, "/_afresh\n", "/afresh.fish\n", "/copyright\n", "/guides/host.md\n"] {
        assert!(output.contains(expected), "no {expected:?} in:\n{output}");
    }
}

#[test]
#[ignore = "needs qemu-user and AFRESH_DIST"]
fn the_arm64_package_runs_the_drill_under_emulation() {
    let dir = tempfile::tempdir().unwrap();
    let package = dist().join(format!("afresh_{VERSION}_arm64.deb"));
    stdout_of(Command::new("dpkg-deb").arg("--extract").arg(package).arg(dir.path()));
    // The drill starts its own binary, so the kernel has to know the emulator.
    let script = r#"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
        printf '%s' ':arm64:M:18:\xb7\x00::/usr/bin/qemu-aarch64:' >/proc/sys/fs/binfmt_misc/register
        exec usr/bin/afresh drill"#;
    let mut shell = Command::new("unshare");
    shell.args(["--user", "--map-root-user", "--mount", "sh", "-ec", script]);
    let report = stdout_of(shell.current_dir(&dir));
    assert!(report.contains(PASSED), "{report}");
}

#[test]
#[ignore = "needs skopeo and AFRESH_DIST"]
fn the_image_has_each_architectures_binary() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("copy");
    // A directory stands in for the registry.
    let push = docs::commands("guides/install.md", "## The image")[0]
        .replace("docker://$REGISTRY/afresh", &format!("oci:{}", copy.display()));
    stdout_of(Command::new("sh").args(["-ec", &push]).current_dir(dist()));

    let json = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let blob =
        |of: &Value| copy.join("blobs").join(of["digest"].as_str().unwrap().replace(':', "/"));
    let list = json(blob(&json(copy.join("index.json"))["manifests"][0]));
    let images = list["manifests"].as_array().unwrap();
    assert_eq!(images.len(), 2);
    for (image, architecture) in images.iter().zip(["amd64", "arm64"]) {
        let manifest = json(blob(image));
        let config = json(blob(&manifest["config"]));
        assert_eq!(image["platform"]["architecture"], architecture);
        assert_eq!(config["architecture"], architecture);
        assert_eq!(config["config"]["User"], "65532:65532");
        let mut tar = Command::new("tar");
        tar.arg("-xOf").arg(blob(&manifest["layers"][0])).arg("usr/local/bin/afresh");
        let binary = fs::read(dist().join(format!("afresh-{VERSION}-linux-{architecture}")));
        assert!(tar.output().unwrap().stdout == binary.unwrap(), "{architecture}");
    }
}

#[test]
#[ignore = "needs helm and AFRESH_DIST"]
fn the_charts_render_and_every_file_has_its_checksum() {
    for chart in ["afresh", "afresh-node"] {
        let mut helm = Command::new("helm");
        helm.arg("template").arg(dist().join(format!("{chart}-{VERSION}.tgz")));
        helm.args(["--set=image.repository=registry.example/afresh", "--kube-version=1.34"]);
        let manifests = stdout_of(helm.env("KUBECONFIG", "/dev/null"));
        assert!(manifests.contains(&format!("registry.example/afresh:{VERSION}")), "{manifests}");
    }
    let checked =
        stdout_of(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(dist()));
    assert_eq!(checked.lines().count() + 1, fs::read_dir(dist()).unwrap().count(), "{checked}");
}

#[test]
#[ignore = "needs the other stages of .ci/run"]
fn the_check_of_the_packages_installs_from_source_as_the_guide_does() {
    let command = &docs::commands("guides/install.md", "## From source")[0];
    let check = fs::read_to_string(repository().join("tools/check-packages")).unwrap();
    assert!(check.contains(command.trim()), "tools/check-packages lacks {command}");
}

fn dist() -> PathBuf {
    std::env::var_os("AFRESH_DIST").expect("AFRESH_DIST").into()
}

const PASSED: &str = "Under afresh, it picked up all 21 rotations, and no handshake failed.";
const VERSION: &str = env!("CARGO_PKG_VERSION");
