//! Whose turn it is to restart: the decisions, with no I/O and no clock.
//!
//! The rule's calls come in through [`Turns::want`], [`Turns::finish`] and [`Turns::recovered`].
//! After each, and whenever a decision says so, read the Lease and call [`Turns::decide`]. Every
//! decision follows from the Lease as it is, so a write may be refused, lost or late, and its
//! outcome need not be reported.

mod questions;
mod recent_restarts;
#[cfg(test)]
mod simulation;
mod suspect_files;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use afresh_engine::permit::Outcome;
use afresh_engine::report::text::shorten;
use jiff::{SignedDuration, Timestamp};

pub use self::questions::{Answers, Budget, Health, OrQuestion, Peer, Question};
use self::suspect_files::SuspectFiles;
use super::record::{Halt, Lease, Member, Replica, Turn};

#[derive(Default)]
pub struct Turns {
    me: Member,
    /// When the API created this pod.
    created: Option<Timestamp>,
    duration: Duration,
    phase: Phase,
    /// Whether the Lease has been read at least once.
    started: bool,
    /// How often afresh has started during an inherited turn, including this start.
    start: u32,
    /// A failure that the Lease does not show yet.
    failure: Option<String>,
    /// The target has been seen to work, and has not been restarted since.
    target_works: bool,
    /// The last renewal that was tried, and when.
    renewal: Option<(Timestamp, Instant)>,
    seen: Option<SeenRenewal>,
    suspect_files: SuspectFiles,
    wanted_at: Option<Timestamp>,
}

impl Turns {
    /// `duration` is how long other members must wait for a renewal before they may take over.
    pub fn new(rule: &str, duration: Duration) -> Self {
        let me = Member { rule: rule.to_owned(), ..Member::default() };
        Self { me, duration, ..Self::default() }
    }

    /// Must come before the first decision.
    pub fn identify(&mut self, replica: Replica, created: Option<Timestamp>) {
        (self.me.replica, self.created) = (replica, created);
    }

    pub fn want(&mut self) {
        (self.phase, self.wanted_at) = (Phase::Wanting, None);
        // Force a new write, so that a delayed write that releases the Lease fails with a conflict.
        self.renewal = None;
    }

    pub fn finish(&mut self, outcome: Outcome, now: Instant) {
        self.phase = Phase::Leaving(now);
        match outcome {
            Outcome::Unused => {}
            Outcome::Succeeded => (self.target_works, self.failure) = (true, None),
            Outcome::Failed(reason) => {
                (self.phase, self.target_works) = (Phase::Idle, false);
                self.failure = Some(shorten(reason, LONGEST_REASON));
            }
        }
    }

