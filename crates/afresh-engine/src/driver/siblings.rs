//! Rules that follow the same process. A restart by one makes it read the files of all.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use afresh_core::Watch;
use afresh_rules::{Event, InstanceId};
use tokio::sync::Notify;

use super::work::Inbox;

#[derive(Default)]
pub struct Siblings {
    /// By PID, and then by rule.
    members: RefCell<HashMap<u32, BTreeMap<String, Member>>>,
    /// Notified when any member's flaw changes.
    pub changed: Notify,
}

pub struct Member {
    pub flaw: Option<String>,
    pub watches: Vec<Rc<Watch>>,
    pub inbox: Inbox,
}

impl Siblings {
    /// `None` removes the rule.
    pub fn update(&self, pid: u32, rule: &str, member: Option<Member>) {
        let mut members = self.members.borrow_mut();
        let rules = members.entry(pid).or_default();
        let flaw = member.as_ref().and_then(|it| it.flaw.clone());
        let old = match member {
            Some(member) => rules.insert(rule.to_owned(), member),
            None => rules.remove(rule),
        };
        if rules.is_empty() {
            members.remove(&pid);
        }
        if old.and_then(|old| old.flaw) != flaw {
            self.changed.notify_waiters();
        }
    }

    /// Why `rule` must not restart the process now.
    pub fn flaw(&self, pid: u32, rule: &str) -> Option<String> {
        let members = self.members.borrow();
        let mut others = members.get(&pid)?.iter().filter(|(name, _)| *name != rule);
        let (name, flaw) = others.find_map(|(name, member)| Some((name, member.flaw.as_ref()?)))?;
        Some(format!(
            "waiting for the rule {name}, whose files a new process would read too: {flaw}"
        ))
    }

    pub fn dismiss(&self, old: &InstanceId) {
        for member in self.members.borrow().get(&old.pid).into_iter().flat_map(BTreeMap::values) {
            member.inbox.send(Event::ExitExpected(old.clone()).into());
        }
    }

    pub fn watches(&self, pid: u32) -> Option<Vec<Rc<Watch>>> {
        Some(self.members.borrow().get(&pid)?.values().flat_map(|it| it.watches.clone()).collect())
    }
}
