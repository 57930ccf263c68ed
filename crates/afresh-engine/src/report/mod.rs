//! Reporting: the log, `/status`, metrics and Kubernetes Events.

mod alerts;
pub mod history;
pub mod log;
mod metrics;
mod registry;
#[cfg(test)]
mod samples;
mod server;
pub mod serving;
pub mod table;
pub mod text;
mod wording;

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use afresh_rules::status::{Notice, RuleStatus};
use async_trait::async_trait;
use tracing::Level;

use self::alerts::Alerts;
use self::history::History;
use self::registry::{Lister, Registry};
pub use self::wording::NoticeText;
use crate::failure::Failure;
use crate::options::Reporting;
use crate::process::hook::Hook;
use crate::systemd::{self, Phase};

/// Records what happens to rules as Kubernetes Events.
#[async_trait(?Send)]
pub trait Events {
    /// Queues an Event, if `wording` has one.
    fn record(&self, rule: &str, wording: &NoticeText);

    /// Waits briefly for queued Events to be sent.
    async fn flush(&self);
}

/// Where all rules of this process report. No call blocks or waits for the network.
#[derive(Clone, Default)]
pub struct Reporter {
    registry: Rc<RefCell<Registry>>,
    alerts: Rc<Alerts>,
    history: Option<Rc<History>>,
    events: Option<Rc<dyn Events>>,
}

impl Reporter {
    /// Binds the status port and starts the tasks that serve it.
    pub fn start(options: &Reporting, events: Option<Rc<dyn Events>>) -> Result<Self, Failure> {
        // A dry run often runs beside the real afresh, which has the port. It must also leave no
        // trace.
        if options.dry_run {
            return Ok(Self::default());
        }
        let reporter = Self { events, ..Self::default() };
        if let Some(address) = options.status_addr {
            server::start(address, reporter.registry.clone())?;
        }
        if let Some(manager) = systemd::manager() {
            let registry = reporter.registry.clone();
            manager.start_reporting(move || registry.borrow().summary());
        }
        Ok(reporter)
    }

    /// For the rules that join from here on.
    pub fn keep_history(&mut self, state_dir: &Path) {
        self.history = Some(History::new(state_dir));
    }

    pub fn rule(&self, name: &str, on_problem: Option<Rc<Hook>>) -> RuleReporter {
        self.alerts.join(name, on_problem);
        self.registry.borrow_mut().join(name);
        RuleReporter(Rc::new(Member {
            name: name.to_owned(),
            reporter: self.clone(),
            lister: OnceCell::new(),
        }))
    }

    /// Every rule has read its files once: `/readyz` answers 200, and systemd is told.
    pub fn ready(&self) {
        self.has_read_files();
        systemd::manager().inspect(|manager| manager.enter(Phase::Ready));
    }

    /// Only makes `/readyz` answer 200. A wrapper tells systemd later, once its program is ready.
    pub fn has_read_files(&self) {
        self.registry.borrow_mut().ready = true;
    }

    pub async fn flush_history(&self) {
        if let Some(history) = &self.history {
            history.flush().await;
        }
    }

    /// Gives the history, alerts and Events a moment to leave before the process exits.
    pub async fn flush(&self) {
        tokio::join!(self.flush_history(), self.alerts.flush());
        if let Some(events) = &self.events {
            events.flush().await;
        }
    }
}

/// Dropping the last clone takes the rule out of the status and the metrics.
#[derive(Clone)]
pub struct RuleReporter(Rc<Member>);

impl RuleReporter {
    pub fn publish(&self, status: RuleStatus) {
        self.0.reporter.alerts.publish(&self.0.name, &status);
        self.0.reporter.registry.borrow_mut().publish(&self.0.name, status);
        systemd::manager().inspect(|manager| manager.changed.notify_one());
    }

    pub fn set_lister(&self, lister: impl Fn(&mut RuleStatus) + 'static) {
        let lister = self.0.lister.get_or_init(|| Rc::new(lister)).clone();
        self.0.reporter.registry.borrow_mut().set_lister(&self.0.name, lister);
    }

    pub fn with_lists(&self, mut status: RuleStatus) -> RuleStatus {
        self.0.lister.get().into_iter().for_each(|add_lists| add_lists(&mut status));
        status
    }

    /// Logs it, counts it, and records it in the history and as an Event.
    pub fn notice(&self, notice: Notice) {
        let (rule, reporter) = (self.0.name.as_str(), &self.0.reporter);
        if let Notice::Acted(acted) = &notice {
            reporter.registry.borrow_mut().count(rule, acted.action, acted.result);
        }
        reporter.history.iter().for_each(|history| history.record(rule, &notice));
        let wording = NoticeText::from(notice);
        match wording.level {
            Level::INFO => tracing::info!(rule, "{}", wording.message),
            Level::WARN => tracing::warn!(rule, "{}", wording.message),
            _ => tracing::error!(rule, "{}", wording.message),
        }
        if let Some(events) = &reporter.events {
            events.record(rule, &wording);
        }
    }
}

struct Member {
    name: String,
    reporter: Reporter,
    lister: OnceCell<Lister>,
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.reporter.registry.borrow_mut().leave(&self.name) {
            self.reporter.alerts.leave(&self.name);
            systemd::manager().inspect(|manager| manager.changed.notify_one());
        }
    }
}
