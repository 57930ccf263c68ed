//! The newest certificate, and the replaced ones that may still be used as fallbacks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::signer::Signer;
use super::status::{Certificate, Status};

pub(super) struct Keyring {
    fallback_period: Duration,
    newest: Option<Arc<Signer>>,
    /// The number of certificates loaded so far.
    generation: u64,
    /// The most recently replaced comes first.
    replaced: Vec<Replaced>,
    in_use: Option<Certificate>,
}

impl Keyring {
    pub(super) fn new(fallback_period: Duration) -> Self {
        Self { fallback_period, newest: None, generation: 0, replaced: Vec::new(), in_use: None }
    }

    /// Records what the files hold now.
    pub(super) fn loaded(&mut self, signer: Arc<Signer>, now: SystemTime) {
        self.generation += 1;
        if let Some(signer) = self.newest.replace(signer) {
            let not_after = signer.certificate.not_after;
            let until = now.checked_add(self.fallback_period).unwrap_or(not_after).min(not_after);
            self.replaced.insert(0, Replaced { signer, until, was_fallback: false });
        }
        // A rollback, or a new encoding of the same certificate, replaces nothing.
        let newest = self.newest.as_ref().map(|signer| &signer.certificate);
        self.replaced.retain(|old| Some(&old.signer.certificate) != newest);
        self.drop_expired(now);
        if self.replaced.len() > MAX_REPLACED {
            // However many unregistered certificates follow it, the one that works is kept.
            let oldest_spare = self.replaced.iter().rposition(|old| !self.is_in_use(old));
            self.replaced.remove(oldest_spare.unwrap_or(MAX_REPLACED));
        }
    }

    pub(super) fn newest(&self) -> Arc<Signer> {
        self.newest.clone().expect("no credential is built before its first certificate is loaded")
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// Records that Entra gave a token for `certificate`.
    pub(super) fn accepted(&mut self, certificate: &Certificate, now: SystemTime) {
        self.drop_expired(now);
        let has_changed = self.in_use.replace(certificate.clone()).as_ref() != Some(certificate);
        let thumbprint = &certificate.thumbprint;
        match self.replaced.iter_mut().find(|old| old.signer.certificate == *certificate) {
            Some(old) if has_changed || !old.was_fallback => {
                old.was_fallback = true;
                tracing::warn!(thumbprint, "signing with a replaced Azure certificate");
            }
            None if has_changed => {
                tracing::info!(thumbprint, "signing with the newest Azure certificate")
            }
            _ => {}
        }
    }

    /// What to try when the newest is refused, the likeliest first.
    ///
    /// Fallbacks are kept after the newest certificate first succeeds, since Entra's replicas learn
    /// of it at different times.
    pub(super) fn fallbacks(&mut self, now: SystemTime) -> Vec<Arc<Signer>> {
        self.drop_expired(now);
        let mut fallbacks: Vec<_> = self.replaced.iter().collect();
        fallbacks.sort_by_key(|old| !self.is_in_use(old));
        fallbacks.into_iter().map(|old| Arc::clone(&old.signer)).collect()
    }

    /// Drops the keys that may no longer be used.
    fn drop_expired(&mut self, now: SystemTime) {
        self.replaced.retain(|old| now < old.until);
    }

    pub(super) fn status(&mut self, now: SystemTime) -> Status {
        self.drop_expired(now);
        Status {
            newest: self.newest.as_ref().map(|signer| signer.certificate.clone()),
            in_use: self.in_use.clone(),
            fallback_until: self
                .replaced
                .iter()
                .find(|old| old.was_fallback && self.is_in_use(old))
                .map(|old| old.until),
            ..Status::default()
        }
    }

    fn is_in_use(&self, old: &Replaced) -> bool {
        self.in_use.as_ref() == Some(&old.signer.certificate)
    }
}

struct Replaced {
    signer: Arc<Signer>,
    until: SystemTime,
    /// It has got a token since it was replaced.
    was_fallback: bool,
}

/// Each fallback can cost a refused request whenever a token is needed.
const MAX_REPLACED: usize = 3;
