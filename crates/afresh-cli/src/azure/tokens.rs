//! Serves tokens from the credential, tries each new certificate, and keeps the status up to date.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use afresh::azure::Credential;
use afresh_engine::report::{Reporter, RuleReporter};
use afresh_rules::status::{Notice, Problem, RuleStatus};
use azure_core::credentials::AccessToken;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::credential::{self, Refusal};
use super::status::{self, Facts, Subject};

pub struct Tokens {
    credential: Arc<Credential>,
    /// The scope that afresh requests by itself, to try certificates.
    trial_scope: RefCell<Option<(ScopeConfidence, String)>>,
    has_had_token: Cell<bool>,
    has_served: Cell<bool>,
    refused_caller: RefCell<Option<(Instant, String)>>,
    /// Why there is no valid token for the scope of the trials.
    outage: RefCell<Option<String>>,
    subject: Subject,
    reporter: RuleReporter,
    published: RefCell<Option<RuleStatus>>,
}

/// How sure it is that a scope is valid, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ScopeConfidence {
    Asked,
    Worked,
    /// By `--scope`.
    Given,
}

impl Tokens {
    pub fn start(
        credential: Arc<Credential>,
        given_scope: Option<String>,
        subject: Subject,
        reporter: &Reporter,
    ) -> Rc<Self> {
        let tokens = Rc::new(Self {
            credential,
            trial_scope: RefCell::new(given_scope.map(|scope| (ScopeConfidence::Given, scope))),
            has_served: Cell::default(),
            refused_caller: RefCell::default(),
            has_had_token: Cell::default(),
            outage: RefCell::default(),
            subject,
            reporter: reporter.rule(status::RULE, None),
            published: RefCell::default(),
        });
        tokens.publish();
        spawn_local(tokens.clone().keep_trying());
        spawn_local(tokens.clone().keep_publishing());
        tokens
    }

    /// Gets a token for the program.
    pub async fn get(&self, scope: &str) -> Result<AccessToken, Refusal> {
        let result = credential::token(&self.credential, scope).await;
        if result.is_ok() && !self.has_served.replace(true) {
            tracing::info!(scope, "gave the program its first token");
        }
        let confidence =
            if result.is_ok() { ScopeConfidence::Worked } else { ScopeConfidence::Asked };
        if self.trial_scope.borrow().as_ref().is_none_or(|(other, _)| *other <= confidence) {
            self.trial_scope.replace(Some((confidence, scope.to_owned())));
        }
        self.record(scope, &result);
        result
    }

    /// Any local user can cause a refusal, so at most one a minute is reported.
    pub fn note_refused_caller(&self, cause: &str) {
        if self.refused_caller.borrow().as_ref().is_none_or(|(at, _)| at.elapsed() >= MINUTE) {
            let text = format!("refused a request for a token: {cause}");
            self.reporter.notice(Notice::Warning(text.clone()));
            self.refused_caller.replace(Some((Instant::now(), text)));
            self.publish();
        }
    }

    fn record(&self, scope: &str, result: &Result<AccessToken, Refusal>) {
        self.has_had_token.update(|had| had || result.is_ok());
        // Another scope may fail because the program has mistyped it.
        if self.trial_scope.borrow().as_ref().is_some_and(|(_, it)| it == scope) {
            self.outage.replace(result.as_ref().err().map(|refusal| refusal.message.clone()));
        }
        self.publish();
    }

    /// Requests tokens periodically, and after each change. An SDK keeps its token for up to a day,
    /// so its requests would show too late whether Entra knows a new certificate. The cache answers
    /// most of these requests.
    async fn keep_trying(self: Rc<Self>) {
        let mut monitor = self.credential.monitor();
        loop {
            let version = monitor.status().version;
            let scope = self.trial_scope.borrow().clone();
            if let Some((_, scope)) = scope {
                self.record(&scope, &credential::token(&self.credential, &scope).await);
            }
            let new_files = async { while monitor.next().await.version == version {} };
            let pause = if self.outage.borrow().is_some() { MINUTE } else { PERIOD };
            let _ = timeout(pause, new_files).await;
        }
    }

    async fn keep_publishing(self: Rc<Self>) {
        let mut monitor = self.credential.monitor();
        loop {
            let _ = timeout(PERIOD, monitor.next()).await;
            self.publish();
        }
    }

    fn publish(&self) {
        let facts = Facts {
            credential: self.credential.status(),
            has_had_token: self.has_had_token.get(),
            outage: self.outage.borrow().clone(),
        };
        let before = self.published.take();
        let mut status = status::derive(&self.subject, &facts, before.as_ref(), SystemTime::now());
        let refused =
            self.refused_caller.borrow().clone().filter(|(at, _)| at.elapsed() < 10 * MINUTE);
        status.notes.extend(refused.map(|(_, text)| text));
        let expiring = |status: &RuleStatus| {
            status.problems.iter().find(|it| it.kind == Problem::EXPIRING).cloned()
        };
        // The library logs all the rest.
        if let Some(problem) =
            expiring(&status).filter(|it| before.as_ref().and_then(expiring).as_ref() != Some(it))
        {
            self.reporter.notice(Notice::Warning(problem.message));
        }
        self.reporter.publish(status.clone());
        self.published.replace(Some(status));
    }
}

const MINUTE: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_secs(20);
