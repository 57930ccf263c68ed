//! The parts of a rule that a preset stands for.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use super::probes::{Certificates, ServerProbe};
use super::reload::GuardedReload;
use super::server::Server;
use super::validator::Validator;
use super::{Preset, Reload, ReloadProof, caddy, mariadb, prometheus, redis};
use crate::probe::Verify;
use crate::probe::metric::MetricProbe;
use crate::probe::ports::Ports;
use crate::probe::workers::WorkersProbe;
use crate::reload::Step;
use crate::reload::signal::SignalReload;
use crate::targets::Target;

pub struct Parts {
    server: Rc<Server>,
    ports: Rc<Ports>,
    admin: caddy::Admin,
    limits: Limits,
}

pub struct Limits {
    /// For a check or a reload.
    pub command: Duration,
    /// For one attempt of a probe.
    pub attempt: Duration,
    /// How long new workers have to live.
    pub worker_age: Duration,
}

impl Parts {
    /// `command` is what `afresh run` starts, and empty for `afresh watch`.
    pub fn new(
        preset: &'static Preset,
        command: &[OsString],
        target: &dyn Target,
        is_staged: bool,
        limits: Limits,
    ) -> Self {
        let (presence, is_selected_by_name) = (target.presence(), target.is_selected_by_name());
        let is_in_other_container = target.is_in_other_container();
        let server = Rc::new(Server {
            preset,
            command: command.to_vec(),
            presence,
            is_selected_by_name,
            is_in_other_container,
            is_staged,
        });
        let ports = Rc::new(Ports::new(preset.preamble, limits.attempt));
        Self { admin: caddy::Admin::new(server.clone()), server, ports, limits }
    }

    pub fn validator(&self) -> Option<Rc<dyn Step>> {
        Some(Rc::new(Validator::new(self.server.clone(), self.ports.clone(), self.limits.command)?))
    }

    /// `signal` sends [`Preset::signal`].
    pub fn reload(
        &self,
        signal: Option<Rc<SignalReload>>,
        has_fallback: bool,
    ) -> Option<Rc<dyn Step>> {
        let (server, timeout) = (self.server.clone(), self.limits.command);
        let step: Rc<dyn Step> = match server.preset.reload {
            Reload::Signal(_) | Reload::MasterSignal(..) => signal?,
            Reload::Caddy => Rc::new(caddy::Load::new(self.admin.clone(), timeout)),
            Reload::MariaDb => Rc::new(mariadb::FlushSsl::new(server.clone(), timeout)),
            Reload::Redis => Rc::new(redis::SetAgain::new(server.clone(), timeout)),
        };
        Some(Rc::new(GuardedReload { server, step, has_fallback }))
    }

    pub fn probes(&self) -> Vec<Rc<dyn Verify>> {
        let (server, attempt) = (&self.server, self.limits.attempt);
        let reload_proof = server.preset.reload_proof.map(|reload_proof| match reload_proof {
            ReloadProof::Workers => self.server_probe(WorkersProbe::new(self.limits.worker_age)),
            ReloadProof::CaddyLoads => {
                self.server_probe(MetricProbe::new(self.admin.clone(), caddy::loads(), attempt))
            }
            ReloadProof::PrometheusLoads => {
                let page = prometheus::Metrics::new(server.clone());
                self.server_probe(MetricProbe::new(page, prometheus::loads(), attempt))
            }
        });
        let certificates = Certificates { server: server.clone(), ports: self.ports.clone() };
        reload_proof.into_iter().chain([Rc::new(certificates) as _]).collect()
    }

    fn server_probe(&self, probe: impl Verify + 'static) -> Rc<dyn Verify> {
        Rc::new(ServerProbe { server: self.server.clone(), probe })
    }
}
