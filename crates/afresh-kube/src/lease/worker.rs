//! The task that carries out one member's decisions, and the permit that controls the task.
//!
//! All requests are made here, so a dropped `acquire` cannot leave a write half done.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use afresh_engine::permit::{Need, Outcome, Permit};
use afresh_engine::progress::Progress;
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::record::Lease;
use super::replicas::Replicas;
use super::status::TurnStatus;
use super::store::LeaseStore;
use super::turns::{Answers, Decision, Now, Obstacle, Question, Turns};
use crate::ApiError;

pub fn start(store: LeaseStore, replicas: Box<dyn Replicas>, rule: &str) -> Rc<dyn Permit> {
    let shared = Rc::new(Shared {
        turns: RefCell::new(Turns::new(rule, replicas.lease_duration())),
        called: Notify::new(),
        calls: Cell::new(0),
        status: watch::Sender::new(TurnStatus::Busy),
        halt: watch::Sender::default(),
    });
    let worker = Worker {
        shared: shared.clone(),
        store,
        replicas,
        rule: rule.to_owned(),
        identified: false,
    };
    Rc::new(Handle { shared, task: spawn_local(worker.run()) })
}

struct Handle {
    shared: Rc<Shared>,
    task: JoinHandle<()>,
}

impl Handle {
    fn call(&self, call: impl FnOnce(&mut Turns)) -> watch::Receiver<TurnStatus> {
        call(&mut self.shared.turns.borrow_mut());
        self.shared.calls.update(|calls| calls + 1);
        self.shared.status.send_replace(TurnStatus::Busy);
        self.shared.called.notify_one();
        self.shared.status.subscribe()
    }
}

#[async_trait(?Send)]
impl Permit for Handle {
    async fn acquire(&self, need: Need, progress: &Progress) {
        if need == Need::Repair {
            return;
        }
        let mut status = self.call(Turns::want);
        while status.changed().await.is_ok() {
            match &*status.borrow_and_update() {
                TurnStatus::Granted => return progress.clear(),
                TurnStatus::Waiting(reason) | TurnStatus::Failing(reason) => {
                    progress.waiting(reason, None)
                }
                TurnStatus::WaitingUntil(reason, end) => progress.waiting(reason, Some(*end)),
                TurnStatus::Halted(reason) => progress.halted(reason),
                TurnStatus::Busy | TurnStatus::Settled => {}
            }
        }
    }

    async fn release(&self, outcome: Outcome) {
        let was_queuing =
            outcome == Outcome::Unused && *self.shared.status.borrow() != TurnStatus::Granted;
        let mut status = self.call(|turns| turns.finish(outcome, Instant::now()));
        if was_queuing {
            return;
        }
        // afresh may be about to exit, so wait briefly for the write. The task keeps trying after
        // the timeout.
        let _ =
            timeout(RELEASE_LIMIT, status.wait_for(|status| *status == TurnStatus::Settled)).await;
    }

    async fn recovered(&self) {
        self.call(|turns| turns.recovered(Instant::now()));
    }

    fn halt(&self) -> Option<watch::Receiver<Option<String>>> {
        Some(self.shared.halt.subscribe())
    }

    fn is_busy(&self) -> bool {
        *self.shared.status.borrow() == TurnStatus::Busy
    }

