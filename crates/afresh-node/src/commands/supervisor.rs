//! Keeps one rule running for each service, as manifests, units and configs come and go.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afresh_core::{Input, Role, Spec, Watch};
use afresh_engine::driver::{Engine, RuleHandle};
use afresh_engine::failure::Failure;
use afresh_engine::permit::Permit;
use afresh_engine::private_file::write_private;
use afresh_engine::report::Reporter;
use afresh_engine::{blocking, control};
use afresh_kube::events::Events;
use afresh_kube::lease;
use afresh_rules::status::State;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout, timeout_at};

use super::survey::{Survey, SurveyedService, survey};
use crate::discovery::{Owner, endpoints};
use crate::host::lock::Lock;
use crate::restart::RestartPermit;
use crate::rule::RuleInputs;
use crate::service::{self, Node, Service};
use crate::state::{self, cannot_write};

pub struct Supervisor {
    node: Rc<Node>,
    engine: Rc<Engine>,
    client: Option<kube::Client>,
    services: BTreeMap<String, Managed>,
    /// Errors about manifests that cannot be read.
    pub errors: Vec<String>,
    /// The warnings that have been logged and still apply.
    warnings: Vec<String>,
    /// Watches the manifests and the configs.
    watch: Option<(Vec<PathBuf>, Watch)>,
    hints: Arc<Notify>,
    /// A service was in the middle of a restart, so its rule could not be brought up to date.
    postponed: bool,
    refreshed: Instant,
}

pub struct Managed {
    pub service: Rc<Service>,
    pub permit: Rc<RestartPermit>,
    pub rule: Rc<RuleHandle>,
    rule_inputs: RuleInputs,
    follower: JoinHandle<()>,
}

impl Supervisor {
    pub async fn start(node: Rc<Node>) -> Result<Self, Failure> {
        let args = &node.args;
        let found = survey(&node, Vec::new()).await?;
        let turn_lock = state::turn_lock(&args.state_dir());
        Lock::try_take(turn_lock.clone())
            .await
            .map_err(|error| cannot_write(&turn_lock, &error))?;
        if !args.once {
            let marker = state::reading_marker(&args.state_dir());
            let watch = move || {
                write_private(&marker, b"").ok()?;
                afresh_core::discount_reads_during(&marker)
            };
            blocking::run(watch).await;
        }
        let client = cluster_client(&node).await?;
        let events =
            args.reporting.kube_events.then(|| Events::on_node(client.clone(), &node.name));
        let reporter = Reporter::start(&args.reporting, events.transpose()?.map(|it| it as _))?;
        let engine = Rc::new(Engine::open(reporter, Some(args.state_dir())).await);
        let mut supervisor = Self {
            node,
            engine,
            client,
            services: BTreeMap::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            watch: None,
            hints: Arc::default(),
            postponed: false,
            refreshed: Instant::now(),
        };
        supervisor.apply(found).await?;
        // The control socket belongs to the agent, which may run at the same time as `--once`.
        if !supervisor.node.args.once {
            control::serve(&supervisor.engine, None).await;
        }
        let baselines = supervisor.services().map(async |managed| {
            managed.rule.first_read().await;
            managed.rule.saved().await;
        });
        let _ = timeout(FIRST_READ, join_all(baselines)).await;
        supervisor.engine.reporter.ready();
        Ok(supervisor)
    }

    pub fn services(&self) -> impl Iterator<Item = &Managed> {
        self.services.values()
    }

    /// Waits for a file event or the next poll, and reads the manifests. The read may hang.
    pub async fn next_survey(&self) -> Result<Survey, Failure> {
        let poll = self.node.args.pacing.poll;
        let period = if self.postponed { poll.min(Duration::from_secs(1)) } else { poll };
        if timeout_at((self.refreshed + period).into(), self.hints.notified()).await.is_ok() {
            // A manifest that is rewritten in place is empty for a moment.
            sleep(Duration::from_millis(50)).await;
        }
        survey(
            &self.node,
            self.services().map(|managed| (*managed.service.plan()).clone()).collect(),
        )
        .await
    }

    /// A failure leaves the rules as they are.
    pub async fn refresh(&mut self, found: Result<Survey, Failure>) {
        self.refreshed = Instant::now();
        if let Err(failure) = async { self.apply(found?).await }.await {
            self.warn(vec![failure.to_string()]);
        }
    }

