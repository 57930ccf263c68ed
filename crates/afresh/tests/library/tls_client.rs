//! Clients whose trust and identity rotate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use afresh::Live;
use afresh::rustls_023::{ClientBuilder, Pooled, Trust};
use afresh_testkit::pki::Ca;
use afresh_testkit::wait_until;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{CertificateError, Error};
use tower::{Service, ServiceExt};

use crate::support::api::Api;
use crate::support::tls::{Files, Link, VERSIONS, client_base, connect, crl, plain_server, roots};
use crate::support::{Dir, rotate};

const UNKNOWN_ISSUER: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

#[test]
fn trust_follows_a_server_to_another_ca_and_then_refuses_to_resume_with_the_old() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    for version in VERSIONS {
        let [of_a, of_b] = [&a, &b].map(|ca| plain_server(&ca.issue(), &[]));
        let trust = Files::trust(&[&a]);
        let build =
            || Arc::new(ClientBuilder::new(trust.live.clone()).build_on(client_base(version)));
        let client = build();
        assert_eq!(connect(&client, &of_b).unwrap_err(), UNKNOWN_ISSUER);
        connect(&client, &of_a).unwrap();
        assert!(connect(&client, &of_a).unwrap().is_resumed());

        trust.rotate(&[&a, &b]);
        assert!(!connect(&client, &of_a).unwrap().is_resumed());
        connect(&client, &of_b).unwrap();
        let resuming = build();
        connect(&resuming, &of_a).unwrap();
        assert!(connect(&resuming, &of_a).unwrap().is_resumed());

        trust.rotate(&[&b]);
        for client in [&client, &resuming] {
            assert_eq!(connect(client, &of_a).unwrap_err(), UNKNOWN_ISSUER);
            connect(client, &of_b).unwrap();
        }
    }
}

#[test]
fn a_new_identity_is_presented_and_the_old_one_is_not_resumed() {
    let ca = Ca::new("ca");
    let (old, new) = (ca.issue(), ca.issue());
    for version in VERSIONS {
        let server = plain_server(&ca.issue(), &[&ca]);
        let identity = Files::identity(&old);
        let fixed =
            WebPkiServerVerifier::builder_with_provider(roots(&[&ca]), default_provider().into());
        let client = ClientBuilder::with_verifier(fixed.build().unwrap());
        let client =
            Arc::new(client.identity(identity.live.clone()).build_on(client_base(version)));

        // This one presents the old certificate, and gets its session only after the change.
        let mut straggler = Link::new(&client, &server, "localhost");
        straggler.client_speaks().unwrap();
        straggler.server_speaks().unwrap();
        connect(&client, &server).unwrap();
        let resumed = connect(&client, &server).unwrap();
        assert_eq!((resumed.is_resumed(), resumed.client_leaf()), (true, Some(old.der.clone())));

        identity.rotate(&new);
        assert_eq!(connect(&client, &server).unwrap().client_leaf(), Some(new.der.clone()));
        assert_eq!(straggler.finish().unwrap().client_leaf(), Some(old.der.clone()));
        assert_eq!(connect(&client, &server).unwrap().client_leaf(), Some(new.der.clone()));
    }
}

#[test]
fn a_revoked_server_is_refused() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let pair = ca.issue();
    let files = Trust::files(dir.put("ca.crt", &ca.pem)).crl(dir.put("ca.crl", crl(&ca, &[])));
    let trust = files.provider(default_provider().into()).watch().unwrap();
    let client = Arc::new(ClientBuilder::new(trust.clone()).build().unwrap());
    let server = plain_server(&pair, &[]);
    connect(&client, &server).unwrap();

    rotate(&trust, || dir.put("ca.crl", crl(&ca, &[&pair])));
    assert_eq!(connect(&client, &server).unwrap_err(), CertificateError::Revoked.into());
}