    pub fn recovered(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Wanting | Phase::Holding) {
            self.finish(Outcome::Succeeded, now);
        }
    }

    pub fn files_changed(&mut self) {
        self.suspect_files.files_changed();
    }

    /// Restarts the healthy period that a takeover needs, such as after a failed read of the Lease.
    pub fn reset_healthy_period(&mut self) {
        if let Some(seen) = &mut self.seen {
            seen.healthy_since = None;
        }
    }

    pub fn decide(&mut self, lease: &Lease, answers: &Answers, now: Now) -> OrQuestion<Decision> {
        self.observe(lease, now.instant);
        if let Some(next) = self.report_failure(lease, answers)? {
            return Ok(Decision::write(next));
        }
        let lifted = self.lift_halts_of_the_replaced(lease, answers, now)?;
        if let Some(next) = lifted.or_else(|| self.register_node(lease)) {
            return Ok(Decision::write(next));
        }
        Ok(match self.phase {
            Phase::Idle => self.idle(lease),
            Phase::Wanting => self.queue(lease, answers, now)?,
            // An operator deleted the Lease in mid-restart.
            Phase::Holding if lease.holder.is_none() => self.hold(lease.clone(), now),
            Phase::Holding => self.keep(lease, now, self.renewal_period()),
            Phase::Inherited(since) => self.linger(lease, since, now, self.renewal_period()),
            Phase::Leaving(since) => self.leave(lease, answers, since, now)?,
        })
    }

    fn observe(&mut self, lease: &Lease, now: Instant) {
        if !std::mem::replace(&mut self.started, true)
            && let Some(turn) = self.own_turn(lease)
            && self.phase == Phase::Idle
            && self.failure.is_none()
        {
            self.phase = Phase::Inherited(now);
            self.start = turn.starts.saturating_add(1);
        }
        let renewal = (lease.holder.clone(), lease.renewed);
        if self.seen.as_ref().is_none_or(|seen| seen.renewal != renewal) {
            self.seen = Some(SeenRenewal { renewal, since: now, healthy_since: None });
        }
    }

    fn report_failure(&mut self, lease: &Lease, answers: &Answers) -> OrQuestion<Option<Lease>> {
        // Under `run --exit`, afresh exits with a failing program before it can report the failure.
        let inherited = matches!(self.phase, Phase::Inherited(_));
        if inherited && self.start > 1 && self.own_turn(lease).is_some() && !self.has_halt(lease) {
            self.failure.get_or_insert_with(|| "it keeps exiting before it is ready".to_owned());
        }
        let Some(reason) = &self.failure else { return Ok(None) };
        let is_recorded = |halt: &Halt| halt.member.is(&self.me) && halt.reason == *reason;
        if lease.record.halts.iter().any(is_recorded)
            || lease.record.halts.len() >= MOST_HALTS
            // Ignore the failure of a pod that is being deleted. The health of its replacement
            // decides.
            || *answers.own()? == Health::Gone
        {
            self.failure = None;
            return Ok(None);
        }
        let newest_pod = answers.peers()?.iter().flatten().filter_map(|peer| peer.created).max();
        let mut next = lease.clone();
        next.record.halts.retain(|halt| !halt.member.is(&self.me));
        let (member, reason) = (self.me.clone(), reason.clone());
        next.record.halts.push(Halt { member, reason, newest_pod, ..Halt::default() });
        if self.phase == Phase::Idle {
            self.release(&mut next);
        }
        Ok(Some(next))
    }

    /// A Deployment replaces a failed pod under a new name. So a working pod that was created after
    /// the failure lifts the halt.
    fn lift_halts_of_the_replaced(
        &self,
        lease: &Lease,
        answers: &Answers,
        now: Now,
    ) -> OrQuestion<Option<Lease>> {
        for (index, halt) in lease.record.halts.iter().enumerate() {
            if self.may_replace_failed(halt)
                && *answers.health(&halt.member.replica)? == Health::Gone
                && *answers.own()? == Health::Up
            {
                let mut next = lease.clone();
                next.record.halts.remove(index);
                recent_restarts::add(&mut next.record, &self.me.replica, now.wall);
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    fn register_node(&self, lease: &Lease) -> Option<Lease> {
        let me = &self.me.replica;
        let is_current = |node: &Replica| {
            node.is(me) && (&node.uid, node.api_server) == (&me.uid, me.api_server)
        };
        if !self.is_node() || lease.record.nodes.iter().any(is_current) {
            return None;
        }
        let mut next = lease.clone();
        match next.record.nodes.iter_mut().find(|node| node.is(me)) {
            Some(node) => (node.uid, node.api_server) = (me.uid.clone(), me.api_server),
            None => next.record.nodes.push(me.clone()),
        }
        Some(next)
    }

    fn idle(&mut self, lease: &Lease) -> Decision {
        if self.own_turn(lease).is_some() && self.has_halt(lease) {
            let mut next = lease.clone();
            self.release(&mut next);
            return Decision::write(next);
        }
        // Keep polling: if an operator deletes the Lease, a node has to register again and any halt
        // ends.
        let needs_polling = self.is_node()
            || self.has_halt(lease)
            || lease.record.halts.iter().any(|halt| self.may_replace_failed(halt));
        Decision::Rest(needs_polling.then_some(IDLE_POLL_PERIOD))
    }

    fn queue(&mut self, lease: &Lease, answers: &Answers, now: Now) -> OrQuestion<Decision> {
        let wanted = *self.wanted_at.get_or_insert(now.wall);
        // A member's own halt does not block it. Otherwise a failed replica that still serves could
        // never recover.
        if let Some(halt) = lease.record.halts.iter().find(|halt| !halt.member.is(&self.me)) {
            self.reset_healthy_period();
            // A halt by another rule of this replica is no cause for suspicion: when that rule
            // recovers, the fixed files are here.
            if !halt.member.replica.is(&self.me.replica) {
                self.suspect_files.saw(halt, now.instant);
            }
            let (replica, reason) = (halt.member.replica.name.clone(), halt.reason.clone());
            return Ok(Decision::Wait(Obstacle::Failed(replica, reason)));
        }
        if self.own_turn(lease).is_none()
            && let Some(end) = self.suspect_files.holds_until(&lease.record, now.instant)
        {
            return Ok(Decision::Wait(Obstacle::AwaitingFixedFiles(end)));
        }
        let Some(holder) = lease.holder.clone() else {
            return match recent_restarts::find_unhealthy(
                &lease.record,
                &self.me.replica,
                wanted,
                answers,
            )? {
                Some(obstacle) => Ok(Decision::Wait(obstacle)),
                None => self.take(lease.clone(), answers, now),
            };
        };
        if self.own_turn(lease).is_some() {
            if self.renewed_ago(lease, now).is_none_or(|age| age > self.duration / 3) {
                return Ok(self.hold(lease.clone(), now));
            }
            (self.phase, self.target_works) = (Phase::Holding, false);
            return Ok(Decision::Go);
        }
        let lease_duration = lease.duration.unwrap_or(self.duration);
        if self.seen.as_ref().is_none_or(|seen| now.instant - seen.since < lease_duration) {
            return Ok(Decision::Wait(Obstacle::Held(holder)));
        }
        self.take_over(lease, holder, answers, now)
    }

    fn take_over(
        &mut self,
        lease: &Lease,
        holder: String,
        answers: &Answers,
        now: Now,
    ) -> OrQuestion<Decision> {
        if let Some(fault) = self.takeover_blocker(lease, answers)? {
            self.reset_healthy_period();
            return Ok(Decision::Wait(Obstacle::Abandoned(holder, fault)));
        }
        // One healthy check is not enough: a program that keeps crashing is up from time to time.
        let healthy_since =
            self.seen.as_mut().map(|it| *it.healthy_since.get_or_insert(now.instant));
        if healthy_since.is_none_or(|since| now.instant - since < HEALTHY_BEFORE_TAKEOVER) {
            return Ok(Decision::Wait(Obstacle::TakingOver(holder)));
        }
        let mut next = lease.clone();
        let gone = answers.peers()?.iter().flatten().filter(|peer| peer.health == Health::Gone);
        for peer in gone {
            next.record.nodes.retain(|node| node.name != peer.name);
        }
        self.take(next, answers, now)
    }

    /// Begins a turn.
    fn take(&mut self, lease: Lease, answers: &Answers, now: Now) -> OrQuestion<Decision> {
        let was_down = match answers.budget()? {
            Budget::Forbids(budget) => return Ok(Decision::Wait(Obstacle::Budget(budget.clone()))),
            budget => *budget == Budget::AlreadyUnready,
        };
        let mut decision = self.hold(lease, now);
        if let Decision::Write(next) = &mut decision {
            next.record.turn.iter_mut().for_each(|turn| turn.was_down = was_down);
        }
        Ok(decision)
    }

    /// Why the Lease cannot be taken from a holder that stopped renewing. This replica's own health
    /// does not count.
    fn takeover_blocker(&self, lease: &Lease, answers: &Answers) -> OrQuestion<Option<String>> {
        let Some(turn) = lease.turn() else { return Ok(Some("it is not afresh".to_owned())) };
        let (holder, me) = (&turn.member.replica, &self.me.replica);
        if !holder.is(me)
            && let Some(phrase) = answers.health(holder)?.fault()
        {
            return Ok(Some(format!("{} {phrase}", holder.name)));
        }
        Ok(match answers.peers()? {
            Err(cause) => Some(format!("the other replicas cannot be checked: {cause}")),
            Ok(peers) => peers
                .iter()
                .filter(|peer| peer.name != me.name)
                .find_map(|peer| Some(format!("{} {}", peer.name, peer.health.fault()?))),
        })
    }

    /// Ends the turn once the cluster also counts this replica as ready and sends it traffic.
    fn leave(
        &mut self,
        lease: &Lease,
        answers: &Answers,
        since: Instant,
        now: Now,
    ) -> OrQuestion<Decision> {
        let lifts_halt = self.target_works && self.has_halt(lease);
        if self.own_turn(lease).is_none() && !lifts_halt {
            self.phase = Phase::Idle;
            return Ok(self.idle(lease));
        }
        let waited = now.instant - since;
        if waited < HANDOVER {
            return Ok(Decision::HandOver(HANDOVER - waited));
        }
        if *answers.own()? != Health::Up {
            if let Some(next) = self.give_back_unready(lease, answers, waited, now)? {
                return Ok(Decision::write(next));
            }
            let pause = (waited / 4).min(self.renewal_period());
            return Ok(self.linger(lease, since, now, pause));
        }
        let mut next = lease.clone();
        self.release(&mut next);
        next.record.halts.retain(|halt| !(lifts_halt && halt.member.is(&self.me)));
        if self.target_works {
            recent_restarts::add(&mut next.record, &self.me.replica, now.wall);
        }
        Ok(Decision::write(next))
    }

    /// Releases the Lease of a pod that stays unready. If the restart may be the cause, the pod is
    /// added to the recent restarts, so that the others wait for it.
    fn give_back_unready(
        &self,
        lease: &Lease,
        answers: &Answers,
        waited: Duration,
        now: Now,
    ) -> OrQuestion<Option<Lease>> {
        let Some(turn) = self.own_turn(lease).filter(|_| !self.is_node()) else { return Ok(None) };
        // A deleted pod keeps the Lease: its replacement has another name, and only a takeover
        // waits for that pod.
        if !turn.was_down && (waited < BACK_IN_SERVICE || *answers.own()? == Health::Gone) {
            return Ok(None);
        }
        let mut next = lease.clone();
        self.release(&mut next);
        if self.target_works && !turn.was_down {
            recent_restarts::add(&mut next.record, &self.me.replica, now.wall);
        }
        Ok(Some(next))
    }

    /// Renews a turn with no restart in progress, for a limited time. After that the Lease expires,
    /// and the others decide whether to take over.
    fn linger(&mut self, lease: &Lease, since: Instant, now: Now, pause: Duration) -> Decision {
        if now.instant - since > LONGEST_LINGER {
            return Decision::Rest(Some(IDLE_POLL_PERIOD));
        }
        self.keep(lease, now, pause)
    }

    fn keep(&mut self, lease: &Lease, now: Now, pause: Duration) -> Decision {
        let due = self.renewed_ago(lease, now).is_none_or(|age| age >= self.renewal_period());
        if due && self.own_turn(lease).is_some() {
            return self.hold(lease.clone(), now);
        }
        Decision::Rest(Some(pause))
    }

    /// Takes or renews the Lease.
    fn hold(&mut self, mut lease: Lease, now: Now) -> Decision {
        let mut turn = self.own_turn(&lease).cloned().unwrap_or_else(|| {
            self.start = 0;
            Turn { member: self.me.clone(), ..Turn::default() }
        });
        turn.starts = turn.starts.max(self.start);
        turn.member.replica.uid.clone_from(&self.me.replica.uid);
        // The API stores microseconds. A renewal must change the timestamp even if the clock has
        // not advanced.
        let mut stamp = Timestamp::from_microsecond(now.wall.as_microsecond()).unwrap_or_default();
        if Some(stamp) == lease.renewed {
            stamp = stamp.checked_add(SignedDuration::from_micros(1)).unwrap_or_default();
        }
        self.renewal = Some((stamp, now.instant));
        lease.holder = Some(self.me.identity());
        lease.renewed = Some(stamp);
        lease.duration = Some(self.duration);
        lease.record.turn = Some(turn);
        Decision::write(lease)
    }

    fn release(&self, lease: &mut Lease) {
        if self.own_turn(lease).is_some() {
            (lease.holder, lease.record.turn) = (None, None);
        }
    }

    fn renewed_ago(&self, lease: &Lease, now: Now) -> Option<Duration> {
        let (stamp, tried) = self.renewal?;
        (lease.renewed == Some(stamp)).then(|| now.instant - tried)
    }

    fn renewal_period(&self) -> Duration {
        self.duration / 6
    }

    fn own_turn<'a>(&self, lease: &'a Lease) -> Option<&'a Turn> {
        lease.turn().filter(|turn| turn.member.is(&self.me))
    }

    fn has_halt(&self, lease: &Lease) -> bool {
        self.own_halt(lease).is_some()
    }

    pub fn own_halt<'a>(&self, lease: &'a Lease) -> Option<&'a Halt> {
        lease.record.halts.iter().find(|halt| halt.member.is(&self.me))
    }

    fn may_replace_failed(&self, halt: &Halt) -> bool {
        let is_newer =
            self.created.zip(halt.newest_pod).is_some_and(|(mine, newest)| mine > newest);
        let is_alike = halt.member.rule == self.me.rule
            && halt.member.replica.namespace == self.me.replica.namespace;
        // A replica that asks for a turn is serving too, even if its files changed before it was
        // seen to work.
        let works = self.target_works || self.phase == Phase::Wanting;
        works && is_newer && is_alike && !halt.member.is(&self.me)
    }

    fn is_node(&self) -> bool {
        self.me.replica.namespace.is_none()
    }
}

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    /// Only written into the Lease. Waits are measured with `instant`.
    pub wall: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Write this unless the Lease has changed since it was read, and decide again.
    Write(Box<Lease>),
    /// The restart may begin. Decide again.
    Go,
    /// Look again soon.
    Wait(Obstacle),
    /// The turn is over after this long; look again then.
    HandOver(Duration),
    /// Look again after this long, or only after the rule's next call.
    Rest(Option<Duration>),
}

