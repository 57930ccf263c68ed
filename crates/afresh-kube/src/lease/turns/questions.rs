//! What a decision needs to know besides the Lease. Each fact is fetched only when needed.

use jiff::Timestamp;

use crate::lease::record::Replica;

/// `Err` asks the caller to add the answer to [`Answers`] and repeat the call.
pub type OrQuestion<T> = Result<T, Question>;

/// The answers gathered since the Lease was read.
#[derive(Default)]
pub struct Answers {
    pub own: Option<Health>,
    pub others: Vec<(Replica, Health)>,
    pub peers: Option<Result<Vec<Peer>, String>>,
    pub budget: Option<Budget>,
}

impl Answers {
    pub(super) fn own(&self) -> OrQuestion<&Health> {
        self.own.as_ref().ok_or(Question::Own)
    }

    pub(super) fn health(&self, replica: &Replica) -> OrQuestion<&Health> {
        let answer = self.others.iter().find(|(other, _)| other.is(replica));
        answer.map(|(_, health)| health).ok_or_else(|| Question::Health(Box::new(replica.clone())))
    }

    pub(super) fn peers(&self) -> OrQuestion<&Result<Vec<Peer>, String>> {
        self.peers.as_ref().ok_or(Question::Peers)
    }

    pub(super) fn budget(&self) -> OrQuestion<&Budget> {
        self.budget.as_ref().ok_or(Question::Budget)
    }
}

#[derive(Debug)]
pub enum Question {
    /// Is this replica taking traffic?
    Own,
    Health(Box<Replica>),
    /// The health of every replica, including this one.
    Peers,
    /// May this replica be disrupted?
    Budget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Budget {
    Allows,
    /// The pod is unready, and afresh is not the cause. So its restart disrupts nothing.
    AlreadyUnready,
    /// Holds what the restart waits for: "the PodDisruptionBudget web, which allows no disruption".
    Forbids(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// Holds the phrase that follows the replica's name in messages: "is not ready".
    Down(String),
    /// The check failed this time. Holds a phrase, as `Down` does.
    Unknown(String),
    /// No check will ever work, because a permission or the object is missing.
    Unknowable(String),
    /// The replica has been removed permanently.
    Gone,
}

impl Health {
    /// Why the replica cannot be counted as healthy.
    pub(super) fn fault(&self) -> Option<&str> {
        match self {
            Self::Up | Self::Gone => None,
            Self::Down(phrase) | Self::Unknown(phrase) | Self::Unknowable(phrase) => Some(phrase),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Peer {
    pub name: String,
    pub health: Health,
    /// By the API's clock.
    pub created: Option<Timestamp>,
}
