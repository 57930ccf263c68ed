use std::time::SystemTime;

use afresh_engine::options::window;
use afresh_testkit::pki::{Ca, Pair, params};
use jiff::SignedDuration;

use super::decide::Timing;
use super::record::Evidence;
use super::selection::Selection;
use super::*;
use crate::controller::objects::Object;
use crate::workloads::{CONFIG_MAP, Kind, SECRET};

/// A workload that needs all of one ConfigMap.
struct Fixture {
    record: WorkloadRecord,
    usage: Use,
    timing: Timing,
    is_restarted: bool,
    now: Timestamp,
}

impl Fixture {
    fn on(data: &Value) -> Self {
        let usage = Use { keys: None, required: Some(BTreeSet::new()), rolls: true };
        let mut fixture = Self {
            record: WorkloadRecord::new("key".into()),
            usage,
            timing: Timing::default(),
            is_restarted: false,
            now: Timestamp::now(),
        };
        fixture.change(data);
        fixture
    }

    /// "roll", "nothing", or the obstacle.
    fn change(&mut self, data: &Value) -> String {
        let id = id(CONFIG_MAP, "tls");
        let contents = Contents::of(&id, &json!({"data": data}), &self.usage, &Signer::new(b"key"));
        let found = if data.is_null() { Found::Missing(contents) } else { Found::Read(contents) };
        let state = ObjectState {
            id,
            usage: self.usage.clone(),
            found,
            started_with: None,
            is_newer: false,
        };
        let situation = Situation {
            timing: &self.timing,
            is_settled: true,
            has_running_pods: true,
            is_restarted: self.is_restarted,
            now: self.now,
        };
        let decision = decide(&self.record, vec![state], &situation);
        self.record = WorkloadRecord::read(&json!(decision.record).to_string()).unwrap();
        match decision.obstacle {
            Some(obstacle) => format!("{obstacle:?}"),
            None if decision.changed.is_empty() => "nothing".into(),
            None => "roll".into(),
        }
    }
}

fn id(kind: &'static Kind, name: &str) -> Id {
    Id { namespace: "shop".into(), kind, name: name.into() }
}

fn data(pair: &Pair) -> Value {
    json!({"tls.crt": pair.cert, "tls.key": pair.key})
}

/// Valid between those days from now.
fn dated(ca: &Ca, from: i64, to: i64) -> Pair {
    let day =
        |days| SystemTime::from(Timestamp::now() + SignedDuration::from_hours(24 * days)).into();
    let mut params = params("web", &["web"]);
    (params.not_before, params.not_after) = (day(from), day(to));
    ca.issue_with(params)
}

#[test]
fn what_would_fail_is_never_rolled_out_and_holds_nothing_up_afterwards() {
    let root = Ca::new("root");
    let ca = root.intermediate("issuing");
    let (old, new) = (dated(&ca, -1, 30).with_chain(&[&ca]), dated(&ca, -1, 60).with_chain(&[&ca]));
    let mut fixture = Fixture::on(&data(&old));
    for (bad, expected) in [
        (json!({"tls.crt": new.cert, "tls.key": old.key}), "Invalid"),
        (json!({"tls.crt": new.cert[..200], "tls.key": new.key}), "Invalid"),
        (json!({"tls.crt": "", "tls.key": ""}), "Invalid"),
        (json!({"tls.crt": new.cert}), "Invalid"),
        (data(&dated(&ca, -9, -1)), "expired"),
        (Value::Null, "does not exist"),
        (data(&dated(&ca, 1, 60)), "NotValidYet"),
        (data(&Pair::self_signed(params("web", &["web"]))), "self-signed"),
        (data(&dated(&ca, -1, 60)), "intermediate"),
    ] {
        let outcome = fixture.change(&bad);
        assert!(outcome.contains(expected), "{expected}: {outcome}");
        assert_eq!(fixture.change(&data(&old)), "nothing");
    }
    assert_eq!(fixture.change(&data(&new)), "roll");
    assert_eq!(fixture.change(&data(&new)), "nothing");
}

#[test]
fn a_hold_on_suspicion_ends_with_the_certificate_in_use() {
    let mut fixture = Fixture::on(&data(&dated(&Ca::new("ca"), -1, 1)));
    let placeholder = data(&Pair::self_signed(params("web", &["web"])));
    assert!(fixture.change(&placeholder).starts_with("Suspicious"));
    fixture.now += SignedDuration::from_hours(25);
    assert_eq!(fixture.change(&placeholder), "roll");
}

#[test]
fn what_is_invalid_at_first_sight_is_not_taken_for_what_the_pods_have() {
    let ca = Ca::new("ca");
    let broken = json!({"tls.crt": ca.issue().cert, "tls.key": ca.issue().key});
    let mut fixture = Fixture::on(&broken);
    assert!(fixture.change(&broken).starts_with("Invalid"));
    assert_eq!(fixture.change(&data(&ca.issue())), "roll");
}

