//! The credential at work: it gives tokens, tries each new certificate, and keeps the status true.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh::azure::Credential;
use afresh_engine::report::{Reporter, RuleReporter};
use afresh_rules::status::{Notice, Problem, RuleStatus};
use azure_core::credentials::{AccessToken, TokenCredential};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::status::{self, Facts, Subject};

pub struct Tokens {
    credential: Arc<Credential>,
    /// `--scope`.
    given_scope: Option<String>,
    /// The latest for which the program got a token.
    working_scope: RefCell<Option<String>>,
    has_had_token: Cell<bool>,
    /// Why there is no valid token for the scope of the trials.
    outage: RefCell<Option<String>>,
    subject: Subject,
    reporter: RuleReporter,
    published: RefCell<Option<RuleStatus>>,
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
            given_scope,
            working_scope: RefCell::default(),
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

    /// For the program.
    pub async fn get(&self, scope: &str) -> azure_core::Result<AccessToken> {
        let result = self.request(scope).await;
        if result.is_ok() && self.working_scope.replace(Some(scope.to_owned())).is_none() {
            tracing::info!(scope, "gave the program its first token");
        }
        result
    }

    async fn request(&self, scope: &str) -> azure_core::Result<AccessToken> {
        let result = self.credential.get_token(&[scope], None).await;
        self.has_had_token.update(|had| had || result.is_ok());
        // Another scope may fail because the program has mistyped it.
        if self.trial_scope().is_some_and(|it| it == scope) {
            self.outage.replace(result.as_ref().err().map(ToString::to_string));
        }
        self.publish();
        result
    }

    fn trial_scope(&self) -> Option<String> {
        self.given_scope.clone().or_else(|| self.working_scope.borrow().clone())
    }

    /// An SDK keeps its token for up to a day. Only a request of our own shows in good time that
    /// Entra does not know a new certificate, or knows it by now. Most come from the cache.
    async fn keep_trying(self: Rc<Self>) {
        let mut monitor = self.credential.monitor();
        loop {
            let version = monitor.status().version;
            if let Some(scope) = self.trial_scope() {
                let _ = self.request(&scope).await;
            }
            let new_files = async { while monitor.next().await.version == version {} };
            let _ = timeout(PERIOD, new_files).await;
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
        let status = status::derive(&self.subject, &facts, before.as_ref(), SystemTime::now());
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

const PERIOD: Duration = Duration::from_secs(20);
