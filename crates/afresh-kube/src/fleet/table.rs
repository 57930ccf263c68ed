//! The table of `afresh status -A`.

use std::collections::BTreeSet;

use afresh_engine::report::table::{align, roughly};
use afresh_engine::report::text::escape;
use afresh_rules::status::State;
use jiff::Timestamp;

use super::{Fleet, Member, Workload};

impl Fleet {
    /// Renders a row for each workload, followed by the reasons and problems of those that need
    /// attention.
    pub fn render(&self, namespace: Option<&str>, now: Timestamp) -> String {
        if self.workloads.is_empty() {
            let place =
                namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default();
            return format!("no workload{place} has afresh/reload or afresh/roll\n");
        }
        let header = ["NAMESPACE", "WORKLOAD", "STATE", "ON PODS", "EXPIRES IN", "PROBLEMS"];
        let rows = self.workloads.iter().map(|workload| workload.row(now));
        let table = align(&Vec::from_iter([header.map(str::to_owned)].into_iter().chain(rows)));
        let remarks = self.workloads.iter().flat_map(Workload::remarks);
        let remarks = String::from_iter(remarks.map(|remark| escape(&remark) + "\n"));
        if remarks.is_empty() { table } else { table + "\n" + &remarks }
    }
}

impl Workload {
    fn title(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    fn row(&self, now: Timestamp) -> [String; 6] {
        let pods = Vec::from_iter(self.members.iter().filter(|member| member.pod.is_some()));
        let alike = pods.iter().filter(|pod| pod.state == self.state).count();
        let pods = (!pods.is_empty()).then(|| format!("{alike}/{}", pods.len()));
        let in_use = self.rules().flat_map(|rule| &rule.certificates).flat_map(|it| &it.in_use);
        // A directory of CAs always has a few that have expired.
        let leaves = in_use.filter(|certificate| certificate.count.is_none());
        let left = leaves.map(|it| it.not_after.duration_since(now)).min();
        let left =
            left.map(|left| if left.is_negative() { "EXPIRED".to_owned() } else { roughly(left) });
        let kinds = BTreeSet::from_iter(self.problems().map(|problem| problem.kind.as_str()));
        let kinds = Some(Vec::from_iter(kinds).join(",")).filter(|kinds| !kinds.is_empty());
        let [pods, left, kinds] =
            [pods, left, kinds].map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        [self.namespace.clone(), self.title(), self.state.as_ref().to_owned(), pods, left, kinds]
    }

    /// Replicas mostly report the same text, so each text is listed once.
    fn remarks(&self) -> Vec<String> {
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|member| std::cmp::Reverse(member.state));
        let mut said = Vec::<(&str, &Member, usize)>::new();
        for (text, member) in
            members.into_iter().flat_map(|it| it.texts().into_iter().map(move |text| (text, it)))
        {
            match said.iter().position(|(known, ..)| *known == text) {
                Some(index) => said[index].2 += 1,
                None if said.len() < MOST_REMARKS => said.push((text, member, 0)),
                None => {}
            }
        }
        let line = |(text, member, more): (&str, &Member, usize)| {
            let who = match (&member.pod, more) {
                (None, _) => String::new(),
                (Some(pod), 0) => format!(", pod {pod}"),
                (Some(pod), _) => format!(", pod {pod} and {more} more"),
            };
            format!("{}/{}{who}: {text}", self.namespace, self.title())
        };
        said.into_iter().map(line).collect()
    }
}

impl Member {
    fn texts(&self) -> BTreeSet<&str> {
        let waiting = self.rules.iter().filter(|rule| rule.state > State::Unverified);
        let problems = self.rules.iter().flat_map(|rule| &rule.problems).map(|it| &it.message);
        let reasons = waiting.flat_map(|rule| &rule.reason).chain(&self.reason);
        let all = BTreeSet::from_iter(reasons.chain(problems).map(String::as_str));
        let is_repeated =
            |text: &str| all.iter().any(|other| *other != text && other.contains(text));
        all.iter().copied().filter(|text| !is_repeated(text)).collect()
    }
}

const MOST_REMARKS: usize = 3;
