//! `/metrics`, in Prometheus's text format.
//!
//! Every value comes from the registry at request time, so no series outlives its rule or file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::iter::once;
use std::rc::Rc;

use afresh_rules::status::{Action, ActionResult, Problem, RuleStatus, State};
use jiff::Timestamp;
use strum::VariantArray;

use super::registry::{Published, Registry, map_rules};
use super::text::escape;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The page in pieces. Each is rendered only when it is asked for.
pub fn render(registry: Rc<RefCell<Registry>>, now: Timestamp) -> impl Iterator<Item = String> {
    let build = heading("afresh_build_info", "gauge", "The version of afresh.")
        + concat!("afresh_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"} 1\n");
    let families = FAMILIES.iter().flat_map(move |family| {
        let samples = map_rules(registry.clone(), move |rule| {
            let start = format!("{}{{rule=\"{}\"", family.name, quote(&rule.status.name));
            let mut samples = Samples { text: String::new(), start, now };
            (family.add)(&rule, &mut samples);
            samples.text
        });
        once(heading(family.name, family.kind, family.help)).chain(samples)
    });
    once(build).chain(families)
}

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    add: fn(&Published<'_>, &mut Samples),
}

static FAMILIES: [Family; 7] = [
    Family {
        name: "afresh_rule_state",
        kind: "gauge",
        help: "1 for the state that the rule is in.",
        add: |rule, samples| {
            for &state in State::VARIANTS {
                samples.add(&[("state", state.as_ref())], u8::from(rule.status.state == state));
            }
        },
    },
    Family {
        name: "afresh_stale_seconds",
        kind: "gauge",
        help: "For how long the version in use has been behind the newest valid one.",
        add: |rule, samples| {
            let since = rule.status.behind_since.unwrap_or(samples.now);
            let behind = samples.now.duration_since(since).as_secs_f64();
            samples.add(&[], (behind.max(0.0) * 1000.0).round() / 1000.0);
        },
    },
    Family {
        name: "afresh_rollout_halted",
        kind: "gauge",
        help: "1 while a restart waits for a halted rollout.",
        add: |rule, samples| samples.add(&[], u8::from(rule.status.halted)),
    },
    Family {
        name: "afresh_hold",
        kind: "gauge",
        help: "1 while the rule is paused, or waits for its window.",
        add: |rule, samples| {
            for kind in RuleStatus::HOLDS {
                samples.add(&[("kind", kind)], u8::from(rule.status.hold.as_deref() == Some(kind)));
            }
        },
    },
    Family {
        name: "afresh_problem",
        kind: "gauge",
        help: "1 for each problem that the rule has.",
        add: |rule, samples| {
            for kind in Problem::KINDS {
                let has_it = rule.status.problems.iter().any(|problem| problem.kind == kind);
                samples.add(&[("kind", kind)], u8::from(has_it));
            }
        },
    },
    Family {
        name: "afresh_actions_total",
        kind: "counter",
        help: "Actions taken, by how they ended.",
        add: |rule, samples| {
            // Zeros too, or `increase` would miss the first failure.
            for &action in Action::VARIANTS {
                for &result in ActionResult::VARIANTS {
                    let labels = [("action", action.as_ref()), ("result", result.as_ref())];
                    samples.add(&labels, rule.actions[action as usize][result as usize]);
                }
            }
        },
    },
    Family {
        name: "afresh_certificate_expiry_timestamp_seconds",
        kind: "gauge",
        help: "When the certificate on disk, or the one in use, expires.",
        add: |rule, samples| {
            for ((path, source), expiry) in expiries(&rule.with_lists()) {
                samples.add(&[("path", &quote(&path)), ("source", source)], expiry.as_second());
            }
        },
    },
];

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

/// The samples of one rule in one family.
struct Samples {
    text: String,
    /// The family's name and the rule's label.
    start: String,
    now: Timestamp,
}

impl Samples {
    /// A label that holds outside text has to be [`quote`]d.
    fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.text += &self.start;
        self.text.extend(labels.iter().flat_map(|&(name, label)| [",", name, "=\"", label, "\""]));
        let _ = writeln!(self.text, "}} {value}");
    }
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

fn quote(label: &str) -> String {
    escape(label).replace('\\', r"\\").replace('"', r#"\""#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::samples::{at, certificate, rule};

    fn registry_of(status: RuleStatus) -> Rc<RefCell<Registry>> {
        let (mut registry, name) = (Registry::default(), status.name.clone());
        registry.join(&name);
        registry.publish(&name, status);
        Rc::new(registry.into())
    }

    fn render(registry: &Rc<RefCell<Registry>>, now: Timestamp) -> String {
        super::render(registry.clone(), now).collect()
    }

    #[test]
    fn rules_that_come_and_go_during_a_response_repeat_no_series() {
        let registry = registry_of(rule("m"));
        let mut page = String::new();
        for (index, piece) in super::render(registry.clone(), at(0)).enumerate() {
            page += &piece;
            let (name, mut registry) = (["a", "z"][index % 2], registry.borrow_mut());
            if index % 3 == 0 {
                registry.leave(name);
            } else {
                registry.join(name);
                registry.publish(name, rule(name));
            }
        }
        let lines = std::collections::HashSet::<_>::from_iter(page.lines());
        assert_eq!(lines.len(), page.lines().count(), "{page}");
        assert!(page.contains("afresh_stale_seconds{rule=\"m\"}") && page.contains("rule=\"z\""));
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
        let registry = registry_of(rule("web"));
        registry.borrow_mut().count("web", Action::Restart, ActionResult::Failure);
        registry.borrow_mut().join("web");
        registry.borrow_mut().leave("web");
        assert!(render(&registry, at(0)).contains(r#"action="restart",result="failure"} 1"#));
        registry.borrow_mut().leave("web");
        assert!(!render(&registry, at(0)).contains("web"));
    }
}
