//! The scheduler's config.

use super::decode::Decoder::Strict;
use super::decode::{Validator, resembles, type_of};
use super::field::{Checked, Field, unique};

pub fn check(validator: &mut Validator, config: &Field) -> Checked {
    validator.typed(config, &[("", "KubeSchedulerConfiguration")], Strict, |validator, config| {
        config.get("parallelism").if_set(|it| it.within(1..=i32::MAX))?;
        config.get("percentageOfNodesToScore").within(0..=100)?;
        let election = config.get("leaderElection");
        if election.get("leaderElect").value != false {
            election.get("resourceLock").if_set(|it| it.one_of(&["leases"]))?;
        }
        let profiles = config.get("profiles");
        for profile in profiles.items() {
            if profiles.items().nth(1).is_some() {
                profile.get("schedulerName").required()?;
            }
            check_profile(validator, &profile)?;
        }
        unique(profiles.items().map(|it| it.get("schedulerName")))
    })
}

fn check_profile(validator: &mut Validator, profile: &Field) -> Checked {
    profile.get("percentageOfNodesToScore").within(0..=100)?;
    let plugins = profile.get("plugins");
    for point in plugins.value.as_object().into_iter().flat_map(|it| it.keys()) {
        for name in plugins.get(point).get("enabled").items().map(|it| it.get("name")) {
            // A scheduler may be built with plugins of its own, so only a near miss is refused.
            let meant = resembles(name.required()?.text(), PLUGINS.split(' '), 1);
            if let Some(meant) = meant.filter(|meant| *meant != name.text()) {
                bail!("{name} is not a known plugin; did you mean {meant}?");
            }
        }
    }
    let configs = profile.get("pluginConfig");
    for (name, args) in configs.items().map(|it| (it.get("name").text(), it.get("args"))) {
        let title = format!("{VERSION} {name}Args");
        validator.of_type(&args, &title, Strict, |_, args| {
            let (version, kind) = type_of(args)?;
            ensure!(
                version.is_empty() || version == VERSION,
                "{args}.apiVersion must be {VERSION}"
            );
            ensure!(
                kind.is_empty() || kind == format!("{name}Args"),
                "{args}.kind must be {name}Args"
            );
            check_arguments(name, args)
        })?;
    }
    unique(configs.items().map(|it| it.get("name")))
}

fn check_arguments(plugin: &str, args: &Field) -> Checked {
    match plugin {
        "DefaultPreemption" => args.get("minCandidateNodesPercentage").within(0..=100),
        "InterPodAffinity" => args.get("hardPodAffinityWeight").within(0..=100),
        "NodeResourcesFit" => args.get("scoringStrategy").if_set(|strategy| {
            let types = ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"];
            if strategy.get("type").one_of(&types)? == types[2] {
                strategy.get("requestedToCapacityRatio.shape").required()?;
            }
            strategy.get("resources").items().try_for_each(|it| it.get("weight").within(0..=100))
        }),
        "PodTopologySpread" => {
            let (defaulting, constraints) =
                (args.get("defaultingType"), args.get("defaultConstraints"));
            defaulting.if_set(|it| it.one_of(&["System", "List"]))?;
            constraints.if_set(|_| defaulting.one_of(&["List"]))?;
            constraints.items().try_for_each(|it| {
                it.get("maxSkew").within(1..=i32::MAX)?;
                it.get("topologyKey").required()?;
                it.get("whenUnsatisfiable").one_of(&["DoNotSchedule", "ScheduleAnyway"]).map(drop)
            })
        }
        "NodeAffinity" => {
            let required =
                "addedAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
            let preferred =
                args.get("addedAffinity.preferredDuringSchedulingIgnoredDuringExecution");
            // A preference with no weight is not looked at.
            let weighed = preferred.items().filter(|it| it.get("weight").within(0..=0).is_err());
            let terms = args.get(required).items().chain(weighed.map(|it| it.get("preference")));
            let operators = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
            let mut expressions = terms.flat_map(|term| term.get("matchExpressions").items());
            expressions.try_for_each(|it| it.get("operator").one_of(&operators).map(drop))
        }
        _ => Ok(()),
    }
}

const VERSION: &str = "kubescheduler.config.k8s.io/v1";
const PLUGINS: &str = "DefaultBinder DefaultPreemption DynamicResources ImageLocality \
    InterPodAffinity NodeAffinity NodeName NodePorts NodeResourcesBalancedAllocation \
    NodeResourcesFit NodeUnschedulable NodeVolumeLimits PodTopologySpread PrioritySort \
    SchedulingGates TaintToleration VolumeBinding VolumeRestrictions VolumeZone";
