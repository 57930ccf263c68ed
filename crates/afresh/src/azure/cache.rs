//! Access tokens by scope, with one request at a time for each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use azure_core::credentials::AccessToken;

use super::reply::{Failure, Grant};
use crate::sync::lock;

/// The tokens of one identity.
#[derive(Default)]
pub(super) struct Cache {
    slots: Mutex<HashMap<String, Arc<Slot>>>,
}

/// Whether a caller depends on a token request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A valid token is cached, so the request is not worth a long wait.
    Early,
    /// There is no valid token.
    Now,
}

impl Cache {
    /// The token for `scope`, from `fetch` if none is cached or the cached one is due.
    ///
    /// A new `generation` makes the token due, so that a new certificate is tried while the old one
    /// still works.
    pub(super) async fn token<F: Future<Output = Result<Grant, Failure>>>(
        &self,
        scope: &str,
        generation: u64,
        fetch: impl FnOnce(Urgency) -> F,
    ) -> Result<AccessToken, Failure> {
        let slot = self.slot(scope);
        let (cached_token, is_due, requests_before) = {
            let state = lock(&slot.state);
            (state.valid_token(), state.is_due(generation), state.requests)
        };
        let _guard = match cached_token {
            Some(token) if !is_due => return Ok(token),
            Some(token) => match slot.request_lock.try_lock() {
                Some(guard) => guard,
                None => return Ok(token),
            },
            // If the caller ahead is cancelled, the next in line takes over.
            None => slot.request_lock.lock().await,
        };

        let urgency = {
            let mut state = lock(&slot.state);
            let was_served = state.requests != requests_before;
            let urgency = match (state.valid_token(), &state.failure) {
                (Some(token), _) if was_served || !state.is_due(generation) => return Ok(token),
                (None, Some(failure)) if was_served => return Err(failure.clone()),
                (Some(_), _) => Urgency::Early,
                (None, _) => Urgency::Now,
            };
            // Postpone before the request, so that the delay applies even if this caller is
            // cancelled.
            state.postpone(generation);
            urgency
        };
        let result = fetch(urgency).await;

        let mut state = lock(&slot.state);
        state.requests += 1;
        // Do not share the failure of an early refresh: it gives up sooner than a caller with no
        // token would.
        state.failure = result.as_ref().err().filter(|_| urgency == Urgency::Now).cloned();
        match result {
            Ok(grant) => Ok(state.cached.insert(Cached { grant, generation }).grant.token.clone()),
            Err(failure) => {
                state.postpone(generation);
                state.valid_token().ok_or(failure)
            }
        }
    }

    pub(super) fn make_due_by(&self, time: SystemTime) {
        for slot in lock(&self.slots).values() {
            if let Some(cached) = &mut lock(&slot.state).cached {
                cached.grant.refresh_at = cached.grant.refresh_at.min(time);
            }
        }
    }

    fn slot(&self, scope: &str) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots.get(scope) {
            return Arc::clone(slot);
        }
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || lock(&slot.state).valid_token().is_some()
        });
        Arc::clone(slots.entry(scope.to_owned()).or_default())
    }
}

#[derive(Default)]
struct Slot {
    /// Held for the length of a request.
    request_lock: async_lock::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cached: Option<Cached>,
    /// Counts finished requests, so that those who waited for one can share its outcome.
    requests: u64,
    failure: Option<Failure>,
}

impl State {
    fn valid_token(&self) -> Option<AccessToken> {
        let cached = self.cached.as_ref().filter(|cached| SystemTime::now() < cached.expiry())?;
        Some(cached.grant.token.clone())
    }

    fn is_due(&self, generation: u64) -> bool {
        self.cached.as_ref().is_none_or(|cached| {
            cached.generation < generation || cached.grant.refresh_at <= SystemTime::now()
        })
    }

    /// Spaces early attempts, more closely as the token nears its end.
    fn postpone(&mut self, generation: u64) {
        let Some(cached) = &mut self.cached else { return };
        let now = SystemTime::now();
        let remaining = cached.expiry().duration_since(now).unwrap_or_default();
        cached.grant.refresh_at = now + EARLY_RETRY.min(remaining / 2);
        cached.generation = generation;
    }
}

struct Cached {
    grant: Grant,
    /// The generation of the files at the latest attempt.
    generation: u64,
}

impl Cached {
    fn expiry(&self) -> SystemTime {
        self.grant.token.expires_on.into()
    }
}

const EARLY_RETRY: Duration = Duration::from_secs(30);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_fresh_token_that_was_made_due_is_fetched_again() {
        let (cache, later) = (Cache::default(), SystemTime::now() + Duration::from_secs(3600));
        let get = async |text: &'static str| {
            let grant = Grant { token: AccessToken::new(text, later.into()), refresh_at: later };
            cache.token("scope", 1, async |_| Ok(grant)).await.unwrap().token.secret().to_owned()
        };
        assert_eq!([get("first").await, get("unasked").await], ["first", "first"]);
        cache.make_due_by(SystemTime::now());
        assert_eq!([get("second").await, get("unasked").await], ["second", "second"]);
    }
}