#[test]
fn a_window_gives_way_to_an_expiry_and_a_pause_does_not() {
    let ca = Ca::new("ca");
    let in_four_days =
        (Timestamp::now() + SignedDuration::from_hours(96)).strftime("%a UTC").to_string();
    for (days_left, is_paused, expected) in
        [(30, false, "Window"), (2, false, "roll"), (2, true, "Paused")]
    {
        let mut fixture = Fixture::on(&data(&dated(&ca, -1, days_left)));
        fixture.timing = Timing { is_paused, windows: vec![window::parse(&in_four_days).unwrap()] };
        let outcome = fixture.change(&data(&dated(&ca, -1, 90)));
        assert!(outcome.starts_with(expected), "{outcome}");
    }
}

#[test]
fn pods_that_wait_for_a_new_object_start_on_it_by_themselves() {
    let mut fixture = Fixture::on(&Value::Null);
    (fixture.record.objects, fixture.is_restarted) = (BTreeMap::new(), true);
    assert!(fixture.change(&Value::Null).contains("does not exist"));
    fixture.is_restarted = false;
    assert_eq!(fixture.change(&json!({"a": "1"})), "nothing");
}

#[test]
fn only_the_keys_in_use_count() {
    let mut fixture = Fixture::on(&Value::Null);
    let keys = Some(BTreeSet::from(["a".to_owned()]));
    fixture.usage = Use { keys: keys.clone(), required: keys, rolls: true };
    assert_eq!(fixture.change(&json!({"a": "1", "b": "1"})), "nothing");
    assert_eq!(fixture.change(&json!({"a": "1", "b": "2"})), "nothing");
    assert!(fixture.change(&json!({"b": "2"})).contains("has no key a"));
    assert_eq!(fixture.change(&json!({"a": "2"})), "roll");
}

#[test]
fn an_optional_object_rolls_when_it_comes_and_not_when_it_goes() {
    let mut fixture = Fixture::on(&Value::Null);
    (fixture.usage.required, fixture.record.objects) = Default::default();
    assert_eq!(fixture.change(&Value::Null), "nothing");
    assert_eq!(fixture.change(&json!({"a": "1"})), "roll");
    assert_eq!(fixture.change(&Value::Null), "nothing");
    assert_eq!(fixture.change(&json!({"a": "1"})), "nothing");
    // Pods that start meanwhile lack it.
    fixture.is_restarted = true;
    assert_eq!(fixture.change(&Value::Null), "nothing");
    fixture.is_restarted = false;
    assert_eq!(fixture.change(&json!({"a": "1"})), "roll");
}

