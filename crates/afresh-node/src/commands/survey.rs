//! Reads everything that is needed to build a node's rules, on a blocking thread.

use std::path::PathBuf;

use afresh_engine::blocking;
use afresh_engine::failure::Failure;
use afresh_rules::Finding;

use crate::discovery::{Discovery, Plan, discover};
use crate::rule::{self, RuleInputs};
use crate::service::Node;
use crate::state::ServiceFiles;

pub struct Survey {
    pub services: Vec<SurveyedService>,
    /// The manifests, and the configs.
    pub sources: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
    pub is_staging: bool,
}

pub struct SurveyedService {
    pub files: ServiceFiles,
    pub rule_inputs: RuleInputs,
    pub findings: Vec<Finding>,
    pub is_rollback_confirmed: bool,
}

pub async fn survey(node: &Node, previous: Vec<Plan>) -> Result<Survey, Failure> {
    let (args, kubeconfig) = (node.args.clone(), node.api.kubeconfig.clone());
    node.api.has_credentials.set(blocking::run(|| kubeconfig.is_none_or(|it| it.exists())).await);
    let read = move || {
        let Discovery { plans, warnings, errors, is_staging } =
            discover(&args.manifests, &previous)?;
        let configs = plans.iter().flat_map(|plan| &plan.groups).filter(|it| it.kind.is_config());
        let configs = configs.map(|it| it.files[0].host.clone()).filter(|path| path.is_file());
        let manifests = Some(args.manifests.clone()).filter(|directory| directory.exists());
        let sources = manifests.into_iter().chain(configs).collect();
        let services = plans.into_iter().map(|plan| ServiceFiles::new(plan, &args)).map(|files| {
            let findings = rule::findings(&files, args.rollback);
            SurveyedService {
                rule_inputs: RuleInputs::of(&files),
                findings,
                is_rollback_confirmed: files.is_rollback_confirmed(),
                files,
            }
        });
        Ok(Survey { services: services.collect(), sources, warnings, errors, is_staging })
    };
    blocking::run(read).await.map_err(|error: std::io::Error| {
        failure!(
            "cannot list {}: {error}; run as root, with the kubelet's staticPodPath as --manifests",
            node.args.manifests.display()
        )
    })
}
