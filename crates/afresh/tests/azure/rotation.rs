//! One credential through replaced, unregistered and broken files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use afresh::azure::Builder;
use afresh_testkit::pki::{Ca, params};
use afresh_testkit::{wait_until, writers};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_rotations_fail_no_call() {
    let scene = Arc::new(Scene::new());
    let (entra, credential) = (&scene.entra, &scene.credential);
    let [second, third, fourth] = ["second", "third", "fourth"].map(Identity::new);
    assert_eq!(scene.signer().await.unwrap(), scene.first.thumbprint());

    // Every call of this caller is for a new scope, so no cached token can hide a failure.
    let stop = Arc::new(AtomicBool::new(false));
    let bystander = tokio::spawn({
        let (scene, stop) = (Arc::clone(&scene), Arc::clone(&stop));
        async move {
            loop {
                scene.signer().await.unwrap();
                if stop.load(Ordering::Relaxed) {
                    break;
                }
            }
        }
    });

    // Registered in time.
    entra.register(&second);
    scene.rotate_to(&second);
    assert_eq!(scene.signer().await.unwrap(), second.thumbprint());
    entra.remove(&scene.first);

    // Registered late.
    scene.rotate_to(&third);
    for _ in 0..3 {
        assert_eq!(scene.signer().await.unwrap(), second.thumbprint());
    }
    entra.register(&third);
    assert_eq!(scene.signer().await.unwrap(), third.thumbprint());

    // Briefly garbage, and then written in place.
    std::fs::write(&scene.path, &fourth.pem()[..2000]).unwrap();
    wait_until("the damage to be noticed", || credential.status().file_error.is_some());
    assert_eq!(scene.signer().await.unwrap(), third.thumbprint());
    entra.register(&fourth);
    std::fs::write(&scene.path, fourth.pem()).unwrap();
    wait_until("the fourth certificate to be read", || {
        let status = credential.status();
        status.file_error.is_none() && status.newest.unwrap().thumbprint == fourth.thumbprint()
    });
    assert_eq!(scene.signer().await.unwrap(), fourth.thumbprint());

    stop.store(true, Ordering::Relaxed);
    bystander.await.unwrap();
}

#[tokio::test]
async fn the_status_says_which_certificate_is_in_use() {
    let scene = Scene::new();
    assert_eq!(scene.credential.status().in_use, None);
    let second = Identity::new("second");
    // The first was never used, and must stand in all the same.
    scene.rotate_to(&second);
    scene.signer().await.unwrap();

    let status = scene.credential.status();
    assert_eq!(status.in_use.unwrap().thumbprint, scene.first.thumbprint());
    assert_eq!(status.newest.unwrap().subject, "CN=second");
    assert!(status.fallback_until.unwrap() > SystemTime::now());
    let error = status.request_error.unwrap();
    assert!(error.contains("AADSTS700027") && error.contains(&second.thumbprint()), "{error}");

    scene.entra.register(&second);
    scene.signer().await.unwrap();
    let status = scene.credential.status();
    assert_eq!(status.in_use, status.newest);
    assert_eq!((status.fallback_until, status.request_error), (None, None));
}

#[tokio::test]
async fn a_refusal_makes_it_read_the_file_again() {
    let scene = Scene::with(Identity::new("first"), |b| b.fallback_period(Duration::ZERO));
    let second = Identity::new("second");
    // The request is under way with the first certificate when both sides move on.
    scene.entra.hold(Some(SCOPE));
    let call = scene.call(SCOPE);
    scene.requests_reach(1).await;
    scene.entra.remove(&scene.first);
    scene.entra.register(&second);
    writers::replace(&scene.path, second.pem());
    scene.entra.hold(None);

    assert_eq!(scene.entra.issued(&call.await.unwrap().unwrap()).to, second.thumbprint());
    assert_eq!(scene.entra.request_count(), 2);
}

#[tokio::test]
async fn a_new_certificate_is_tried_while_the_cached_token_is_still_fresh() {
    let scene = Scene::new();
    let cached = scene.token(SCOPE).await.unwrap();
    let second = Identity::new("second");
    scene.entra.register(&second);
    scene.rotate_to(&second);

    let renewed = scene.token(SCOPE).await.unwrap();
    assert_ne!(renewed, cached);
    assert_eq!(scene.entra.issued(&renewed).to, second.thumbprint());
    assert_eq!(scene.token(SCOPE).await.unwrap(), renewed);
}

