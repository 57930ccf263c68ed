//! Servers whose identities and trust rotate.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use afresh::rustls_023::{ClientBuilder, Identity, ServerBuilder, Trust};
use afresh::{ErrorKind, Live};
use afresh_testkit::logs;
use afresh_testkit::pki::{Ca, Pair, params};
use afresh_testkit::writers::{CERT, KEY, replace_pair, write_pair};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::aws_lc_rs::{Ticketer, cipher_suite, default_provider};
use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::version::TLS13;
use rustls::{CertificateError, Error, ServerConfig, SignatureScheme};

use crate::support::tls::{
    Files, Link, VERSIONS, Version, bundle, client_base, connect, crl, deliver, plain_client,
    roots, take_output,
};
use crate::support::{Dir, rotate, spoil};

const UNKNOWN_ISSUER: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

fn watch_pair(dir: &Dir, pair: &Pair) -> Live<Identity> {
    write_pair(dir.path(), pair);
    Identity::watch(dir.join(CERT), dir.join(KEY)).unwrap()
}

/// Runs `test` for each way to resume: TLS 1.2 and 1.3, by stored session and by ticket.
fn for_each_resumption(ca: &Ca, test: impl Fn(Version, ServerBuilder)) {
    let identity = Files::identity(&ca.issue());
    for version in VERSIONS {
        let server = ServerBuilder::new(identity.live.clone());
        test(version, server.clone());
        test(version, server.ticketer(Ticketer::new().unwrap()));
    }
}

fn built(server: ServerBuilder) -> Arc<ServerConfig> {
    Arc::new(server.build().unwrap())
}

#[test]
fn a_thousand_rotations_under_constant_handshakes_fail_none() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let identity = watch_pair(&dir, &ca.issue());
    let server = built(ServerBuilder::new(identity.clone()));
    let [busy, checking] = VERSIONS.map(|version| {
        let mut client = Arc::unwrap_or_clone(plain_client(version, &ca, None));
        client.resumption = Resumption::disabled();
        Arc::new(client)
    });
    let is_done = Arc::new(AtomicBool::new(false));
    let load = std::thread::spawn({
        let (server, is_done) = (server.clone(), is_done.clone());
        move || {
            let mut leaves = HashSet::new();
            while !is_done.load(Ordering::Relaxed) {
                // A full handshake succeeds only if the key belongs to the certificate.
                leaves.insert(connect(&busy, &server).unwrap().server_leaf());
            }
            leaves.len()
        }
    });
    for round in 0..1000 {
        let pair = ca.issue();
        rotate(&identity, || match round % 3 {
            0 => replace_pair(dir.path(), &pair),
            1 => write_pair(dir.path(), &pair),
            _ => drop([dir.put(KEY, &pair.key), dir.put(CERT, &pair.cert)]),
        });
        assert_eq!(connect(&checking, &server).unwrap().server_leaf(), pair.der, "round {round}");
    }
    is_done.store(true, Ordering::Relaxed);
    assert!(load.join().unwrap() > 1);
    assert_eq!(identity.version(), 1001);
}

#[test]
fn a_broken_pair_leaves_the_old_one_in_use() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let (old, new) = (ca.issue(), ca.issue());
    let identity = watch_pair(&dir, &old);
    let server = built(ServerBuilder::new(identity.clone()));
    let served = || connect(&plain_client(&TLS13, &ca, None), &server).unwrap().server_leaf();

    let lone_key = spoil(&identity, || dir.put(KEY, &new.key));
    let cut_off = spoil(&identity, || dir.put(CERT, &new.cert[..200]));
    assert_eq!(served(), old.der);
    let shown = format!("{lone_key:?} {cut_off:?} {identity:?} {:?} {server:?}", identity.get());
    for key in [&old.key, &new.key] {
        assert!(!shown.contains(key.lines().nth(2).unwrap()));
    }

    rotate(&identity, || dir.put(CERT, &new.cert));
    assert_eq!(served(), new.der);
}

