//! Reporting: the log, `/status`, metrics and Kubernetes Events.

mod board;
#[cfg(feature = "kube")]
mod events;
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
use std::rc::Rc;

use afresh_rules::status::{Notice, RuleStatus};
use tracing::Level;

use self::board::{Board, Lister};
#[cfg(feature = "kube")]
use self::events::Events;
use self::wording::Wording;
use crate::cli::options::Reporting;
use crate::failure::Failure;

/// Where all rules of this process report. No call blocks or waits for the network.
#[derive(Clone, Default)]
pub struct Reporter {
    board: Rc<RefCell<Board>>,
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
            board: Rc::default(),
            #[cfg(feature = "kube")]
            events: options.kube_events.then(|| Events::on_pod(options)).transpose()?,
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
        Self { board: Rc::default(), events }.serve(options)
    }

    pub fn rule(&self, name: &str) -> RuleReporter {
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

    /// Gives queued Events a moment to leave before the process exits.
    pub async fn flush(&self) {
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

    /// Logs it, counts it, and records it as an Event.
    pub fn notice(&self, notice: Notice) {
        let (rule, reporter) = (self.0.name.as_str(), &self.0.reporter);
        if let Notice::Acted(acted) = &notice {
            reporter.board.borrow_mut().count(rule, acted.action, acted.result);
        }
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
        self.reporter.board.borrow_mut().leave(&self.name);
    }
}
