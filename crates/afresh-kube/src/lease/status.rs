//! The status of a request for a turn.

use std::time::{Duration, Instant};

use super::turns::Obstacle;

#[derive(Clone, PartialEq, Eq)]
pub enum TurnStatus {
    Busy,
    /// Stays until the next call, so that `acquire` cannot miss it.
    Granted,
    Settled,
    Waiting(String),
    WaitingUntil(String, Instant),
    Halted(String),
    Failing(String),
}

impl TurnStatus {
    /// Describes a wait or a halt at the Lease `name`. `command` is how an operator clears it.
    pub fn of(obstacle: &Obstacle, down_for: Duration, name: &str, command: &str) -> Self {
        match obstacle {
            Obstacle::Held(holder) => {
                Self::Waiting(format!("waiting for the Lease {name}, which {holder} holds"))
            }
            Obstacle::TakingOver(holder) => Self::Waiting(format!(
                "waiting to take the Lease {name} over from {holder}, which has gone silent"
            )),
            Obstacle::Abandoned(holder, fault) => Self::Halted(format!(
                "the rollout is halted: {holder} went silent holding the Lease {name}, and {fault}; \
                 it goes on when all replicas are ready, or after `{command}`"
            )),
            Obstacle::DownAfterRestart(replica, fault) if down_for < DOWNTIME_BEFORE_HALT => {
                Self::Waiting(format!("waiting for {replica}, which has restarted and {fault}"))
            }
            Obstacle::DownAfterRestart(replica, fault) => Self::Halted(format!(
                "the rollout is halted: {replica} {fault}, and was among the last to restart; \
                 it goes on when that replica is ready, or after `{command}`"
            )),
            Obstacle::Budget(budget) => Self::Waiting(format!("waiting for {budget}")),
            Obstacle::AwaitingFixedFiles(end) => Self::WaitingUntil(
                "the halt is lifted; waiting up to 2 minutes for the mended files to reach this replica".to_owned(),
                *end,
            ),
            Obstacle::Failed(replica, reason) => Self::Halted(format!(
                "the rollout is halted: the restart of {replica} failed ({reason}); \
                 it goes on when that replica works with mended files, or after `{command}`"
            )),
        }
    }
}

/// A shorter outage is no halt: a controller loses its leadership while its API server restarts,
/// and then starts again by itself.
const DOWNTIME_BEFORE_HALT: Duration = Duration::from_secs(180);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_down_after_its_restart_is_a_halt_after_three_minutes() {
        let obstacle = Obstacle::DownAfterRestart("a".into(), "is not ready".into());
        let after =
            |seconds| TurnStatus::of(&obstacle, Duration::from_secs(seconds), "web", "clear web");
        assert!(matches!(after(179), TurnStatus::Waiting(why) if !why.contains("clear web")));
        assert!(matches!(after(180), TurnStatus::Halted(why) if why.contains("`clear web`")));
    }
}
