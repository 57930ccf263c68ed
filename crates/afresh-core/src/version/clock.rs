//! The time of a check, and the range of times over which its result stays the same.

#[cfg(feature = "tls")]
use std::cell::Cell;
use std::time::SystemTime;

/// A fixed time that records every comparison, to compute that range.
#[cfg(feature = "tls")]
pub(super) struct Clock {
    now: SystemTime,
    span: Cell<Span>,
}

#[cfg(feature = "tls")]
impl Clock {
    pub fn at(now: SystemTime) -> Self {
        Self { now, span: Cell::default() }
    }

    pub fn has_reached(&self, moment: SystemTime) -> bool {
        let has_reached = self.now >= moment;
        let (from, until) = if has_reached { (Some(moment), None) } else { (None, Some(moment)) };
        self.span.set(self.span().within(Span { from, until }));
        has_reached
    }

    /// Whether `end` is in the past. A certificate is still valid at `end` itself.
    pub fn has_passed(&self, end: SystemTime) -> bool {
        end.checked_add(std::time::Duration::from_nanos(1)).is_some_and(|it| self.has_reached(it))
    }

    /// The times for which every answer so far would have been the same.
    pub fn span(&self) -> Span {
        self.span.get()
    }
}

/// A range of wall-clock time. The default is unbounded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    from: Option<SystemTime>,
    pub(super) until: Option<SystemTime>,
}

impl Span {
    pub fn contains(self, time: SystemTime) -> bool {
        self.from.is_none_or(|from| from <= time) && self.until.is_none_or(|until| time < until)
    }

    #[cfg(feature = "tls")]
    pub(super) fn within(self, other: Self) -> Self {
        let until = self.until.into_iter().chain(other.until).min();
        Self { from: self.from.max(other.from), until }
    }
}