#[test]
fn a_certificate_outside_its_validity_does_not_replace_a_good_one() {
    let ca = Ca::new("ca");
    let valid_in = |from, to| {
        let mut params = params("localhost", &["localhost"]);
        params.not_before = rcgen::date_time_ymd(from, 1, 1);
        params.not_after = rcgen::date_time_ymd(to, 1, 1);
        let pair = ca.issue_with(params);
        pair.key + &pair.cert
    };
    let dir = Dir::new();
    let path = dir.put("both.pem", valid_in(2020, 2999));
    let identity = Identity::watch(&path, &path).unwrap();
    let expiry = identity.get().not_after();
    assert_eq!(expiry, rcgen::date_time_ymd(2999, 1, 1));

    spoil(&identity, || dir.put("both.pem", valid_in(2020, 2021)));
    let early = spoil(&identity, || dir.put("both.pem", valid_in(2990, 2995)));
    assert_eq!((early.kind(), identity.get().not_after()), (ErrorKind::NotReady, expiry));
    assert_eq!(Identity::watch(&path, &path).unwrap_err().kind(), ErrorKind::NotReady);
}

#[test]
fn sni_picks_among_identities_that_each_rotate() {
    let ca = Ca::new("ca");
    let issue = |names: &[&str]| ca.issue_with(params(names[0], names));
    let pairs = [issue(&["localhost", "127.0.0.1"]), issue(&["*.a.test"]), issue(&["WWW.a.test"])];
    let [default, wildcard, exact] = pairs.each_ref().map(Files::identity);
    let server = ServerBuilder::new(default.live).add_identity(wildcard.live);
    let server = built(server.add_identity(exact.live.clone()));
    let served = |name| {
        let link = Link::new(&plain_client(&TLS13, &ca, None), &server, name).finish();
        link.map(|link| link.server_leaf())
    };
    assert_eq!(served("127.0.0.1").unwrap(), pairs[0].der);
    assert_eq!(served("api.a.test").unwrap(), pairs[1].der);
    assert_eq!(served("www.A.test").unwrap(), pairs[2].der);
    for unknown in ["a.test", "deep.api.a.test"] {
        assert!(served(unknown).unwrap_err().to_string().contains("localhost"), "{unknown}");
    }

    let renamed = issue(&["b.test"]);
    exact.rotate(&renamed);
    assert_eq!(served("b.test").unwrap(), renamed.der);
    assert_eq!(served("www.a.test").unwrap(), pairs[1].der);
}

#[test]
fn among_identities_of_one_name_a_client_gets_a_key_that_it_supports() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let cert = params("localhost", &["localhost"]).signed_by(&key, &ca.issuer).unwrap();
    let ed25519 = Pair { cert: cert.pem(), key: key.serialize_pem(), der: cert.der().to_vec() };
    let ecdsa = ca.issue();
    let server = ServerBuilder::new(Files::identity(&ed25519).live);
    let server = built(server.add_identity(Files::identity(&ecdsa).live));
    let modern = plain_client(&TLS13, &ca, None);
    assert_eq!(connect(&modern, &server).unwrap().server_leaf(), ed25519.der);

    let mut narrow = default_provider();
    let schemes = &mut narrow.signature_verification_algorithms.mapping;
    let p256 = schemes.iter().find(|(it, _)| *it == SignatureScheme::ECDSA_NISTP256_SHA256);
    *schemes = std::slice::from_ref(p256.unwrap());
    let trust = Trust::files(dir.put("ca.crt", &ca.pem)).provider(narrow.into());
    let client = Arc::new(ClientBuilder::new(trust.watch().unwrap()).build().unwrap());
    assert_eq!(connect(&client, &server).unwrap().server_leaf(), ecdsa.der);
}

#[test]
fn trust_moves_from_one_ca_to_another_with_no_failed_handshake() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    for_each_resumption(&a, |version, server| {
        let trust = Files::trust(&[&a]);
        let server = built(server.require_client_auth(trust.live.clone()));
        let [of_a, of_b] = [&a, &b].map(|ca| plain_client(version, &a, Some(&ca.issue())));
        assert!(!connect(&of_a, &server).unwrap().is_resumed());
        assert!(connect(&of_a, &server).unwrap().is_resumed());
        assert_eq!(connect(&of_b, &server).unwrap_err(), UNKNOWN_ISSUER);

        trust.rotate(&[&a, &b]);
        for client in [&of_a, &of_b] {
            assert!(!connect(client, &server).unwrap().is_resumed());
            assert!(connect(client, &server).unwrap().is_resumed());
        }

        trust.rotate(&[&b]);
        assert_eq!(connect(&of_a, &server).unwrap_err(), UNKNOWN_ISSUER, "it offered its session");
        connect(&of_b, &server).unwrap();
        let anonymous = connect(&plain_client(version, &a, None), &server);
        assert_eq!(anonymous.unwrap_err(), Error::NoCertificatesPresented);
    });
}