impl Decision {
    fn write(lease: Lease) -> Self {
        Self::Write(Box::new(lease))
    }
}

/// Why a member has to wait. The strings are the name of the holder or replica, and what is wrong
/// with it.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    Held(String),
    /// The holder has stopped renewing. All replicas are healthy, but not yet for long enough.
    TakingOver(String),
    /// The holder has stopped renewing, and a replica is unhealthy or cannot be checked.
    Abandoned(String, String),
    Failed(String, String),
    /// A replica whose restart succeeded has gone down since.
    DownAfterRestart(String, String),
    /// The failed replica has recovered, but this replica may still have the bad files. Holds the
    /// end of the wait.
    AwaitingFixedFiles(Instant),
    /// Holds the text of [`Budget::Forbids`].
    Budget(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Wanting,
    Holding,
    /// An earlier run of afresh held the Lease, and the target has not been seen to work yet.
    Inherited(Instant),
    /// The Lease is released once this replica is back in service.
    Leaving(Instant),
}

/// The Lease's holder and renewal time, and when we first saw that pair, by the local clock.
struct SeenRenewal {
    renewal: (Option<String>, Option<Timestamp>),
    since: Instant,
    /// Since when every check has found all replicas healthy.
    healthy_since: Option<Instant>,
}

/// Time for the kubelet to report the restart, so that we do not trust a stale "ready".
const HANDOVER: Duration = Duration::from_secs(1);
/// Ample for a readiness probe to notice a program that is ready.
const BACK_IN_SERVICE: Duration = Duration::from_secs(60);
const HEALTHY_BEFORE_TAKEOVER: Duration = Duration::from_secs(5);
/// The default of `--start-timeout`.
const LONGEST_LINGER: Duration = Duration::from_secs(6 * 60);
const IDLE_POLL_PERIOD: Duration = Duration::from_secs(15);
/// These two keep the record well below the API's limit on annotations.
const MOST_HALTS: usize = 100;
const LONGEST_REASON: usize = 300;
