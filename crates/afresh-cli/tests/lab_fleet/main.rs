//! Real pods that share a Secret and a Lease, under the RBAC in `deploy/rbac`.

#![cfg(feature = "kube")]

mod fleet;
mod hosts;
mod sampler;

use afresh_testkit::pki::Ca;
use afresh_testkit::{docs, lab};

use self::fleet::{BROKEN, Fleet, SOUND, get, patiently};
use self::sampler::Sampler;

#[test]
#[ignore = "needs the lab"]
fn five_pods_restart_one_at_a_time_and_a_bad_change_stops_at_the_first() {
    let ca = Ca::new("ca");
    let fleet = Fleet::start("restart", 5, &ca.issue());
    let pods = fleet.pods();

    fleet.abandon_lease();

    let sampler = Sampler::start(&fleet);
    let second = ca.issue();
    fleet.publish(&second, SOUND);
    fleet.wait_until_all_serve(&second);
    assert_eq!(fleet.lease()["spec"]["leaseTransitions"], 4);
    assert!(fleet.lease().to_string().contains("fromALaterRelease"));
    assert_eq!(sampler.finish(), 5);
    patiently("the Events", || {
        let description = fleet.kubectl(&["describe", "pod", &pods[0].name]);
        ["FilesChanged", "Restarted", "Verified"]
            .iter()
            .all(|it| description.contains(it))
            .then_some(())
    });

    let sampler = Sampler::start(&fleet);
    let third = ca.issue();
    fleet.publish(&third, BROKEN);
    let failed = fleet.wait_until_halted();
    assert_eq!(fleet.count_serving(&second), 4);
    assert_eq!(sampler.finish(), 1);

    // Its successor fails as well, so the halt stays.
    fleet.kubectl(&["delete", "pod", &failed]);
    let successor = patiently("a successor", || {
        fleet.pods().into_iter().find(|new| pods.iter().all(|old| old.name != new.name))
    });
    patiently("the successor to fail", || {
        let log = lab::try_kubectl(&["-n", &fleet.namespace, "logs", &successor.name])?;
        log.contains("unknown directive").then_some(())
    });
    assert_eq!(fleet.wait_until_halted(), failed);
    assert_eq!(fleet.count_serving(&second), 4);

    // Once the change is mended, the successor works, and that lets the others go on.
    fleet.publish(&third, SOUND);
    fleet.wait_until_all_serve(&third);
}

#[test]
#[ignore = "needs the lab"]
fn with_a_stage_a_config_that_crashes_the_program_costs_no_replica_and_halts_the_rollout() {
    let ca = Ca::new("ca");
    let first = ca.issue();
    let fleet = Fleet::start("stage", 3, &first);

    let sampler = Sampler::start(&fleet);
    let second = ca.issue();
    fleet.publish(&second, BROKEN);
    let failed = fleet.wait_until_halted();
    fleet.wait_until_all_serve(&first);
    assert_eq!(sampler.finish(), 1);
    let pod = fleet.pods().into_iter().find(|pod| pod.name == failed).unwrap();
    let status = get(&pod, "status");
    assert!(
        ["rolled_back", "halted", "exited with 1"].iter().all(|it| status.contains(it)),
        "{status}"
    );
    patiently("the Events", || {
        let description = fleet.kubectl(&["describe", "pod", &failed]);
        ["RolledBack", "RolloutHalted"].iter().all(|it| description.contains(it)).then_some(())
    });
    let restarts = "jsonpath={.items[*].status.containerStatuses[0].restartCount}";
    assert_eq!(fleet.kubectl(&["get", "pods", "-o", restarts]).trim(), "0 0 0");
    // That it serves again has not lifted the halt.
    assert_eq!((fleet.wait_until_halted(), fleet.count_serving(&first)), (failed, 3));

    fleet.publish(&second, SOUND);
    fleet.wait_until_all_serve(&second);
}

#[test]
#[ignore = "needs the lab"]
fn under_exit_turns_and_halts_outlive_the_container_until_an_operator_steps_in() {
    let ca = Ca::new("ca");
    let fleet = Fleet::start("exit", 3, &ca.issue());

    let sampler = Sampler::start(&fleet);
    let second = ca.issue();
    fleet.publish(&second, SOUND);
    fleet.wait_until_all_serve(&second);
    assert_eq!(sampler.finish(), 3);

    let sampler = Sampler::start(&fleet);
    fleet.publish(&second, BROKEN);
    let failed = fleet.wait_until_halted();

    // With no halt on record, an expired Lease still permits nothing while that pod is down.
    fleet.abandon_lease();
    fleet.wait_until_the_rest_say(&format!(
        "went silent holding the Lease app, and {failed} is not ready"
    ));
    assert_eq!(fleet.count_serving(&second), 2);
    assert_eq!(sampler.finish(), 1);

    let command = docs::code_block("reference/kubernetes.md", "## Halts", "sh");
    let command = command.replace("NAMESPACE", &fleet.namespace).replace("NAME", "app");
    lab::sh(&format!("export KUBECONFIG={}; {command}", lab::KUBECONFIG));
    patiently("the next replica's turn", || (fleet.count_serving(&second) == 1).then_some(()));
}