#[test]
fn a_handshake_that_straddles_the_removal_of_its_ca_leaves_no_session() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    for_each_resumption(&a, |version, server| {
        let trust = Files::trust(&[&a]);
        let server = built(server.require_client_auth(trust.live.clone()));
        let mut client = Arc::unwrap_or_clone(plain_client(version, &a, Some(&a.issue())));
        // Small records, so that the last one holds nothing but the end of `Finished`.
        client.max_fragment_size = Some(32);
        let client = Arc::new(client);

        let mut link = Link::new(&client, &server, "localhost");
        link.client_speaks().unwrap();
        link.server_speaks().unwrap();
        let flight = take_output(&mut link.client);
        let (verified, last_byte) = flight.split_at(flight.len() - 1);
        deliver(verified, &mut link.server).unwrap();
        trust.rotate(&[&b]);
        deliver(last_byte, &mut link.server).unwrap();
        link.finish().unwrap();

        assert_eq!(connect(&client, &server).unwrap_err(), UNKNOWN_ISSUER);
    });
}

#[test]
fn a_revoked_client_can_neither_connect_nor_resume() {
    let ca = Ca::new("ca");
    let (revoked, kept) = (ca.issue(), ca.issue());
    for_each_resumption(&ca, |version, server| {
        let dir = Dir::new();
        let files = Trust::files(dir.put("ca.crt", &ca.pem)).crl(dir.put("ca.crl", crl(&ca, &[])));
        let trust = files.watch().unwrap();
        let server = built(server.require_client_auth(trust.clone()));
        let [of_revoked, of_kept] =
            [&revoked, &kept].map(|it| plain_client(version, &ca, Some(it)));
        connect(&of_revoked, &server).unwrap();
        assert!(connect(&of_revoked, &server).unwrap().is_resumed());

        rotate(&trust, || dir.put("ca.crl", crl(&ca, &[&revoked])));
        spoil(&trust, || dir.put("ca.crl", ""));
        assert_eq!(connect(&of_revoked, &server).unwrap_err(), CertificateError::Revoked.into());
        connect(&of_kept, &server).unwrap();
    });
}

#[test]
fn the_latest_edition_of_a_revocation_list_counts_wherever_it_stands() {
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let revoked = ca.issue();
    let (earlier, later) = (crl(&ca, &[]), crl(&ca, &[&revoked]));
    for lists in [format!("{earlier}{later}"), format!("{later}{earlier}")] {
        let trust = Trust::files(dir.put("ca.crt", &ca.pem)).crl(dir.put("ca.crl", lists));
        let server = ServerBuilder::new(Files::identity(&ca.issue()).live);
        let server = built(server.require_client_auth(trust.watch().unwrap()));
        let client = plain_client(&TLS13, &ca, Some(&revoked));
        assert_eq!(connect(&client, &server).unwrap_err(), CertificateError::Revoked.into());
    }
}

#[test]
fn a_revocation_list_in_a_bundle_gets_a_warning() {
    logs::record();
    let (ca, dir) = (Ca::new("ca"), Dir::new());
    let bundle = dir.put("ca.crt", format!("{}{}", ca.pem, crl(&ca, &[])));
    Trust::watch(&bundle).unwrap();
    assert_eq!(logs::matching(&["WARN", bundle.to_str().unwrap(), "not used"]).len(), 1);
}

#[test]
fn a_wrong_chain_is_refused_and_a_missing_one_gets_a_warning() {
    logs::record();
    let (root, dir) = (Ca::new("root"), Dir::new());
    let (issuer, namesake) = (root.intermediate("issuer"), root.intermediate("issuer"));
    let identity = watch_pair(&dir, &issuer.issue().with_chain(&[&issuer]));
    let pair = issuer.issue();
    spoil(&identity, || dir.put(KEY, &pair.key));
    let error = spoil(&identity, || dir.put(CERT, pair.clone().with_chain(&[&namesake]).cert));
    assert!(error.to_string().contains("no certificate signed the leaf"), "{error}");

    rotate(&identity, || dir.put(CERT, &pair.cert));
    let parts = ["WARN", dir.path().to_str().unwrap(), "no longer has the intermediate"];
    assert_eq!(logs::matching(&parts).len(), 1);
}

#[test]
fn of_two_certificates_for_one_key_the_expired_one_is_passed_over() {
    let ca = Ca::new("ca");
    let valid = ca.issue();
    let mut expired = params("localhost", &["localhost"]);
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = expired.signed_by(&rcgen::KeyPair::from_pem(&valid.key).unwrap(), &ca.issuer);
    let both = Pair { cert: expired.unwrap().pem() + &valid.cert, ..valid.clone() };
    let server = built(ServerBuilder::new(Files::identity(&both).live));
    assert_eq!(
        connect(&plain_client(&TLS13, &ca, None), &server).unwrap().server_leaf(),
        valid.der
    );
}

