//! Builds a rule from the flags that `run` and `watch` share.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use afresh_core::{Input, Role, Spec};
use afresh_engine::drain::Drain;
use afresh_engine::driver::{FileSet, Rule};
use afresh_engine::environment::Environment;
use afresh_engine::failure::Failure;
use afresh_engine::options::values::{ReadySpec, VerifySpec};
use afresh_engine::options::{Actions, Alerting, Checks, Files, PacingOptions};
use afresh_engine::preset;
use afresh_engine::probe::metric::MetricProbe;
use afresh_engine::probe::network::NetworkReady;
use afresh_engine::probe::tls::TlsProbe;
use afresh_engine::probe::workers::WorkersProbe;
use afresh_engine::probe::{Ready, Verify};
use afresh_engine::process::CommandLine;
use afresh_engine::process::hook::Hook;
use afresh_engine::reload::Step;
use afresh_engine::reload::signal::SignalReload;
use afresh_engine::reload::url::UrlReload;
use afresh_engine::stage::Stage;
use afresh_engine::targets::Target;
use afresh_rules::LoadMode;

use super::{cluster, requirements};

/// The name of the one rule that flags describe.
pub const DEFAULT_RULE: &str = "default";

pub struct Parts<'a> {
    pub name: &'a str,
    pub target: Option<Rc<dyn Target>>,
    /// What `afresh run` starts. Empty for `afresh watch`.
    pub command: &'a [OsString],
    pub environment: Option<Rc<Environment>>,
    pub files: &'a Files,
    pub actions: &'a Actions,
    pub checks: &'a Checks,
    pub pacing: &'a PacingOptions,
    pub alerting: &'a Alerting,
    pub restart: bool,
}

