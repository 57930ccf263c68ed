//! A static pod's manifest, as the kubelet takes it.

use afresh_engine::dns_name;
use serde_json::Value;

use super::decode::Decoder::Lenient;
use super::decode::{Validator, type_of};
use super::field::{Checked, Field, unique};
use crate::knowledge::Release;

/// Returns the warnings. Refuses only what every release refuses.
pub fn check(pod: &Value, release: Option<Release>) -> Checked<Vec<String>> {
    let mut validator = Validator::new(&[], release);
    let checked = check_pod(&mut validator, &Field::document(pod));
    validator.conclude(checked)
}

fn check_pod(validator: &mut Validator, pod: &Field) -> Checked {
    ensure!(!pod.value.is_null(), "it is empty");
    let (version, kind) = type_of(pod)?;
    ensure!(kind == "Pod", "kind must be Pod");
    ensure!(version == "v1", "apiVersion must be v1");
    validator.of_type(pod, "v1 Pod", Lenient, |_, _| Ok(()))?;
    name(&pod.get("metadata.name"))?;
    pod.get("metadata.namespace").if_set(name)?;

    let volumes = || pod.get("spec.volumes").items().map(|it| it.get("name"));
    volumes().try_for_each(|it| name(&it))?;
    unique(volumes())?;
    pod.get("spec.containers").required()?;
    let lists = ["spec.initContainers", "spec.containers"];
    let containers = || lists.into_iter().flat_map(|list| pod.get(list).items());
    for container in containers() {
        name(&container.get("name"))?;
        container.get("image").required()?;
        let mounts = container.get("volumeMounts");
        for mount in mounts.items() {
            let name = mount.get("name");
            ensure!(volumes().any(|it| it.value == name.value), "{name} is not in spec.volumes");
            mount.get("mountPath").required()?;
        }
        unique(mounts.items().map(|it| it.get("mountPath")))?;
    }
    unique(containers().map(|it| it.get("name")))
}

fn name(name: &Field) -> Checked {
    ensure!(dns_name::is_valid(name.text()), "{name} must be a DNS name, in lower case");
    Ok(())
}
