//! Reporting: the log, `/status`, metrics and Kubernetes Events.

mod alerts;
mod board;
#[cfg(feature = "kube")]
mod events;
pub mod history;
pub mod log;
mod metrics;
#[cfg(test)]
mod samples;
mod server;
pub mod systemd;
pub mod table;
pub mod text;
mod wording;

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use afresh_rules::status::{Notice, RuleStatus};
use tracing::Level;

use self::alerts::Alerts;
use self::board::{Board, Lister};
#[cfg(feature = "kube")]
use self::events::Events;
use self::history::History;
use self::wording::Wording;
use crate::cli::options::Reporting;
use crate::failure::Failure;
use crate::process::hook::Hook;

/// Where all rules of this process report. No call blocks or waits for the network.
#[derive(Clone, Default)]
pub struct Reporter {
    board: Rc<RefCell<Board>>,
    alerts: Rc<Alerts>,
    history: Option<Rc<History>>,
    #[cfg(feature = "kube")]
    events: Option<Rc<Events>>,
}

impl Reporter {
    /// Binds the status port and starts the tasks that serve it.
    pub fn start(options: &Reporting) -> Result<Self, Failure> {
        #[cfg(not(feature = "kube"))]
        if options.kube_events {
            return Err(Failure::usage(
                "--kube-events: this afresh was built without Kubernetes support; \
                 build it with the feature `kube`",
            ));
        }
        let reporter = Self {
            #[cfg(feature = "kube")]
            events: options.kube_events.then(|| Events::on_pod(options)).transpose()?,
            ..Self::default()
        };
        reporter.serve(options)
    }

    /// Whether [`start`](Self::start) would work, the port apart. It sends no request.
    pub fn check(options: &Reporting) -> Result<(), Failure> {
        Self::start(&Reporting { status_addr: None, ..options.clone() }).map(drop)
    }

    /// Like [`start`](Self::start), with Events recorded on the Node.
    #[cfg(feature = "kube")]
    pub fn start_on_node(
        options: &Reporting,
        client: Option<kube::Client>,
        node: &str,
    ) -> Result<Self, Failure> {
        let events = options.kube_events.then(|| Events::on_node(client, node)).transpose()?;
        Self { events, ..Self::default() }.serve(options)
    }

    /// For the rules that join from here on.
    pub fn keep_history(&mut self, state_dir: &Path) {
        self.history = Some(History::new(state_dir));
    }

    pub fn rule(&self, name: &str, on_problem: Option<Rc<Hook>>) -> RuleReporter {
        self.alerts.join(name, on_problem);
        self.board.borrow_mut().join(name);
        RuleReporter(Rc::new(Member {
            name: name.to_owned(),
            reporter: self.clone(),
            lister: OnceCell::new(),
        }))
    }

    /// Every rule has read its files once: `/readyz` answers 200, and systemd is told.
    pub fn ready(&self) {
        if !std::mem::replace(&mut self.board.borrow_mut().ready, true) {
            systemd::notify_ready();
        }
    }

    pub async fn flush_history(&self) {
        if let Some(history) = &self.history {
            history.flush().await;
        }
    }

    /// Gives the history, alerts and Events a moment to leave before the process exits.
    pub async fn flush(&self) {
        tokio::join!(self.flush_history(), self.alerts.flush());
        #[cfg(feature = "kube")]
        if let Some(events) = &self.events {
            events.flush().await;
        }
    }

    fn serve(self, options: &Reporting) -> Result<Self, Failure> {
        // A dry run is often made beside the real one, which has the port, and it leaves no trace.
        if options.dry_run {
            return Ok(Self::default());
        }
        if let Some(address) = options.status_addr {
            server::start(address, self.board.clone())?;
        }
        Ok(self)
    }
}

/// Dropping the last clone takes the rule out of the status and the metrics.
#[derive(Clone)]
pub struct RuleReporter(Rc<Member>);

impl RuleReporter {
    pub fn publish(&self, status: RuleStatus) {
        self.0.reporter.alerts.publish(&self.0.name, &status);
        self.0.reporter.board.borrow_mut().publish(&self.0.name, status);
    }

    pub fn add_lists_by(&self, lister: impl Fn(&mut RuleStatus) + 'static) {
        let lister = self.0.lister.get_or_init(|| Rc::new(lister)).clone();
        self.0.reporter.board.borrow_mut().add_lists_by(&self.0.name, lister);
    }

    pub fn with_lists(&self, mut status: RuleStatus) -> RuleStatus {
        self.0.lister.get().into_iter().for_each(|add_lists| add_lists(&mut status));
        status
    }

    /// Logs it, counts it, and records it in the history and as an Event.
    pub fn notice(&self, notice: Notice) {
        let (rule, reporter) = (self.0.name.as_str(), &self.0.reporter);
        if let Notice::Acted(acted) = &notice {
            reporter.board.borrow_mut().count(rule, acted.action, acted.result);
        }
        reporter.history.iter().for_each(|history| history.record(rule, &notice));
        let wording = Wording::from(notice);
        match wording.level {
            Level::INFO => tracing::info!(rule, "{}", wording.message),
            Level::WARN => tracing::warn!(rule, "{}", wording.message),
            _ => tracing::error!(rule, "{}", wording.message),
        }
        #[cfg(feature = "kube")]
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
        if self.reporter.board.borrow_mut().leave(&self.name) {
            self.reporter.alerts.leave(&self.name);
        }
    }
}