    fn files_changed(&self) {
        self.shared.turns.borrow_mut().files_changed();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Shared {
    turns: RefCell<Turns>,
    called: Notify,
    calls: Cell<u64>,
    /// The result of the latest call.
    status: watch::Sender<TurnStatus>,
    halt: watch::Sender<Option<String>>,
}

struct Worker {
    shared: Rc<Shared>,
    store: LeaseStore,
    replicas: Box<dyn Replicas>,
    rule: String,
    identified: bool,
}

impl Worker {
    async fn run(mut self) {
        let (mut calls, mut since) = (0, Instant::now());
        let (mut failing, mut down_since) = (false, None);
        loop {
            if calls != self.shared.calls.get() {
                (calls, since) = (self.shared.calls.get(), Instant::now());
            }
            let round = self.round().await;
            if let Ok(decision) = &round {
                let is_peer_down =
                    matches!(decision, Decision::Wait(Obstacle::DownAfterRestart(..)));
                down_since = is_peer_down.then(|| down_since.unwrap_or_else(Instant::now));
            }
            // Many replicas may be waiting, so poll less often as the wait grows, with jitter.
            let soon = (since.elapsed() / 10)
                .clamp(SHORTEST_POLL, LONGEST_POLL)
                .mul_f64(0.5 + fastrand::f64());
            let (status, pause) = match &round {
                Ok(Decision::Rest(pause)) => (TurnStatus::Settled, *pause),
                Ok(Decision::HandOver(pause)) => (TurnStatus::Busy, Some(*pause)),
                Ok(Decision::Wait(obstacle)) => (self.explain(obstacle, down_since), Some(soon)),
                Ok(Decision::Write(_) | Decision::Go) => (TurnStatus::Busy, Some(soon)),
                Err(cause) => {
                    self.shared.turns.borrow_mut().reset_healthy_period();
                    let (rule, name) = (self.rule.as_str(), &self.store.name);
                    if !failing {
                        tracing::warn!(rule, "cannot use the Lease {name} for now: {cause}");
                    }
                    (
                        TurnStatus::Failing(format!("waiting for the Lease {name}: {cause}")),
                        Some(soon),
                    )
                }
            };
            // Do not publish a result that predates the latest call.
            if calls == self.shared.calls.get() {
                self.publish(status);
            }
            failing = round.is_err();
            if matches!(round, Ok(Decision::Rest(_))) {
                since = Instant::now();
            }
            match pause {
                Some(pause) => _ = timeout(pause, self.shared.called.notified()).await,
                None => self.shared.called.notified().await,
            }
        }
    }

    /// Reads the Lease, and acts until there is nothing to do but wait.
    async fn round(&mut self) -> Result<Decision, String> {
        if !self.identified {
            let (replica, created) = self.replicas.identify().await.map_err(describe)?;
            self.shared.turns.borrow_mut().identify(replica, created);
            self.identified = true;
        }
        let mut object = self.store.read().await.map_err(describe)?;
        for _ in 0..MOST_STEPS {
            let lease = Lease::read(&object).map_err(|cause| {
                format!("{cause}; to reset it, run `{}`", self.store.clearing_command())
            })?;
            self.note_halt(&lease);
            match self.decide(&lease).await {
                Decision::Write(next) => {
                    next.write(&mut object);
                    object = match self.store.write(&object).await {
                        Err(ApiError::Conflict) => self.store.read().await,
                        written => written.inspect(|_| self.log_change(&lease, &next)),
                    }
                    .map_err(describe)?;
                }
                Decision::Go => self.publish(TurnStatus::Granted),
                decision => return Ok(decision),
            }
        }
        Ok(Decision::HandOver(SHORTEST_POLL))
    }

    async fn decide(&self, lease: &Lease) -> Decision {
        let mut answers = Answers::default();
        loop {
            let now = Now { instant: Instant::now(), wall: Timestamp::now() };
            let decided = self.shared.turns.borrow_mut().decide(lease, &answers, now);
            match decided {
                Ok(decision) => return decision,
                Err(Question::Own) => answers.own = Some(self.replicas.own_health().await),
                Err(Question::Health(replica)) => {
                    let health = self.replicas.health(&replica).await;
                    answers.others.push((*replica, health));
                }
                Err(Question::Budget) => answers.budget = Some(self.replicas.budget().await),
                Err(Question::Peers) => {
                    answers.peers = Some(self.replicas.peers(&lease.record).await)
                }
            }
        }
    }

    fn note_halt(&self, lease: &Lease) {
        let (name, command) = (&self.store.name, self.store.clearing_command());
        let halt = self.shared.turns.borrow().own_halt(lease).map(|halt| {
            format!(
                "the rollout is halted in the Lease {name}, since the restart here failed ({}); it \
                 goes on when this replica works with files that were put in place since, or after `{command}`",
                halt.reason
            )
        });
        self.shared.halt.send_if_modified(|known| std::mem::replace(known, halt) != *known);
    }

    fn publish(&self, status: TurnStatus) {
        self.shared.status.send_if_modified(|current| {
            *current != TurnStatus::Granted && std::mem::replace(current, status) != *current
        });
    }

    fn explain(&self, obstacle: &Obstacle, down_since: Option<Instant>) -> TurnStatus {
        let down_for = down_since.map_or(Duration::ZERO, |at| at.elapsed());
        TurnStatus::of(obstacle, down_for, &self.store.name, &self.store.clearing_command())
    }

    fn log_change(&self, old: &Lease, new: &Lease) {
        let (rule, name) = (self.rule.as_str(), &self.store.name);
        match (&old.holder, &new.holder) {
            (None, Some(_)) => tracing::info!(rule, "took the Lease {name}"),
            (Some(_), None) => tracing::info!(rule, "released the Lease {name}"),
            (Some(old), Some(new)) if old != new => {
                tracing::warn!(
                    rule,
                    "took the Lease {name} over from {old}, which had gone silent"
                );
            }
            _ => {}
        }
        let (before, after) = (old.record.halts.len(), new.record.halts.len());
        if after > before {
            tracing::warn!(
                rule,
                "halted the rollout in the Lease {name}, until this replica recovers"
            );
        } else if after < before {
            tracing::info!(rule, "lifted a halt in the Lease {name}, since this replica works");
        }
    }
}

fn describe(error: ApiError) -> String {
    match error {
        // An API server that has just started refuses everyone for a moment.
        ApiError::Forbidden(_) => {
            format!("{error}; if this lasts, grant get, create and update on leases")
        }
        _ => error.to_string(),
    }
}

const SHORTEST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(4);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);
/// Bounds a round in which our writes keep conflicting with other replicas'.
const MOST_STEPS: usize = 8;
