//! The tokens that were issued, and what the client has done with them.

use std::time::{Duration, Instant};

/// Has no clock: every call is given the time.
pub struct TokenLog {
    /// How long a replaced token is still accepted.
    overlap: Duration,
    newest: String,
    /// The replaced tokens, each with its expiry.
    replaced: Vec<(String, Instant)>,
    pub period: Period,
}

/// What has happened since the newest token was issued.
#[derive(Clone, Default)]
pub struct Period {
    pub requests: usize,
    pub refused: usize,
    /// The first request with the newest token.
    pub followed: Option<Instant>,
    /// The first request with a token that had expired.
    pub lapsed: Option<Instant>,
    /// When a replaced token was last in use, by a request or by an open watch.
    pub old_in_use: Option<Instant>,
    /// A watch stayed open until its token had expired.
    pub has_cut_watch: bool,
}

impl TokenLog {
    pub fn new(first: String, overlap: Duration) -> Self {
        Self { overlap, newest: first, replaced: Vec::new(), period: Period::default() }
    }

    /// Makes `token` the newest, and begins a new period.
    pub fn rotate(&mut self, token: String, now: Instant) {
        self.replaced.push((std::mem::replace(&mut self.newest, token), now + self.overlap));
        self.period = Period::default();
    }

    /// Records that a watch is open with `token`, and gives whether it may stay so.
    pub fn keep_watch(&mut self, token: &str, now: Instant) -> bool {
        let Some(expiry) = self.expiry(token) else { return true };
        self.period.old_in_use = Some(now);
        self.period.has_cut_watch |= now > expiry;
        now <= expiry
    }

    /// When `token` expires, once it has been replaced.
    fn expiry(&self, token: &str) -> Option<Instant> {
        self.replaced.iter().find(|(old, _)| old == token).map(|(_, expiry)| *expiry)
    }

    /// Records a request, and gives whether it is let in.
    pub fn admit(&mut self, token: Option<&str>, now: Instant) -> bool {
        self.period.requests += 1;
        if token == Some(&self.newest) {
            self.period.followed.get_or_insert(now);
            return true;
        }
        match token.and_then(|token| self.expiry(token)) {
            Some(expiry) if now <= expiry => {
                self.period.old_in_use = Some(now);
                return true;
            }
            Some(_) => _ = self.period.lapsed.get_or_insert(now),
            None => {}
        }
        self.period.refused += 1;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_replaced_token_expires_in_its_own_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut token_log = TokenLog::new("a".into(), Duration::from_secs(60));
        token_log.rotate("b".into(), at(0));
        token_log.rotate("c".into(), at(30));

        assert!(token_log.admit(Some("a"), at(60)));
        assert!(!token_log.admit(Some("x"), at(60)) && !token_log.admit(None, at(60)));
        assert_eq!(token_log.period.lapsed, None);
        assert!(!token_log.admit(Some("a"), at(61)));
        assert!(token_log.admit(Some("b"), at(62)));
        assert!(token_log.admit(Some("c"), at(63)) && token_log.admit(Some("c"), at(64)));

        let Period { requests, refused, followed, lapsed, .. } = token_log.period;
        assert_eq!((requests, refused, followed, lapsed), (7, 3, Some(at(63)), Some(at(61))));
    }
}
