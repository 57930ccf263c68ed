//! What each request of `afresh ctl` does.

use std::rc::Rc;
use std::time::Duration;

use afresh_rules::Order;
use afresh_rules::status::{ActionStatus, State};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::{Request, Verb};
use crate::driver::{Engine, RuleHandle};
use crate::failure::Failure;

/// Asks for the config to be read again. The answer says what has changed.
pub type Reconfigure = mpsc::UnboundedSender<oneshot::Sender<Result<Vec<String>, Failure>>>;

pub struct Handler {
    pub engine: Rc<Engine>,
    pub reconfigure: Option<Reconfigure>,
}

type Output<'a> = &'a dyn Fn(String);

impl Handler {
    pub async fn answer(
        &self,
        Request { verb, rule }: Request,
        output: Output<'_>,
    ) -> Result<(), Failure> {
        let rule = rule.as_deref();
        match (verb, &self.reconfigure) {
            (Verb::Reload, Some(reconfigure)) if rule.is_none() => {
                let (sender, answer) = oneshot::channel();
                let _ = reconfigure.send(sender);
                answer
                    .await
                    .map_err(|_| failure!("afresh is ending"))??
                    .into_iter()
                    .for_each(output);
                Ok(())
            }
            (Verb::Reload, _) => self.order(rule, Order::Reload, output).await,
            (Verb::Restart, _) => self.order(rule, Order::Restart, output).await,
            (Verb::Pause(length), _) => self.pause(rule, length, output).await,
            (Verb::Resume, _) => {
                output(format!("{}: not paused any more", self.subject(rule)?));
                self.engine.edit_pauses(rule, |pauses| pauses.resume(rule)).await
            }
            (Verb::Accept, _) => {
                let (name, handle) = self.one(rule)?;
                let ended = handle.accept().await;
                ensure!(
                    !ended.is_empty(),
                    "{name}: nothing waits to be accepted, and a new try takes `reload` or `restart`; it is {}",
                    state(&handle)
                );
                ended.into_iter().for_each(|what| output(format!("{name}: {what}")));
                Ok(())
            }
            (Verb::History, _) => {
                self.engine.reporter.flush_history().await;
                self.subject(rule).map(drop)
            }
        }
    }

    async fn pause(
        &self,
        rule: Option<&str>,
        length: Option<Duration>,
        output: Output<'_>,
    ) -> Result<(), Failure> {
        let (subject, until) =
            (self.subject(rule)?, length.map(|length| Timestamp::now() + length));
        let saved = self.engine.edit_pauses(rule, |pauses| pauses.pause(rule, until)).await;
        let end = |until: Option<Timestamp>| {
            until.map_or("`afresh ctl resume`".to_owned(), |it| format!("{it:.0}"))
        };
        output(format!("{subject}: paused until {}", end(until)));
        for name in self.engine.rules().into_keys().filter(|name| rule.is_none_or(|it| it == name))
        {
            let longer =
                self.engine.pause_of(&name).map(|it| it.until.and_then(|it| it.try_into().ok()));
            if let Some(longer) = longer.filter(|longer| *longer != until) {
                output(format!("{name}: an earlier pause lasts longer, until {}", end(longer)));
            }
        }
        saved
    }

    /// Reports what the order is waiting for, and then its result.
    async fn order(
        &self,
        rule: Option<&str>,
        order: Order,
        output: Output<'_>,
    ) -> Result<(), Failure> {
        let (name, handle) = self.one(rule)?;
        let verb = if order == Order::Reload { "reload" } else { "restart" };
        let report_waits = async {
            let mut reported = None;
            loop {
                sleep(PROGRESS_INTERVAL).await;
                let reason = handle.status().reason;
                reason
                    .iter()
                    .filter(|_| reason != reported)
                    .for_each(|it| output(format!("{name}: {it}")));
                reported = reason;
            }
        };
        let carry_out = async {
            let before = handle.status().last_action;
            handle.order(order).await.map_err(|it| failure!("{name}: cannot {verb}: {it}"))?;
            let made = handle
                .status()
                .last_action
                .filter(|it| Some(it) != before.as_ref() && it.action.as_ref() == verb);
            let Some(ActionStatus { detail, .. }) = made else {
                output(format!(
                    "{name}: afresh stops the child and exits, for its supervisor to start it again"
                ));
                return Ok(());
            };
            output(match order {
                Order::Reload => format!("{name}: asked for a reload ({detail})"),
                Order::Restart => format!("{name}: restarted ({detail})"),
            });
            let _ = timeout(LONGEST_VERIFICATION, handle.judged()).await;
            ensure!(handle.status().state < State::Stale, "{name}: {}", state(&handle));
            output(format!("{name}: {}", state(&handle)));
            Ok(())
        };
        tokio::select! {
            result = carry_out => result,
            never = report_waits => never,
        }
    }

    /// The rule with this name, or the only one.
    fn one(&self, rule: Option<&str>) -> Result<(String, Rc<RuleHandle>), Failure> {
        let mut rules = self.engine.rules();
        let found = match rule {
            Some(name) => rules.remove_entry(name),
            None if rules.len() == 1 => rules.pop_first(),
            None => None,
        };
        found.ok_or_else(|| {
            let names =
                Vec::from_iter(rules.keys().take(MOST_NAMES).map(String::as_str)).join(", ");
            let rest = if rules.len() > MOST_NAMES { ", and more in `afresh status`" } else { "" };
            match rule {
                _ if rules.is_empty() => failure!("afresh has no rule now"),
                Some(name) => failure!("no rule is named {name}; name one of these: {names}{rest}"),
                None => failure!("name one of the rules: {names}{rest}"),
            }
        })
    }

    /// For a request that is about all rules unless it names one.
    fn subject(&self, rule: Option<&str>) -> Result<String, Failure> {
        rule.map_or(Ok("all rules".to_owned()), |_| Ok(self.one(rule)?.0))
    }
}

fn state(rule: &RuleHandle) -> String {
    let status = rule.status();
    let reason = status.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{}{reason}", status.state.as_ref())
}

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_VERIFICATION: Duration = Duration::from_secs(300);
const MOST_NAMES: usize = 20;
