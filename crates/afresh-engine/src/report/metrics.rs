//! `/metrics`, in Prometheus's text format.
//!
//! Every value comes from the registry at request time, so no series outlives its rule or file.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use afresh_rules::status::{Action, ActionResult, Problem, RuleStatus, State};
use jiff::Timestamp;
use strum::VariantArray;

use super::registry::Registry;
use super::text::escape;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn render(registry: &Registry, now: Timestamp) -> String {
    let (mut page, rules) = (Page::default(), registry.rules());

    page.family("afresh_build_info", "gauge", "The version of afresh.");
    page.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);

    page.family("afresh_rule_state", "gauge", "1 for the state that the rule is in.");
    for (rule, _) in &rules {
        for &state in State::VARIANTS {
            let labels = [("rule", &*rule.name), ("state", state.as_ref())];
            page.sample(&labels, u8::from(rule.state == state));
        }
    }

    let help = "For how long the version in use has been behind the newest valid one.";
    page.family("afresh_stale_seconds", "gauge", help);
    for (rule, _) in &rules {
        let behind = rule.behind_since.map_or(0.0, |since| now.duration_since(since).as_secs_f64());
        page.sample(&[("rule", &rule.name)], (behind.max(0.0) * 1000.0).round() / 1000.0);
    }

    page.family("afresh_rollout_halted", "gauge", "1 while a restart waits for a halted rollout.");
    for (rule, _) in &rules {
        page.sample(&[("rule", &rule.name)], u8::from(rule.halted));
    }

    page.family("afresh_hold", "gauge", "1 while the rule is paused, or waits for its window.");
    for (rule, _) in &rules {
        for kind in RuleStatus::HOLDS {
            let has_it = rule.hold.as_deref() == Some(kind);
            page.sample(&[("rule", &rule.name), ("kind", kind)], u8::from(has_it));
        }
    }

    page.family("afresh_problem", "gauge", "1 for each problem that the rule has.");
    for (rule, _) in &rules {
        for kind in Problem::KINDS {
            let has_it = rule.problems.iter().any(|problem| problem.kind == kind);
            page.sample(&[("rule", &rule.name), ("kind", kind)], u8::from(has_it));
        }
    }

    page.family("afresh_actions_total", "counter", "Actions taken, by how they ended.");
    for (rule, tally) in &rules {
        // Zeros too, or `increase` would miss the first failure.
        for &action in Action::VARIANTS {
            for &result in ActionResult::VARIANTS {
                let labels = [
                    ("rule", &*rule.name),
                    ("action", action.as_ref()),
                    ("result", result.as_ref()),
                ];
                page.sample(&labels, tally[action as usize][result as usize]);
            }
        }
    }

    let help = "When the certificate on disk, or the one in use, expires.";
    page.family("afresh_certificate_expiry_timestamp_seconds", "gauge", help);
    for (rule, _) in &rules {
        for ((path, source), expiry) in expiries(rule) {
            let labels = [("rule", &*rule.name), ("path", &path), ("source", source)];
            page.sample(&labels, expiry.as_second());
        }
    }
    page.text
}

/// Keyed by path and source. A series may appear only once, so a file gets its earliest expiry.
fn expiries(rule: &RuleStatus) -> BTreeMap<(String, &'static str), Timestamp> {
    let mut expiries = BTreeMap::new();
    for file in &rule.certificates {
        // An unverified value could silence the alert on an old certificate that is still served.
        let in_use = file.in_use.as_ref().filter(|_| file.verified);
        for (source, certificate) in [("disk", file.disk.as_ref()), ("in_use", in_use)] {
            let Some(certificate) = certificate else { continue };
            let earliest = expiries.entry((escape(&file.path), source)).or_insert(Timestamp::MAX);
            *earliest = certificate.not_after.min(*earliest);
        }
    }
    expiries
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let quote = |label| escape(label).replace('\\', r"\\").replace('"', r#"\""#);
        let labels = labels.iter().map(|(name, label)| format!("{name}=\"{}\"", quote(label)));
        let labels = Vec::from_iter(labels).join(",");
        let _ = writeln!(self.text, "{}{{{labels}}} {value}", self.family);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{at, certificate, rule};

    fn registry_of(status: RuleStatus) -> Registry {
        let (mut registry, name) = (Registry::default(), status.name.clone());
        registry.join(&name);
        registry.publish(&name, status);
        registry
    }

    #[test]
    fn a_file_of_several_certificates_is_one_series_with_the_earliest_expiry() {
        let certificates = [300, 200, 400].map(|end| certificate("/a\"\n", end, None)).into();
        let page = render(&registry_of(RuleStatus { certificates, ..rule("web") }), at(0));
        let series: Vec<_> = page.lines().filter(|line| line.contains("path=")).collect();
        assert_eq!(
            series,
            [
                r#"afresh_certificate_expiry_timestamp_seconds{rule="web",path="/a\"\\n",source="disk"} 200"#
            ]
        );
    }

    #[test]
    fn staleness_grows_and_a_clock_set_back_makes_it_no_less_than_zero() {
        let registry = registry_of(RuleStatus { behind_since: Some(at(100)), ..rule("web") });
        assert!(render(&registry, at(190)).contains("afresh_stale_seconds{rule=\"web\"} 90\n"));
        assert!(render(&registry, at(10)).contains("afresh_stale_seconds{rule=\"web\"} 0\n"));
    }

    #[test]
    fn a_rule_is_shown_until_its_last_reporter_leaves() {
        let mut registry = registry_of(rule("web"));
        registry.count("web", Action::Restart, ActionResult::Failure);
        registry.join("web");
        registry.leave("web");
        assert!(render(&registry, at(0)).contains(r#"action="restart",result="failure"} 1"#));
        registry.leave("web");
        assert!(!render(&registry, at(0)).contains("web"));
    }
}
