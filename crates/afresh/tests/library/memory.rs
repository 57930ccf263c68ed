//! Values that come from the program.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh::rustls_023::{ClientBuilder, Identity, ServerBuilder, Trust};
use afresh::{ErrorKind, Live, Token};
use afresh_testkit::pki::{Ca, Pair, params};
use rustls::CertificateError;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;

use crate::support::tls::{connect, crl};

fn identity(pair: &Pair) -> Identity {
    Identity::from_bytes(&pair.cert, &pair.key).unwrap()
}

#[tokio::test]
async fn a_fixed_value_has_all_methods_and_never_changes() {
    let token = Live::fixed(Token::new(" secret\n").unwrap());
    let mut changed = token.changed();
    token.refresh().await;
    token.refresh_blocking();
    assert_eq!((token.get().expose(), token.version(), token.last_error()), ("secret", 1, None));
    assert!(!changed.wait_timeout(Duration::ZERO));
    assert_eq!(Token::new("a\nb").unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn a_failure_shows_until_the_next_value() {
    let (live, setter) = Live::settable(1);
    setter.fail("the API is down");
    let since = live.status().failing_since.unwrap();
    setter.fail(std::io::Error::other("it is still down"));
    let status = live.status();
    assert_eq!(status.error.unwrap().to_string(), "it is still down");
    assert_eq!((*live.get(), status.version, status.failing_since), (1, 1, Some(since)));

    setter.set(2);
    drop(setter);
    assert_eq!((*live.get(), live.version(), live.status().failing_since), (2, 2, None));
}

#[test]
fn tls_rotates_with_no_file() {
    let ca = Ca::new("ca");
    let (first, second, of_client) = (ca.issue(), ca.issue(), ca.issue());
    let (served, serve) = Live::settable(identity(&first));
    let (trusted, trust) = Live::settable(Trust::from_bytes(&ca.der).unwrap());
    let server = ServerBuilder::new(served).require_client_auth(trusted).build().unwrap().into();
    let client = || {
        let both = of_client.key.clone() + &of_client.cert;
        let client = ClientBuilder::new(Live::fixed(Trust::from_bytes(&ca.pem).unwrap()));
        let client = client.identity(Live::fixed(Identity::from_bytes(&both, &both).unwrap()));
        Arc::new(client.build().unwrap())
    };
    assert_eq!(connect(&client(), &server).unwrap().server_leaf(), first.der);
    serve.set(identity(&second));
    let resuming = client();
    assert_eq!(connect(&resuming, &server).unwrap().server_leaf(), second.der);
    assert!(connect(&resuming, &server).unwrap().is_resumed());

    trust.set(
        Trust::bytes(&ca.pem).crl(crl(&ca, &[])).crl(crl(&ca, &[&of_client])).parse().unwrap(),
    );
    assert_eq!(connect(&resuming, &server).unwrap_err(), CertificateError::Revoked.into());
}

#[test]
fn bytes_that_cannot_work_are_refused_and_not_quoted() {
    let ca = Ca::new("ca");
    let dated = |start: SystemTime, end: SystemTime| {
        let mut params = params("dated", &[]);
        (params.not_before, params.not_after) = (start.into(), end.into());
        ca.issue_with(params)
    };
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    let (pair, other) = (ca.issue(), ca.issue());
    let (expired, early) = (dated(now - 2 * hour, now - hour), dated(now + hour, now + 2 * hour));
    for (cert, key, cause) in [
        (&pair.cert[..], &other.key[..], "does not match"),
        (&pair.cert[..200], &pair.key, "<certificate>"),
        (&pair.cert, &pair.key[..100], "<key>"),
        ("", "", "empty"),
        (&expired.cert, &expired.key, "has expired"),
        (&early.cert, &early.key, "not valid yet"),
    ] {
        let error = Identity::from_bytes(cert, key).unwrap_err();
        assert!(error.to_string().contains(cause) && error.path().is_none(), "{error}");
        assert!(!format!("{error:?}").contains(&pair.key[40..60]), "{error}");
    }
    identity(&dated(now + Duration::from_secs(60), now + hour));

    for bundle in ["", &pair.key, &expired.cert, &(ca.pem.clone() + &ca.pem[..200])] {
        assert_eq!(Trust::from_bytes(bundle).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert!(Trust::bytes(&ca.pem).crl("").parse().is_err());
}

#[test]
fn bytes_take_a_password_and_a_provider() {
    let pair = Ca::new("ca").issue();
    let key = rustls::pki_types::PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let key = p12_keystore::PrivateKey::from_der(key.secret_der()).unwrap();
    let chain = [p12_keystore::Certificate::from_der(&pair.der).unwrap()];
    let mut store = p12_keystore::KeyStore::new();
    let entry = p12_keystore::PrivateKeyChain::new(&b"id"[..], key, chain);
    store.add_entry("own", p12_keystore::KeyStoreEntry::PrivateKeyChain(entry));
    let file = store.writer("hunter2").write().unwrap();

    let bytes = || Identity::bytes(&file, &file).provider(default_provider().into());
    assert!(bytes().parse().unwrap_err().to_string().contains("password"));
    let opened = bytes().password("wrong").password("hunter2");
    assert!(!format!("{opened:?}").contains("hunter2"));
    assert_eq!(*opened.parse().unwrap().certified_key().cert[0], pair.der);
}