#[test]
fn optional_client_auth_admits_no_certificate_but_not_a_wrong_one() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    for_each_resumption(&a, |version, server| {
        let server = built(server.optional_client_auth(Files::trust(&[&a]).live));
        let anonymous = plain_client(version, &a, None);
        assert_eq!(connect(&anonymous, &server).unwrap().client_leaf(), None);
        assert!(connect(&anonymous, &server).unwrap().is_resumed());
        let stranger = plain_client(version, &a, Some(&b.issue()));
        assert_eq!(connect(&stranger, &server).unwrap_err(), UNKNOWN_ISSUER);
    });
}

#[test]
fn a_damaged_bundle_leaves_the_old_trust_in_use() {
    let (a, b) = (Ca::new("a"), Ca::new("b"));
    let (trust, other) = (Files::trust(&[&a]), Files::trust(&[&b]));
    spoil(&trust.live, || trust.dir.put("ca.crt", ""));
    let both = bundle(&[&b, &a]);
    spoil(&trust.live, || trust.dir.put("ca.crt", &both[..both.len() - 200]));
    assert_eq!(trust.live.get().roots().roots, roots(&[&a]).roots);

    trust.rotate(&[&Ca::new("c")]);
    let merged = Trust::files(other.dir.path()).ca(trust.dir.join("ca.crt")).watch();
    assert_eq!(merged.unwrap().get().roots().len(), 2);
}

#[test]
fn ca_hints_are_current_or_absent() {
    #[derive(Debug, Default)]
    struct RecordsHints(Mutex<Vec<Vec<u8>>>);
    impl ResolvesClientCert for RecordsHints {
        fn resolve(&self, hints: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
            *self.0.lock().unwrap() = hints.iter().map(|hint| hint.to_vec()).collect();
            None
        }
        fn has_certs(&self) -> bool {
            true
        }
    }

    let first = Ca::new("first");
    let trust = Files::trust(&[&first]);
    let server = ServerBuilder::new(Files::identity(&first.issue()).live);
    let server = built(server.optional_client_auth(trust.live.clone()));
    let hints = |version| {
        let recorder = Arc::new(RecordsHints::default());
        let client = client_base(version).with_root_certificates(roots(&[&first]));
        connect(&Arc::new(client.with_client_cert_resolver(recorder.clone())), &server).unwrap();
        recorder.0.lock().unwrap().clone()
    };
    let subject = |ca: &Ca| roots(&[ca]).subjects()[0].as_ref().to_vec();

    assert_eq!(hints(&TLS13), [subject(&first)]);
    for round in 2..=66 {
        let ca = Ca::new(&format!("ca {round}"));
        trust.rotate(&[&ca]);
        let expected = if round <= 64 { vec![subject(&ca)] } else { vec![] };
        assert_eq!(hints(VERSIONS[round % 2]), expected, "list {round}");
    }
    trust.rotate(&[&first]);
    assert_eq!(hints(&TLS13), [subject(&first)]);
}

#[test]
fn a_provider_of_the_callers_loads_the_keys_and_sets_the_suites() {
    #[derive(Debug)]
    struct Counts(AtomicUsize);
    impl KeyProvider for Counts {
        fn load_private_key(
            &self,
            key: PrivateKeyDer<'static>,
        ) -> Result<Arc<dyn SigningKey>, Error> {
            self.0.fetch_add(1, Ordering::SeqCst);
            default_provider().key_provider.load_private_key(key)
        }
    }
    static KEYS: Counts = Counts(AtomicUsize::new(0));
    let suite = cipher_suite::TLS13_CHACHA20_POLY1305_SHA256;
    let provider =
        CryptoProvider { key_provider: &KEYS, cipher_suites: vec![suite], ..default_provider() };

    let (ca, dir) = (Ca::new("ca"), Dir::new());
    write_pair(dir.path(), &ca.issue());
    let files = Identity::files(dir.join(CERT), dir.join(KEY)).provider(provider.into());
    let server = built(ServerBuilder::new(files.watch().unwrap()));
    let link = connect(&plain_client(&TLS13, &ca, None), &server).unwrap();
    assert_eq!(link.client.negotiated_cipher_suite(), Some(suite));
    assert_eq!(KEYS.0.load(Ordering::SeqCst), 1);
}