impl Parts<'_> {
    /// The rule and, if it has one, its signal. `--ready notify` is left to the caller.
    pub fn assemble(self) -> Result<(Rule, Option<Rc<SignalReload>>), Failure> {
        let Self {
            name,
            target,
            command,
            environment,
            files,
            actions,
            checks,
            pacing,
            alerting,
            restart,
        } = self;
        let timeout = checks.timeout;
        let exec = |flag, line: &CommandLine| Rc::new(Hook::new(flag, line.clone(), timeout));
        let signal = actions.reload_signal().zip(target.as_ref());
        let signal = signal
            .map(|(signal, target)| Rc::new(SignalReload::new(signal, target.presence(), restart)));

        let attempt = timeout.min(NETWORK_PROBE);
        // New workers have to reach this age before the reload times out.
        let worker_age = checks.min_healthy.min(timeout / 2);
        let preset = actions.preset.zip(target.as_ref()).map(|(preset, target)| {
            let limits = preset::Limits { command: timeout, attempt, worker_age };
            preset::Parts::new(preset, command, &**target, files.stage.is_some(), limits)
        });

        // The command goes first, since it may prepare what the others make the target read.
        let mut reloads: Vec<Rc<dyn Step>> = Vec::new();
        reloads.extend(actions.exec.iter().map(|line| exec("--exec", line) as _));
        match preset.as_ref().filter(|_| !actions.names_reload()) {
            Some(preset) => reloads.extend(preset.reload(signal.clone(), restart)),
            None => reloads.extend(signal.iter().map(|signal| signal.clone() as _)),
        }
        reloads
            .extend(actions.reload_url.clone().map(|url| Rc::new(UrlReload { url, timeout }) as _));

        let verify = checks.verify.iter().map(|probe| match probe.clone() {
            VerifySpec::Tls { address, starttls, sni } => {
                Rc::new(TlsProbe { address, starttls, sni, timeout: attempt }) as _
            }
            VerifySpec::Workers => Rc::new(WorkersProbe::new(worker_age)) as _,
            VerifySpec::Metric(url, series) => Rc::new(MetricProbe::new(url, series, attempt)) as _,
            VerifySpec::Exec(line) => exec("--verify", &line) as Rc<dyn Verify>,
        });
        let verify = match preset.as_ref().filter(|_| checks.verify.is_empty()) {
            Some(preset) => preset.probes(),
            None => verify.collect(),
        };
        let validate = checks.validate.as_ref().map(|line| exec("--validate", line) as _);
        let validate = validate.or_else(|| preset.as_ref()?.validator());
        let ready: Option<Rc<dyn Ready>> = match checks.ready.clone() {
            Some(ReadySpec::Http(url)) => Some(Rc::new(NetworkReady::Http(url, attempt))),
            Some(ReadySpec::Tcp(address)) => Some(Rc::new(NetworkReady::Tcp(address, attempt))),
            Some(ReadySpec::Exec(line)) => Some(exec("--ready", &line)),
            Some(ReadySpec::Notify) | None => None,
        };
        let mut spec = spec(files, pacing.poll);
        spec.inputs.extend(environment.iter().flat_map(|it| it.inputs()));
        requirements::add(&mut spec, checks)?;
        let stage =
            files.stage.as_ref().map(|path| Rc::new(Stage::new(path, &spec, &files.stage_link)));
        let set = FileSet {
            name: "files".to_owned(),
            spec,
            load_mode: match (reloads.is_empty(), restart) {
                (false, _) => LoadMode::OnReload,
                (true, true) => LoadMode::AtStart,
                (true, false) => LoadMode::ByItself,
            },
            reloads,
            restart,
            validate,
            verify,
            verify_timeout: timeout,
            environment,
            withheld: None,
            is_known: false,
            keeps_copy: false,
        };
        let permits = pacing.lease.iter().map(|lease| cluster::lease(lease, name));
        // The permissions for a Lease include reading pods.
        let drain = |duration| Drain {
            duration,
            pod: pacing.lease.as_ref().and_then(|_| cluster::own_pod()),
        };
        let rule = Rule {
            name: name.to_owned(),
            preset: actions.preset.map(|preset| preset.name),
            target,
            sets: vec![set],
            stage,
            ready,
            permits: permits.collect::<Result<_, _>>()?,
            drain: actions.drain.map(drain),
            pacing: pacing.pacing(),
            windows: pacing.window.clone(),
            on_problem: alerting.hook(timeout),
            start_timeout: checks.start_timeout,
            min_healthy: checks.min_healthy,
            in_target: false,
            catch_up: pacing.catch_up,
            before_expiry: pacing.before_expiry,
            rollback: None,
        };
        Ok((rule, signal))
    }
}

fn spec(files: &Files, poll: Duration) -> Spec {
    let roles = [
        (files.file.as_slice(), Role::File),
        (&files.cert, Role::Cert),
        (&files.key, Role::Key),
        (&files.ca, Role::Ca),
        (&files.token_file, Role::Token),
        (&files.password_file, Role::Password),
    ];
    // A linked directory replaces its source, so it gets all of the source's files, and may start
    // empty.
    let is_linked = !files.stage_link.is_empty();
    let input = |path, role| match role {
        Role::File if is_linked => Input { optional: true, ..Input::pattern(path, role) },
        Role::File if !files.may_be_absent => Input::pattern(path, role),
        _ => Input { optional: files.may_be_absent, ..Input::new(path, role) },
    };
    let inputs =
        roles.iter().flat_map(|&(paths, role)| paths.iter().map(move |it| input(it, role)));
    let provider = rustls::crypto::CryptoProvider::get_default();
    let keys = provider.map(|provider| provider.key_provider);
    let signatures = provider.map(|provider| provider.signature_verification_algorithms);
    Spec {
        poll,
        keys,
        signatures,
        holds: true,
        is_staged: files.stage.is_some(),
        lists_all: is_linked,
        ..Spec::new(inputs.collect())
    }
}

/// The time limit for one attempt of a network probe. Attempts are repeated, so a hung one must not
/// use up `--timeout`.
const NETWORK_PROBE: Duration = Duration::from_secs(5);
