//! What a decision needs to know besides the Lease. It is asked for only when it matters.

use jiff::Timestamp;

use crate::lease::record::Replica;

/// An error asks for one more answer in the survey, and then for the same call again.
pub type Surveyed<T> = Result<T, Question>;

/// The answers gathered since the Lease was read.
#[derive(Default)]
pub struct Survey {
    pub own: Option<Health>,
    pub others: Vec<(Replica, Health)>,
    pub peers: Option<Result<Vec<Peer>, String>>,
    pub budget: Option<Budget>,
}

impl Survey {
    pub(super) fn own(&self) -> Surveyed<&Health> {
        self.own.as_ref().ok_or(Question::Own)
    }

    pub(super) fn health(&self, replica: &Replica) -> Surveyed<&Health> {
        let answer = self.others.iter().find(|(other, _)| other.is(replica));
        answer.map(|(_, health)| health).ok_or_else(|| Question::Health(Box::new(replica.clone())))
    }

    pub(super) fn peers(&self) -> Surveyed<&Result<Vec<Peer>, String>> {
        self.peers.as_ref().ok_or(Question::Peers)
    }

    pub(super) fn budget(&self) -> Surveyed<&Budget> {
        self.budget.as_ref().ok_or(Question::Budget)
    }
}

#[derive(Debug)]
pub enum Question {
    /// Is this replica taking traffic?
    Own,
    Health(Box<Replica>),
    /// Every replica of the fleet, this one too.
    Peers,
    /// May this replica be disrupted?
    Budget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Budget {
    Allows,
    /// The pod is unready, and afresh is not the cause. So its restart disrupts nothing.
    Needless,
    /// With what is waited for: "the PodDisruptionBudget web, which allows no disruption".
    Forbids(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// With the phrase that follows its name: "is not ready".
    Down(String),
    /// The look-up failed this time. With such a phrase too.
    Unknown(String),
    /// No look-up will work, for want of a right or of an object to ask.
    Unknowable(String),
    /// It has left the fleet for good.
    Gone,
}

impl Health {
    /// Why it cannot be counted on.
    pub(super) fn trouble(&self) -> Option<&str> {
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