/// The names of the objects that roll the workload. `marked` has Reloader's `match`, and `ignored`
/// has its `ignore`.
fn selected(annotations: Value, template_annotations: Value) -> String {
    let workload = json!({"metadata": {"annotations": annotations}, "spec": {"template": {
        "metadata": {"annotations": template_annotations},
        "spec": {
            "initContainers": [{"name": "init", "env": [{"valueFrom": {"configMapKeyRef": {"name": "marked", "key": "a"}}}]}],
            "containers": [{"name": "app", "envFrom": [{"secretRef": {"name": "ignored"}}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
            "volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "tls"}}]}}, {"name": "idle", "secret": {"secretName": "idle"}}],
        },
    }}});
    if !is_rolled(&workload, true) {
        return "off".into();
    }
    let objects = Objects(BTreeMap::from([
        (id(CONFIG_MAP, "marked"), Object { is_match: true, ..Object::default() }),
        (id(SECRET, "ignored"), Object { is_ignored: true, ..Object::default() }),
        (id(SECRET, "db-1"), Object::default()),
        (id(SECRET, "old-db-1"), Object::default()),
        (Id { namespace: "tea".into(), ..id(SECRET, "db-2") }, Object::default()),
    ]));
    let uses = Selection::of(&workload, "shop", true)
        .and_then(|it| it.uses(&id(ROLLED[0], "web"), &objects, None));
    uses.map_or_else(
        |error| error,
        |uses| {
            Vec::from_iter(uses.into_iter().filter(|(_, it)| it.rolls).map(|(id, _)| id.name))
                .join(" ")
        },
    )
}

#[test]
fn annotations_select_the_objects() {
    for (pairs, expected) in [
        (&[("afresh/roll", "true")][..], "marked ignored tls"),
        (&[("afresh/roll", "false"), ("R/auto", "true")], "off"),
        (&[("R/auto", "true")], "marked tls"),
        (&[("R/auto", "false"), ("secret.R/reload", "tls")], "off"),
        (&[("secret.R/auto", "true")], "tls"),
        (&[("configmap.R/auto", "true")], "marked"),
        (&[("R/auto", "true"), ("secrets.exclude.R/reload", "a, tls")], "marked"),
        (&[("R/auto", "true"), ("configmaps.exclude.R/reload", "marked")], "tls"),
        (&[("secret.R/reload", "db-.*, ignored")], "db-1"),
        (&[("R/search", "true")], "marked"),
        (
            &[("secret.R/reload", "db-(")],
            "secret.reloader.stakater.com/reload has the bad pattern db-(; correct it",
        ),
    ] {
        let annotations =
            pairs.iter().map(|&(key, value)| (key.replace('R', "reloader.stakater.com"), value));
        assert_eq!(selected(annotations.collect(), Value::Null), expected, "{pairs:?}");
    }
    assert_eq!(selected(Value::Null, json!({"reloader.stakater.com/auto": "true"})), "marked tls");
    assert_eq!(
        selected(json!({"afresh/roll": "true"}), json!({"afresh/reload": "HUP"})),
        "marked ignored"
    );
}

/// A workload that uses the Secret `tls`, and whose template was last written at second 100.
fn web(annotations: Value, stamp: Option<&str>, image: &str, updated: u32) -> Workload {
    let written =
        json!({"time": "1970-01-01T00:01:40Z", "fieldsV1": {"f:spec": {"f:template": {}}}});
    let container = json!({"image": image, "env": [{"valueFrom": {"secretKeyRef": {"name": "tls", "key": "a"}}}]});
    let object = json!({
        "metadata": {"annotations": annotations, "managedFields": [written]},
        "spec": {"replicas": 2, "template": {"metadata": {"annotations": {ROLLED_AT: stamp}}, "spec": {"containers": [container]}}},
        "status": {"replicas": 2, "updatedReplicas": updated, "availableReplicas": 2},
    });
    Workload::read(&id(ROLLED[0], "web"), object, true)
}

fn secret_written_at(second: i64) -> Objects {
    let object = Object {
        version: "7".into(),
        written: Timestamp::from_second(second).ok(),
        ..Object::default()
    };
    Objects([(id(SECRET, "tls"), object)].into())
}

#[test]
fn a_change_of_template_counts_as_a_start_only_on_older_objects_and_if_it_is_no_undo() {
    let ours = |stamp, image, updated| web(json!({"afresh/roll": "true"}), stamp, image, updated);
    for (updated, after, written, expected) in [
        (2, ours(Some("own"), "b", 2), 100, Some((Evidence::Started, 1))),
        (2, ours(Some("own"), "b", 2), 101, Some((Evidence::Started, 0))),
        (2, ours(None, "a", 2), 50, Some((Evidence::Started, 1))),
        (1, ours(None, "a", 1), 50, Some((Evidence::Undone, 1))),
        (1, ours(Some("own"), "a", 2), 50, None),
    ] {
        let mut followed = Followed::new(ours(Some("own"), "a", updated), Ok(None));
        followed.update(&id(ROLLED[0], "web"), after, Ok(None), &secret_written_at(written));
        assert_eq!(followed.restart.map(|it| (it.evidence, it.versions.len())), expected);
    }
}

#[test]
fn an_object_that_is_gone_stays_selected_as_it_was() {
    let workload = id(ROLLED[0], "web");
    let mut record = WorkloadRecord::new("key".into());
    record.objects =
        ["secret/tls", "secret/db"].map(|name| (name.to_owned(), Default::default())).into();
    for (key, value, expected) in [
        ("secret.reloader.stakater.com/reload", "tls,db", vec![("db", true), ("tls", true)]),
        ("reloader.stakater.com/search", "true", vec![("tls", false)]),
    ] {
        let mut followed =
            Followed::new(web(json!({key: value}), None, "a", 2), Ok(Some(record.clone())));
        let uses = followed.task(&workload, &Objects::default(), Instant::now()).ok().unwrap().uses;
        assert_eq!(
            Vec::from_iter(uses.iter().map(|(id, it)| (&*id.name, it.keys.is_none()))),
            expected
        );
    }
}

#[test]
fn a_record_that_keeps_being_replaced_is_not_written_for_ever() {
    let (mut followed, now) = (
        Followed::new(web(json!({"afresh/roll": "true"}), None, "a", 2), Ok(None)),
        Instant::now(),
    );
    (0..5).for_each(|_| followed.adopted(now));
    let mut refusal = |at| followed.task(&id(ROLLED[0], "web"), &Objects::default(), at).err();
    assert!(refusal(now).unwrap().contains("a second controller"));
    assert_eq!(refusal(now + Duration::from_secs(301)), None);
}
