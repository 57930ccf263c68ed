//! Chains whose issuers did not sign the leaf, and revocation lists that have expired.

use afresh_core::Spec;
use afresh_testkit::pki::{Ca, Pair, authority_params, params};
use rcgen::{CertificateRevocationListParams, Issuer, KeyIdMethod, KeyPair, date_time_ymd};

use crate::secret::*;
use crate::support::{CA, assert_says};

const UNSIGNED: &str = "tls.crt: has a chain in which no certificate signed the leaf CN=localhost";

#[test]
fn a_wrong_issuer_is_refused_even_under_the_right_name() {
    let mut secret = Secret::new(&files(&MID.issue().with_chain(&[&MID])), as_library);
    for wrong in [&CA.intermediate("other"), &CA.intermediate("test intermediate"), &*CA] {
        assert_says(secret.renew(&MID.issue().with_chain(&[wrong])).invalid(), UNSIGNED);
    }
    secret.renew(&MID.issue().with_chain(&[&Ca::new("unrelated"), &MID])).valid();
}

#[test]
fn a_newcomer_with_a_wrong_issuer_is_refused() {
    let (good, bad) = (chained(&[]), MID.issue().with_chain(&[&CA]));
    let mut secret = Secret::new(&files(&good), as_library);
    let more = [files(&good), vec![("b.crt", &bad.cert), ("b.key", &bad.key)]].concat();
    assert_says(secret.publish(&more).invalid(), "b.crt: has a chain in which no certificate");
}

#[test]
fn a_chain_that_was_wrong_from_the_start_is_renewed_with_a_warning() {
    let wrong = || MID.issue().with_chain(&[&CA]);
    let mut secret = Secret::new(&files(&wrong()), as_binary);
    assert_says(secret.warning(), UNSIGNED);
    assert_says(secret.renew(&wrong()).warning(), UNSIGNED);
    secret.renew(&MID.issue().with_chain(&[&MID])).clean();
    assert_says(secret.renew(&wrong()).invalid(), UNSIGNED);
}

#[test]
fn each_kind_of_issuer_key_is_told_from_another_of_any_kind() {
    let kinds = [&rcgen::PKCS_RSA_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519];
    let authority = |kind| {
        let (params, key) = (authority_params("same"), KeyPair::generate_for(kind).unwrap());
        let cert = params.self_signed(&key).unwrap();
        Ca { pem: cert.pem(), der: cert.der().to_vec(), issuer: Issuer::new(params, key) }
    };
    let strangers = kinds.map(authority);
    for own in kinds.map(authority) {
        let mut secret = Secret::new(&files(&own.issue().with_chain(&[&own])), as_library);
        secret.renew(&own.issue().with_chain(&[&own])).clean();
        for stranger in &strangers {
            assert_says(secret.renew(&own.issue().with_chain(&[stranger])).invalid(), UNSIGNED);
        }
    }
}

#[test]
fn a_signature_that_cannot_be_checked_is_never_refused() {
    let without_any: fn(Spec) -> Spec = |spec| Spec { signatures: None, ..spec };
    let without_ecdsa: fn(Spec) -> Spec = |mut spec| {
        let algorithms = spec.signatures.as_mut().unwrap();
        let ed25519 = algorithms.mapping.iter().find(|it| it.0 == rustls::SignatureScheme::ED25519);
        algorithms.all = ed25519.unwrap().1;
        spec
    };
    for adjust in [without_any, without_ecdsa] {
        let mut secret = Secret::new(&files(&MID.issue().with_chain(&[&MID])), adjust);
        secret.renew(&MID.issue().with_chain(&[&CA.intermediate("test intermediate")])).clean();
    }
}

#[test]
fn a_bundle_may_gain_a_pinned_certificate() {
    let mut secret = Secret::new(&[("ca.crt", &CA.pem)], as_binary);
    let pinned = Ca::new("elsewhere").issue_with(params("pinned", &[]));
    secret.publish(&[("ca.crt", &(CA.pem.clone() + &pinned.cert))]).clean();
    let own = Pair::self_signed(params("own", &[])).with_chain(&[&CA]);
    secret.publish(&[("ca.crt", &(CA.pem.clone() + &pinned.cert)), ("own.pem", &own.cert)]).clean();
}

#[test]
fn a_signing_ca_may_be_bundled_with_its_successor() {
    let key = MID.issuer.key().serialize_pem();
    let mut secret = Secret::new(&[("ca.crt", &MID.pem), ("ca.key", &key)], as_binary);
    let both = MID.pem.clone() + &CA.intermediate("next").pem;
    secret.publish(&[("ca.crt", &both), ("ca.key", &key)]).clean();
}

#[test]
fn an_expired_revocation_list_does_not_replace_a_current_one() {
    let list = |ca: &Ca, number: u64, year| {
        let params = CertificateRevocationListParams {
            this_update: date_time_ymd(2000, 1, 1),
            next_update: date_time_ymd(year, 1, 1),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: Vec::new(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&ca.issuer).unwrap().pem().unwrap()
    };
    let mut secret = Secret::new(&[("ca.crl", &list(&CA, 1, 2001))], as_library);
    secret.publish(&[("ca.crl", &list(&CA, 2, 2002))]).valid();
    secret.publish(&[("ca.crl", &list(&CA, 3, 3000))]).clean();
    for expired in
        [list(&CA, 4, 2003), list(&MID, 1, 2003), list(&CA, 4, 2003) + &list(&MID, 1, 3000)]
    {
        let problem = secret.publish(&[("ca.crl", &expired)]).invalid();
        assert_says(problem, "ca.crl: holds a revocation list that expired at 2003");
    }
    secret.publish(&[("ca.crl", &(list(&CA, 2, 2002) + &list(&CA, 5, 3000)))]).clean();
}
