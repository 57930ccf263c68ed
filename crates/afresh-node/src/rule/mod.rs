//! From a service to its rule: one set of files for each group.

mod checks;
mod probes;
mod reads;

use std::rc::Rc;
use std::time::Duration;

use afresh_core::{Input, Observation, Role, Spec};
use afresh_engine::driver::{FileSet, Rule};
use afresh_rules::{Finding, LoadMode};
pub use checks::validate;
use rustix::fs::{Access, access};

use self::checks::{GroupCheck, ServiceReady};
use self::probes::GroupProbe;
use super::discovery::{Group, endpoints};
use super::knowledge::{Kind, Release, ReloadProof};
use super::options::Consent;
use super::restart::{RestartPermit, ServiceTarget};
use super::service::Service;
use super::state::ServiceFiles;
use super::validate::check_group;

/// All that a rule is built from. When it changes, the rule is replaced.
#[derive(PartialEq)]
pub struct RuleInputs {
    pub sets: Vec<(Group, Vec<Input>)>,
    has_probe: bool,
    /// Validation depends on the release.
    release: Option<Release>,
}

impl RuleInputs {
    pub fn of(files: &ServiceFiles) -> Self {
        let sets = files.plan.groups.iter().map(|group| (group.clone(), inputs(files, group)));
        let program = files.plan.program();
        let has_probe = endpoints::health(program).is_some();
        Self { sets: sets.collect(), has_probe, release: program.release }
    }

    pub fn rule(&self, service: &Rc<Service>, permit: &Rc<RestartPermit>) -> Rule {
        let args = &service.node.args;
        let target = Rc::new(ServiceTarget { service: service.clone(), permit: permit.clone() });
        Rule {
            name: service.title.clone(),
            preset: None,
            target: Some(target.clone()),
            sets: self
                .sets
                .iter()
                .map(|(group, inputs)| file_set(service, group, inputs))
                .collect(),
            stage: None,
            ready: Some(Rc::new(ServiceReady(service.clone()))),
            permits: vec![permit.clone()],
            drain: None,
            rollback: Some(target),
            pacing: args.pacing(),
            windows: args.pacing.window.clone(),
            on_problem: args.alerting.hook(Duration::from_secs(30)),
            start_timeout: args.start_timeout,
            min_healthy: Duration::from_secs(2),
            before_expiry: args.pacing.before_expiry,
            in_target: false,
            catch_up: args.pacing.catch_up || args.once,
        }
    }
}

/// The warnings and rollback notes to show in the rule's status.
pub fn findings(files: &ServiceFiles, rolls_back: bool) -> Vec<Finding> {
    let mut findings = Vec::from_iter(files.plan.warnings.iter().cloned().map(Finding::Doubtful));
    for group in files.plan.groups.iter().filter(|group| group.kind.is_config()) {
        let checked = group.read();
        let warnings =
            checked.and_then(|version| check_group(group, &version, files.plan.program()));
        findings.extend(warnings.into_iter().flatten().map(Finding::Doubtful));
    }
    let restorable = files.plan.groups.iter().filter(|group| rolls_back && group.may_roll_back());
    for path in restorable.flat_map(Group::paths) {
        if path.parent().is_some_and(|directory| access(directory, Access::WRITE_OK).is_err()) {
            let path = path.display();
            let text =
                format!("--rollback cannot restore {path}; let afresh write to its directory");
            findings.push(Finding::Doubtful(text));
        }
    }
    if let Some(rollback) = files.rollback_in_force() {
        let kept = files.rejected(&rollback);
        findings.extend(rollback.restored.keys().map(|path| {
            let (path, kept) = (path.display(), kept.display());
            Finding::RolledBack(format!(
                "{path} was rolled back; the rejected version is in {kept}, with the log; other restarts wait until you mend {path}, or `touch` it to keep it as it is"
            ))
        }));
    }
    findings
}

pub fn spec(group: &Group, inputs: &[Input]) -> Spec {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let (keys, signatures) = (provider.key_provider, provider.signature_verification_algorithms);
    Spec {
        keep_bytes: group.kind.is_parsed(),
        keys: Some(keys),
        signatures: Some(signatures),
        holds: true,
        ..Spec::new(inputs.to_vec())
    }
}

fn file_set(service: &Rc<Service>, group: &Group, inputs: &[Input]) -> FileSet {
    let check = Rc::new(GroupCheck { service: service.clone(), group: group.clone() });
    let has_metrics = service.node.api.has_credentials.get();
    let seconds = match group.probe() {
        // The API server polls these once a minute, and may take some time over them.
        Some(ReloadProof::Metrics("authentication" | "encryption")) if has_metrics => 150,
        Some(ReloadProof::Read(_)) | None => 1,
        Some(_) => 10,
    };
    let withheld = service.node.args.lacks_consent(&service.plan().owner, group).map(|lack| match lack {
        Consent::Sensitive(class) => format!(
            "it has to be rotated in order across nodes, so restart the {} yourself, as with `afresh ctl restart`, or pass --restart-for {class}",
            service.plan().owner.noun()
        ),
        Consent::Unit(kind) => {
            format!("run `systemctl restart {}`, or pass --restart-units {kind}", service.title)
        }
    });
    FileSet {
        name: group.name(),
        spec: Spec { poll: service.node.args.pacing.poll, ..spec(group, inputs) },
        load_mode: if group.proof().is_some() { LoadMode::ByItself } else { LoadMode::AtStart },
        reloads: Vec::new(),
        restart: withheld.is_none(),
        environment: None,
        withheld,
        validate: group.kind.is_parsed().then_some(check),
        verify: Vec::from_iter(GroupProbe::of(service, group).map(|proof| Rc::new(proof) as _)),
        verify_timeout: Duration::from_secs(seconds),
        is_known: true,
        keeps_copy: group.may_roll_back(),
    }
}

/// Reads certificates as TLS material, so that they show their expiry and are held back until they
/// are valid. afresh's parser is stricter than Go's, so files that only the component accepts stay
/// opaque.
fn inputs(files: &ServiceFiles, group: &Group) -> Vec<Input> {
    let roles: &[Role] = match group.kind {
        Kind::Pair | Kind::SigningPair => &[Role::Cert, Role::Key],
        Kind::Ca => &[Role::Ca],
        Kind::Unknown => &[Role::File],
        _ => &[Role::Opaque],
    };
    let inputs = group.inputs(roles);
    let only_go_accepts = matches!(roles[0], Role::Cert | Role::Ca)
        && matches!(afresh_core::read_once(&spec(group, &inputs)), Observation::Invalid(_))
        && group.read().is_ok_and(|it| validate(files, group, &it).is_ok());
    if only_go_accepts { group.inputs(&[Role::Opaque]) } else { inputs }
}
