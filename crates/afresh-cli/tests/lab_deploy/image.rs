//! The image of a release, with nothing added.

use afresh_testkit::wait_within;
use serde_json::json;

use crate::cluster::{CONTROL_PLANE, IMAGE_REPOSITORY, Namespace};

#[test]
#[ignore = "needs the lab and AFRESH_DIST"]
fn the_drill_passes_in_a_pod() {
    let _stable = CONTROL_PLANE.read();
    let namespace = Namespace::create("drill");
    let image = format!("{}:{}", *IMAGE_REPOSITORY, env!("CARGO_PKG_VERSION"));
    afresh_testkit::wait_for("the service account", || namespace.try_kubectl("get sa default"));
    namespace.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "drill"}, "spec": {
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true},
            "containers": [{"name": "drill", "image": image, "args": ["drill"]}],
        }}),
    );
    let phase = wait_within(3 * afresh_testkit::PATIENCE, "the drill to end", || {
        let phase = namespace.kubectl("get pod drill -o jsonpath={.status.phase}");
        ["Succeeded", "Failed"].contains(&&*phase).then_some(phase)
    });
    let report = namespace.logs();
    assert!(phase == "Succeeded" && report.contains("picked up all 21 rotations"), "{report}");
}
