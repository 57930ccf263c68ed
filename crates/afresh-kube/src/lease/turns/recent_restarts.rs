//! Tracks the last replicas to restart, in case they get ready with the new files and fail later.

use jiff::{SignedDuration, Timestamp};

use super::{Answers, Health, Obstacle, OrQuestion};
use crate::lease::record::{LeaseRecord, Replica, Restarted};

/// Records a successful restart.
pub fn add(record: &mut LeaseRecord, me: &Replica, at: Timestamp) {
    let restarted = &mut record.restarted;
    restarted.retain(|it| !it.replica.is(me));
    restarted.push(Restarted { replica: me.clone(), at, ..Restarted::default() });
    restarted.drain(..restarted.len().saturating_sub(MOST_TRACKED));
}

/// Finds a replica that restarted in the current rollout and may be down. `wanted` is when this
/// replica asked for a turn.
pub fn find_unhealthy(
    record: &LeaseRecord,
    me: &Replica,
    wanted: Timestamp,
    answers: &Answers,
) -> OrQuestion<Option<Obstacle>> {
    let recent = record.restarted.iter().filter(|it| wanted.duration_since(it.at) < ONE_ROLLOUT);
    for Restarted { replica, .. } in recent.filter(|it| !it.replica.is(me)) {
        // Do not wait if this replica is down too: it has nothing to lose, and all replicas may be
        // down because they need the new files.
        if let Health::Down(fault) | Health::Unknown(fault) = answers.health(replica)?
            && !matches!(answers.own()?, Health::Down(_))
        {
            let (replica, fault) = (replica.name.clone(), fault.clone());
            return Ok(Some(Obstacle::DownAfterRestart(replica, fault)));
        }
    }
    Ok(None)
}

const MOST_TRACKED: usize = 3;
/// Far longer than any normal clock skew in a cluster. A larger skew disables only this check.
const ONE_ROLLOUT: SignedDuration = SignedDuration::from_hours(1);
