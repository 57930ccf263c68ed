//! Passes an operator's orders to the machine.

use afresh_rules::Order;
use afresh_rules::status::Notice;
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::oneshot::{self, Sender};

use super::{Ending, Task};
use crate::driver::work::{Acceptance, Message};

impl Task {
    pub(super) fn order(&mut self, order: Order, answer: Sender<Result<(), String>>) {
        // A rule that is ending drops the answer.
        match (self.ending == Ending::No).then(|| self.machine.borrow_mut().order(order)) {
            Some(Ok(())) => self.order_answer = Some(answer),
            Some(refusal) => _ = answer.send(refusal),
            None => {}
        }
    }

    /// Tells the watches and the rollback first, since the machine acts on their results.
    pub(super) fn accept(&self, answer: Sender<Vec<String>>) {
        let has_released_files = self.machine().holds_replacement();
        let looks = self.files.watches.iter().filter(|_| has_released_files).map(|watch| {
            let (done, look) = oneshot::channel();
            watch.accept(move || _ = done.send(()));
            look
        });
        let (looks, inbox) = (join_all(looks), self.inbox.clone());
        let rollback = self.work.rule.rollback.clone();
        tokio::task::spawn_local(async move {
            looks.await;
            let allows_retry =
                OptionFuture::from(rollback.as_ref().map(|it| it.accept_rejected())).await;
            let allows_retry = allows_retry == Some(true);
            inbox.send(Message::Accepted(Acceptance { has_released_files, allows_retry }, answer));
        });
    }

    pub(super) fn accepted(&mut self, acceptance: Acceptance, answer: Sender<Vec<String>>) {
        let mut machine = self.machine.borrow_mut();
        // The released files may run into other holds, which the operator has not seen. Keep those.
        let mut ended = if acceptance.has_released_files {
            machine.acknowledge();
            vec!["the replacement that was held is let through".to_owned()]
        } else {
            machine.accept()
        };
        if acceptance.allows_retry {
            ended.push("the files that were rolled back may be put in place again".to_owned());
        }
        let notices =
            ended.iter().map(|what| Notice::Ordered(format!("accepted by an operator: {what}")));
        self.publisher.notices.extend(notices);
        let _ = answer.send(ended);
    }
}
