//! Tracks the last replicas to restart, in case they get ready with the new files and fail later.

use jiff::{SignedDuration, Timestamp};

use super::{Health, Obstacle, Survey, Surveyed};
use crate::lease::record::{Record, Replica, Restarted};

/// Records a successful restart.
pub fn sign_off(record: &mut Record, me: &Replica, at: Timestamp) {
    let restarted = &mut record.restarted;
    restarted.retain(|it| !it.replica.is(me));
    restarted.push(Restarted { replica: me.clone(), at, ..Restarted::default() });
    restarted.drain(..restarted.len().saturating_sub(WATCHED));
}

/// Finds a replica that restarted in the current rollout and may be down. `wanted` is when this
/// replica asked for a turn.
pub fn find(
    record: &Record,
    me: &Replica,
    wanted: Timestamp,
    survey: &Survey,
) -> Surveyed<Option<Obstacle>> {
    let recent = record.restarted.iter().filter(|it| wanted.duration_since(it.at) < ONE_ROLLOUT);
    for Restarted { replica, .. } in recent.filter(|it| !it.replica.is(me)) {
        // Do not wait if this replica is down too: it has nothing to lose, and all replicas may be
        // down because they need the new files.
        if let Health::Down(trouble) | Health::Unknown(trouble) = survey.health(replica)?
            && !matches!(survey.own()?, Health::Down(_))
        {
            let (replica, trouble) = (replica.name.clone(), trouble.clone());
            return Ok(Some(Obstacle::Relapsed(replica, trouble)));
        }
    }
    Ok(None)
}

const WATCHED: usize = 3;
/// Far longer than any normal clock skew in a cluster. A larger skew disables only this check.
const ONE_ROLLOUT: SignedDuration = SignedDuration::from_hours(1);
