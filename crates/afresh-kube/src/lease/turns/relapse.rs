//! Replicas that got ready with their new files, and failed on them later.

use jiff::{SignedDuration, Timestamp};

use super::{Health, Obstacle, Survey, Surveyed};
use crate::lease::record::{Record, Replica, Restarted};

/// Records a turn that ended well.
pub fn sign_off(record: &mut Record, me: &Replica, at: Timestamp) {
    let restarted = &mut record.restarted;
    restarted.retain(|it| !it.replica.is(me));
    restarted.push(Restarted { replica: me.clone(), at, ..Restarted::default() });
    restarted.drain(..restarted.len().saturating_sub(WATCHED));
}

/// One that may be down, and restarted in the rollout for which this replica `wanted` a turn.
pub fn find(
    record: &Record,
    me: &Replica,
    wanted: Timestamp,
    survey: &Survey,
) -> Surveyed<Option<Obstacle>> {
    let recent = record.restarted.iter().filter(|it| wanted.duration_since(it.at) < ONE_ROLLOUT);
    for Restarted { replica, .. } in recent.filter(|it| !it.replica.is(me)) {
        // One that is down has nothing to lose, and all may be down for want of the new files.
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
/// Far longer than the clocks of a cluster differ. If they do, this check alone is lost.
const ONE_ROLLOUT: SignedDuration = SignedDuration::from_hours(1);
