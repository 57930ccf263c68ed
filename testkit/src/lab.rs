//! The running Kubernetes lab of `tools/kube-lab`, which `KUBE_LAB_DIR` selects.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::process::stdout_of;
use crate::wait_for;

/// A command that runs on the lab's node, with the lab's kubeconfig in `KUBECONFIG`.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(tool());
    command.arg("exec").arg(program);
    command
}

/// Runs a shell script on the node, and gives its stdout.
#[track_caller]
pub fn sh(script: &str) -> String {
    stdout_of(command("sh").args(["-ec", script]))
}

/// Runs commands of the manual on the node, in the repository, and gives their stdout.
///
/// `afresh` is the binary at that path, and kubectl's default namespace is `namespace`.
#[track_caller]
pub fn type_in(afresh: &str, namespace: &str, commands: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let setup = format!(
        r#"export PATH="${{0%/*}}:$PATH" KUBECONFIG="$1/config" REGISTRY=registry.example
           cp {KUBECONFIG} "$KUBECONFIG"
           kubectl config set-context --current --namespace {namespace} >/dev/null
           cd "$2"
           {commands}"#
    );
    stdout_of(command("sh").args(["-ec", &setup, afresh]).args([dir.path(), repository()]))
}

/// The body that a plain HTTP server gives the node for `url`, if it answers with success.
pub fn http_get(url: &str) -> Option<String> {
    try_stdout_of(command("busybox").args(["wget", "-qO-", url]))
}

/// Runs kubectl as the cluster's administrator, and gives its stdout.
#[track_caller]
pub fn kubectl(args: &[&str]) -> String {
    stdout_of(command("kubectl").args(["--kubeconfig", KUBECONFIG]).args(args))
}

/// Like [`kubectl`], for a call that may fail.
pub fn try_kubectl(args: &[&str]) -> Option<String> {
    try_stdout_of(command("kubectl").args(["--kubeconfig", KUBECONFIG]).args(args))
}

/// Runs `kubectl exec` with a command that changes nothing, and gives its stdout if it succeeds.
///
/// The stream between the API server and the kubelet breaks now and then, which says nothing about
/// the command. So it is run again until it has an exit code.
#[track_caller]
pub fn exec(namespace: &str, args: &[&str]) -> Option<String> {
    wait_for("kubectl exec to get through", || {
        let mut kubectl = command("kubectl");
        kubectl.args(["--kubeconfig", KUBECONFIG, "-n", namespace, "exec"]);
        let output = kubectl.args(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() {
            return Some(Some(stdout));
        }
        eprint!("{stdout}{stderr}");
        stderr.contains("command terminated with exit code").then_some(None)
    })
}

/// Applies YAML or JSON manifests.
#[track_caller]
pub fn apply(manifests: &str) {
    let mut kubectl = command("kubectl");
    kubectl.args(["--kubeconfig", KUBECONFIG, "apply", "-f", "-"]);
    let mut child = kubectl.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "kubectl refused:\n{manifests}");
}

/// Builds an image of busybox and `binaries`, whose first is the entry point, and gives its name.
#[track_caller]
pub fn image(name: &str, binaries: &[&str]) -> String {
    stdout_of(Command::new(tool()).args(["image", name]).args(binaries)).trim().to_owned()
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn try_stdout_of(command: &mut Command) -> Option<String> {
    let output = command.output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn tool() -> PathBuf {
    repository().join("tools/kube-lab")
}

/// The administrator's kubeconfig, as the node sees it.
pub const KUBECONFIG: &str = "/etc/kubernetes/super-admin.conf";