#[tokio::test]
async fn the_working_certificate_outlasts_many_unregistered_ones() {
    let scene = Scene::new();
    scene.signer().await.unwrap();
    for _ in 0..6 {
        scene.rotate_to(&Identity::new("unregistered"));
    }
    assert_eq!(scene.signer().await.unwrap(), scene.first.thumbprint());
    assert_eq!(scene.entra.request_count(), 3, "the one that worked is tried first");
}

#[tokio::test]
async fn a_replica_that_lags_behind_the_first_success_fails_no_call() {
    let scene = Scene::new();
    let second = Identity::new("second");
    scene.entra.register(&second);
    scene.rotate_to(&second);
    assert_eq!(scene.signer().await.unwrap(), second.thumbprint());
    scene.entra.remove(&second);
    assert_eq!(scene.signer().await.unwrap(), scene.first.thumbprint());
}

#[tokio::test]
async fn the_fallback_ends_with_its_period() {
    let period = Duration::from_millis(200);
    let scene = Scene::with(Identity::new("first"), |builder| builder.fallback_period(period));
    scene.signer().await.unwrap();
    scene.rotate_to(&Identity::new("unregistered"));
    assert_eq!(scene.credential.status().fallback_until, None, "nothing has stood in");
    let lapse = SystemTime::now() + period;
    wait_until("the period to pass", || SystemTime::now() > lapse);

    let error = scene.signer().await.unwrap_err().to_string();
    assert!(error.contains("AADSTS700027"), "{error}");
    assert_eq!(scene.entra.request_count(), 2);
}

#[tokio::test]
async fn an_expired_certificate_does_not_stand_in() {
    let mut expired = params("expired", &[]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    // The stand-in would accept it.
    let scene = Scene::with(Identity::issued(expired, &Ca::new("CA")), |builder| builder);
    scene.signer().await.unwrap();
    scene.rotate_to(&Identity::new("unregistered"));
    scene.signer().await.unwrap_err();
}

#[tokio::test]
async fn a_fault_that_is_not_the_certificates_causes_no_fallback() {
    let scene = Scene::new();
    let second = Identity::new("second");
    scene.entra.register(&second);
    scene.rotate_to(&second);
    scene.entra.books().faults.push_back((400, None));
    scene.signer().await.unwrap_err();
    assert_eq!(scene.entra.request_count(), 1);
}

#[tokio::test]
async fn a_workload_identity_follows_its_token_file() {
    let (entra, dir) = (Entra::start(), tempfile::tempdir().unwrap());
    let publish = |text| writers::kubelet_publish(dir.path(), &[("token", text)]);
    publish("first-token\n");
    entra.books().federated_tokens = vec!["first-token".into()];
    let builder = Builder::workload_identity(TENANT, CLIENT, dir.path().join("token"));
    let credential = builder.client_options(entra.options()).build().unwrap();
    let presented = async || token(&credential, &new_scope()).await.map(|t| entra.issued(&t).to);
    assert_eq!(presented().await.unwrap(), "first-token");

    publish("");
    wait_until("the empty file to be noticed", || credential.status().file_error.is_some());
    assert_eq!(presented().await.unwrap(), "first-token");

    entra.books().federated_tokens = vec!["second-token".into()];
    let error = presented().await.unwrap_err().to_string();
    assert!(error.contains("on disk is unusable") && !error.contains("first-token"), "{error}");

    publish("second-token");
    assert_eq!(presented().await.unwrap(), "second-token");
}

#[tokio::test]
async fn a_monitor_tells_of_a_refusal_that_the_fallback_hides() {
    let (scene, second) = (Scene::new(), Identity::new("second"));
    let mut monitor = scene.credential.monitor();
    assert_eq!(monitor.next().await.certificates[0].subject, "CN=first");
    scene.rotate_to(&second);
    let status = monitor.next().await;
    assert_eq!((status.version, &*status.certificates[0].subject), (2, "CN=second"));

    assert_eq!(scene.signer().await.unwrap(), scene.first.thumbprint());
    let status = monitor.next().await;
    assert_eq!(status.error.unwrap().kind(), afresh::ErrorKind::Request);
    assert_eq!(scene.credential.status().failing_since.unwrap(), status.failing_since.unwrap());

    scene.entra.register(&second);
    scene.signer().await.unwrap();
    assert!(monitor.next().await.is_ok());
}