    /// A restart that is cut short here is finished by the next start.
    pub async fn stop(self) {
        self.services().for_each(|managed| managed.rule.wind_down());
        // An API server that is left between TERM and KILL stays down for a minute.
        let deadline = Instant::now() + self.node.args.drain + LAST_STOP;
        while self.services().any(|it| it.service.activity.stopping.get())
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(50)).await;
        }
        join_all(self.services().map(|managed| managed.rule.stop())).await;
        self.engine.reporter.flush().await;
    }

    async fn apply(&mut self, found: Survey) -> Result<(), Failure> {
        self.watch_sources(found.sources);
        self.warn([found.warnings, found.errors.clone()].concat());
        self.errors = found.errors;
        self.postponed = false;
        let plans = || found.services.iter().map(|service| &service.files.plan);
        let is_gone = |title: &String, managed: &mut Managed| {
            let gone = plans().all(|plan| plan.title() != *title);
            self.postponed |= gone && managed.permit.is_taken();
            gone && !managed.permit.is_taken()
        };
        for (title, managed) in Vec::from_iter(self.services.extract_if(.., is_gone)) {
            match managed.service.plan().owner {
                Owner::Pod(_) => tracing::info!(
                    rule = title,
                    "its manifest is gone, or no longer asks for afresh"
                ),
                Owner::Unit(_) => tracing::info!(rule = title, "its unit has been stopped"),
            }
            managed.rule.stop().await;
        }
        let api_server = plans().find_map(|plan| endpoints::advertised(plan.program()));
        for SurveyedService { files, rule_inputs, findings, is_rollback_confirmed } in
            found.services
        {
            let title = files.plan.title();
            let managed = match self.services.remove(&title) {
                Some(managed) => {
                    managed.service.files.replace(files);
                    self.update(managed, rule_inputs).await
                }
                None => self.adopt(self.node.add(files), rule_inputs, api_server)?,
            };
            managed.rule.set_findings(findings);
            // The content is unchanged, so the rule would not lift its halt in the Lease by itself.
            if is_rollback_confirmed && managed.is_halted_but_healthy() {
                managed.permit.recovered().await;
            }
            self.services.insert(title, managed);
        }
        Ok(())
    }

    fn adopt(
        &self,
        service: Rc<Service>,
        rule_inputs: RuleInputs,
        api_server: Option<SocketAddr>,
    ) -> Result<Managed, Failure> {
        let lease = self.node.args.lease().zip(self.client.clone());
        let lease = lease.map(|(name, client)| {
            lease::for_node(name, &service.title, client, &self.node.name, api_server)
        });
        let permit = RestartPermit::new(service.clone(), lease.transpose()?);
        let follower = spawn_local(service::follow(service.clone()));
        let files: usize = rule_inputs.sets.iter().map(|(group, _)| group.files.len()).sum();
        let kind = if service.plan().owner.unit().is_some() { "unit" } else { "static pod" };
        tracing::info!(rule = service.title, files, "following a {kind}");
        Ok(Managed {
            rule: self.spawn(&rule_inputs, &service, &permit),
            service,
            permit,
            rule_inputs,
            follower,
        })
    }

    async fn update(&mut self, mut managed: Managed, rule_inputs: RuleInputs) -> Managed {
        self.postponed |= managed.permit.is_taken();
        if rule_inputs != managed.rule_inputs && !managed.permit.is_taken() {
            managed.rule.stop().await;
            managed.rule = self.spawn(&rule_inputs, &managed.service, &managed.permit);
            managed.rule_inputs = rule_inputs;
        }
        managed
    }

    fn spawn(
        &self,
        rule_inputs: &RuleInputs,
        service: &Rc<Service>,
        permit: &Rc<RestartPermit>,
    ) -> Rc<RuleHandle> {
        let rule = self.engine.spawn(rule_inputs.rule(service, permit));
        service.rule.replace(Rc::downgrade(&rule));
        rule
    }

    /// File events only speed things up: the next poll would find the same changes.
    fn watch_sources(&mut self, paths: Vec<PathBuf>) {
        if self.watch.as_ref().is_none_or(|(watched, _)| *watched != paths) {
            let inputs = paths.iter().map(|path| Input::new(path, Role::Opaque)).collect();
            let spec = Spec { poll: self.node.args.pacing.poll, ..Spec::new(inputs) };
            let hints = self.hints.clone();
            self.watch = Some((paths, afresh_core::watch(spec, move |_| hints.notify_one())));
        }
    }

    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
    }
}

impl Managed {
    fn is_halted_but_healthy(&self) -> bool {
        let status = self.rule.status();
        status.halted && status.state < State::Pending && self.service.was_ready.get()
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        self.follower.abort();
    }
}

/// `None` if neither the Lease nor Events need a client.
pub async fn cluster_client(node: &Node) -> Result<Option<kube::Client>, Failure> {
    let remedy = match (node.args.lease(), node.args.reporting.kube_events) {
        (_, true) => "--kube-events needs the API, so give --kubeconfig",
        (Some(_), false) => "the Lease needs the API, so give --kubeconfig or --no-lease",
        (None, false) => return Ok(None),
    };
    node.api.cluster().await.map(Some).map_err(|cause| failure!("{cause}; {remedy}"))
}

const FIRST_READ: Duration = Duration::from_secs(10);
const LAST_STOP: Duration = Duration::from_secs(2);
