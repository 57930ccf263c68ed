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

use super::fleet::Fleet;
use super::news::News;
use super::record::Lease;
use super::store::Store;
use super::turns::{Decision, Now, Obstacle, Question, Survey, Turns};
use crate::ApiError;

pub fn start(store: Store, fleet: Box<dyn Fleet>, rule: &str) -> Rc<dyn Permit> {
    let shared = Rc::new(Shared {
        turns: RefCell::new(Turns::new(rule, fleet.lease_duration())),
        called: Notify::new(),
        calls: Cell::new(0),
        news: watch::Sender::new(News::Busy),
        halt: watch::Sender::default(),
    });
    let keeper =
        Keeper { shared: shared.clone(), store, fleet, rule: rule.to_owned(), introduced: false };
    Rc::new(Handle { shared, task: spawn_local(keeper.run()) })
}

struct Handle {
    shared: Rc<Shared>,
    task: JoinHandle<()>,
}

impl Handle {
    fn call(&self, call: impl FnOnce(&mut Turns)) -> watch::Receiver<News> {
        call(&mut self.shared.turns.borrow_mut());
        self.shared.calls.update(|calls| calls + 1);
        self.shared.news.send_replace(News::Busy);
        self.shared.called.notify_one();
        self.shared.news.subscribe()
    }
}

#[async_trait(?Send)]
impl Permit for Handle {
    async fn acquire(&self, need: Need, progress: &Progress) {
        if need == Need::Repair {
            return;
        }
        let mut news = self.call(Turns::want);
        while news.changed().await.is_ok() {
            match &*news.borrow_and_update() {
                News::Granted => return progress.clear(),
                News::Waiting(reason) | News::Failing(reason) => progress.waiting(reason, None),
                News::WaitingUntil(reason, end) => progress.waiting(reason, Some(*end)),
                News::Halted(reason) => progress.halted(reason),
                News::Busy | News::Settled => {}
            }
        }
    }

    async fn release(&self, outcome: Outcome) {
        let was_queuing = outcome == Outcome::Unused && *self.shared.news.borrow() != News::Granted;
        let mut news = self.call(|turns| turns.finish(outcome, Instant::now()));
        if was_queuing {
            return;
        }
        // afresh may be about to exit, so wait briefly for the write. The task keeps trying after
        // the timeout.
        let _ = timeout(RELEASE_LIMIT, news.wait_for(|news| *news == News::Settled)).await;
    }

    async fn recovered(&self) {
        self.call(|turns| turns.recovered(Instant::now()));
    }

    fn halt(&self) -> Option<watch::Receiver<Option<String>>> {
        Some(self.shared.halt.subscribe())
    }

    fn is_busy(&self) -> bool {
        *self.shared.news.borrow() == News::Busy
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
    news: watch::Sender<News>,
    halt: watch::Sender<Option<String>>,
}

struct Keeper {
    shared: Rc<Shared>,
    store: Store,
    fleet: Box<dyn Fleet>,
    rule: String,
    introduced: bool,
}

impl Keeper {
    async fn run(mut self) {
        let (mut calls, mut since) = (0, Instant::now());
        let (mut failing, mut relapsed_at) = (false, None);
        loop {
            if calls != self.shared.calls.get() {
                (calls, since) = (self.shared.calls.get(), Instant::now());
            }
            let round = self.round().await;
            if let Ok(decision) = &round {
                let has_relapsed = matches!(decision, Decision::Wait(Obstacle::Relapsed(..)));
                relapsed_at = has_relapsed.then(|| relapsed_at.unwrap_or_else(Instant::now));
            }
            // Many replicas may be waiting, so poll less often as the wait grows, with jitter.
            let soon =
                (since.elapsed() / 10).clamp(QUICKEST, SLOWEST).mul_f64(0.5 + fastrand::f64());
            let (news, pause) = match &round {
                Ok(Decision::Rest(pause)) => (News::Settled, *pause),
                Ok(Decision::HandOver(pause)) => (News::Busy, Some(*pause)),
                Ok(Decision::Wait(obstacle)) => (self.explain(obstacle, relapsed_at), Some(soon)),
                Ok(Decision::Write(_) | Decision::Go) => (News::Busy, Some(soon)),
                Err(cause) => {
                    self.shared.turns.borrow_mut().lost_sight();
                    let (rule, name) = (self.rule.as_str(), &self.store.name);
                    if !failing {
                        tracing::warn!(rule, "cannot use the Lease {name} for now: {cause}");
                    }
                    (News::Failing(format!("waiting for the Lease {name}: {cause}")), Some(soon))
                }
            };
            // Do not publish a result that predates the latest call.
            if calls == self.shared.calls.get() {
                self.publish(news);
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
        if !self.introduced {
            let (replica, created) = self.fleet.introduce().await.map_err(describe)?;
            self.shared.turns.borrow_mut().introduce(replica, created);
            self.introduced = true;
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
                Decision::Go => self.publish(News::Granted),
                decision => return Ok(decision),
            }
        }
        Ok(Decision::HandOver(QUICKEST))
    }

    async fn decide(&self, lease: &Lease) -> Decision {
        let mut survey = Survey::default();
        loop {
            let now = Now { instant: Instant::now(), wall: Timestamp::now() };
            let decided = self.shared.turns.borrow_mut().decide(lease, &survey, now);
            match decided {
                Ok(decision) => return decision,
                Err(Question::Own) => survey.own = Some(self.fleet.own_health().await),
                Err(Question::Health(replica)) => {
                    let health = self.fleet.health(&replica).await;
                    survey.others.push((*replica, health));
                }
                Err(Question::Budget) => survey.budget = Some(self.fleet.budget().await),
                Err(Question::Peers) => survey.peers = Some(self.fleet.peers(&lease.record).await),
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

    fn publish(&self, news: News) {
        self.shared.news.send_if_modified(|current| {
            *current != News::Granted && std::mem::replace(current, news) != *current
        });
    }

    fn explain(&self, obstacle: &Obstacle, relapsed_at: Option<Instant>) -> News {
        let relapsed_for = relapsed_at.map_or(Duration::ZERO, |at| at.elapsed());
        News::of(obstacle, relapsed_for, &self.store.name, &self.store.clearing_command())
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
        ApiError::Forbidden(_) => format!("{error}; grant get, create and update on leases"),
        _ => error.to_string(),
    }
}

const QUICKEST: Duration = Duration::from_millis(250);
const SLOWEST: Duration = Duration::from_secs(4);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);
/// Bounds a round in which our writes keep conflicting with other replicas'.
const MOST_STEPS: usize = 8;
