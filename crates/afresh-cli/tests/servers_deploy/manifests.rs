//! The chart, alert rules, systemd units and workflow.

use std::fs;
use std::process::Command;

use afresh_testkit::lab::repository;
use afresh_testkit::process::stdout_of;

#[test]
#[ignore = "needs helm"]
fn the_chart_renders_its_values() {
    stdout_of(tool("helm").args(["lint", "--strict", CHART, "--set", "image.repository=r"]));
    let render = |values: &str| {
        stdout_of(tool("helm").args([
            "template",
            CHART,
            "--set",
            "image.repository=r",
            "--set",
            values,
        ]))
    };

    let plain = render("kubeEvents=false");
    assert!(plain.contains(&format!("image: \"r:{VERSION}\"")), "{plain}");
    assert!(!plain.contains("events"), "no right without its use:\n{plain}");
    let tuned = render("extraArgs={--rollback},extraHostPaths={/etc/ssl/etcd},status.host=0.0.0.0");
    for line in ["- \"--rollback\"", "mountPath: \"/etc/ssl/etcd\"", "value: \"0.0.0.0:9779\""] {
        assert!(tuned.contains(line), "{line}:\n{tuned}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_chart_refuses_a_missing_image_and_a_misspelt_value() {
    for (values, expected) in
        [("kubeEvents=true", "set image.repository"), ("image.repository=r,extraArg=x", "extraArg")]
    {
        let output = tool("helm").args(["template", CHART, "--set", values]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(expected), "{stderr}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should() {
    stdout_of(tool("promtool").args(["test", "rules", "deploy/prometheus/alerts.test.yaml"]));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_and_afresh_accept_the_units() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["afresh.service", "afresh-node.service"] {
        let unit = fs::read_to_string(repository().join("deploy/systemd").join(name)).unwrap();
        let unit = unit.replace("=afresh ", concat!("=", env!("CARGO_BIN_EXE_afresh"), " "));
        let path = dir.path().join(name);
        fs::write(&path, &unit).unwrap();
        let output =
            tool("systemd-analyze").args(["verify", "--man=no"]).arg(path).output().unwrap();
        // An unknown key is only a warning, which names the unit.
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !stderr.contains(name), "{stderr}");

        // An unknown flag is refused before `--help` is reached.
        let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        stdout_of(tool("sh").args(["-c", &format!("{start} --help")]));
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_drop_in_binds_the_stage_of_the_sample_rule_over_its_source() {
    let read = |name| fs::read_to_string(repository().join("deploy/systemd").join(name)).unwrap();
    let (drop_in, rule) = (read("nginx-stage.conf"), read("afresh.toml"));
    let bind = drop_in.lines().find_map(|line| line.strip_prefix("BindReadOnlyPaths=")).unwrap();
    let (stage, source) = bind.split_once(':').unwrap();
    assert!(
        rule.contains(&format!("stage = {stage:?}"))
            && rule.contains(&format!("file = {source:?}"))
    );

    let unit = tempfile::Builder::new().prefix("nginx").suffix(".service").tempfile().unwrap();
    fs::write(&unit, drop_in + "ExecStart=/bin/true\n").unwrap();
    let output = tool("systemd-analyze").arg("verify").arg(unit.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !stderr.contains("nginx"), "{stderr}");
}

#[test]
#[ignore = "needs actionlint"]
fn the_workflows_are_sound() {
    stdout_of(
        tool("actionlint").args([".github/workflows/ci.yml", ".github/workflows/release.yml"]),
    );
}

fn tool(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(repository()).env("KUBECONFIG", "/dev/null");
    command
}

const CHART: &str = "deploy/helm/afresh-node";
const VERSION: &str = env!("CARGO_PKG_VERSION");