#[tokio::test]
async fn reqwest_retires_its_pool_without_failing_a_request() {
    let ca = Ca::new("ca");
    let (old, new) = (ca.issue(), ca.issue());
    let api = Api::start(plain_server(&ca.issue(), &[&ca])).await;
    let (trust, identity) = (Files::trust(&[&ca]), Files::identity(&old));
    let http = ClientBuilder::new(trust.live.clone())
        .identity(identity.live.clone())
        .build_pooled(|tls| {
            Ok(reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).build()?)
        })
        .unwrap();
    let status = async |http: Pooled<reqwest::Client>, url: String| {
        http.get().get(url).send().await.unwrap().error_for_status()?.text().await
    };

    let in_flight = tokio::spawn(status(http.clone(), api.url("/slow")));
    api.wait_until("the slow request", |state| state.calls.len() == 1).await;
    status(http.clone(), api.url("/")).await.unwrap();

    identity.rotate(&new);
    api.with(|state| state.expired = Some(old.der.clone()));
    status(http.clone(), api.url("/")).await.unwrap();
    assert_eq!(api.last_call().leaf, Some(new.der));

    api.with(|state| state.is_holding = false);
    in_flight.await.unwrap().unwrap();
    api.wait_until("the old connections to close", |state| state.open_connections == 1).await;
    assert_eq!(api.statuses(), [200, 200, 200]);
}

#[test]
fn a_pool_is_made_once_for_each_change_and_outlasts_a_failure() {
    let trust = Files::trust(&[&Ca::new("a")]);
    let (fails, mut made) = (Arc::new(AtomicBool::new(false)), 0);
    let is_failing = fails.clone();
    let pooled = ClientBuilder::new(trust.live.clone()).build_pooled(move |_| {
        if is_failing.load(Ordering::SeqCst) {
            return Err("not now".into());
        }
        made += 1;
        Ok(made)
    });
    let pooled = pooled.unwrap();
    assert_eq!([*pooled.get(), *pooled.get()], [1, 1]);

    fails.store(true, Ordering::SeqCst);
    trust.rotate(&[&Ca::new("b")]);
    assert_eq!(*pooled.get(), 1);
    let status = pooled.status();
    assert_eq!(status.error.unwrap().to_string(), "cannot make the client: not now");
    assert_eq!(
        (status.certificates[0].subject.as_str(), status.failing_since.is_some()),
        ("CN=a", true)
    );
    fails.store(false, Ordering::SeqCst);
    wait_until("another try", || *pooled.get() == 2);
    assert_eq!((*pooled.get(), pooled.status().is_ok()), (2, true));
    assert_eq!(pooled.status().certificates[0].subject, "CN=b");
}

#[test]
fn a_function_that_fails_is_not_run_for_each_call_but_at_once_after_a_change() {
    let trust = || Trust::from_bytes(Ca::new("ca").pem).unwrap();
    let (live, setter) = Live::settable(trust());
    let runs = Arc::new(AtomicU32::new(0));
    let counted = runs.clone();
    let pooled = ClientBuilder::new(live).build_pooled(move |_| {
        match counted.fetch_add(1, Ordering::SeqCst) {
            0 => Ok(()),
            1 => panic!("on purpose"),
            _ => Err("not now".into()),
        }
    });
    let pooled = pooled.unwrap();
    setter.set(trust());
    (0..1000).for_each(|_| drop(pooled.get()));
    // Ten pauses add up to over a minute.
    let before = runs.load(Ordering::SeqCst);
    assert!((2..12).contains(&before), "{before}");

    setter.set(trust());
    pooled.get();
    assert_eq!(runs.load(Ordering::SeqCst), before + 1);
}

#[tokio::test]
async fn as_a_service_it_calls_the_client_that_it_made_ready() {
    let trust = || Trust::from_bytes(Ca::new("ca").pem).unwrap();
    let ((live, setter), mut made) = (Live::settable(trust()), 0);
    let pooled = ClientBuilder::new(live).build_pooled(move |_| {
        made += 1;
        let pool = made;
        let service = tower::service_fn(move |()| async move { Ok::<_, ()>(pool) });
        // It panics at a call that it was not made ready for.
        Ok(tower::limit::ConcurrencyLimit::new(service, 1))
    });
    let mut pooled = pooled.unwrap();
    assert_eq!(pooled.ready().await.unwrap().call(()).await, Ok(1));
    pooled.ready().await.unwrap();
    setter.set(trust());
    assert_eq!(pooled.call(()).await, Ok(2));
}
