//! Names and issuers that the user requires.

use afresh_core::Spec;
use afresh_testkit::pki::{Ca, Pair, params};

use crate::secret::*;
use crate::support::{CA, assert_says};

fn requiring(name: &str) -> impl FnOnce(Spec) -> Spec {
    move |spec| Spec { required_names: vec![name.to_owned()], ..spec }
}

fn requiring_issuer(der: &[u8]) -> impl FnOnce(Spec) -> Spec {
    move |spec| Spec { required_issuers: vec![der.to_vec().into()], ..spec }
}

#[test]
fn a_required_name_is_matched_as_a_client_would() {
    let pair = chained(&["Exact.test", "*.wild.test", "10.0.0.1", "::1"]);
    for name in ["exact.TEST", "exact.test.", "a.wild.test", "*.wild.test", "10.0.0.1", "[0::1]"] {
        Secret::new(&files(&pair), requiring(name)).clean();
    }
    for name in ["leaf", "wild.test", "a.b.wild.test", "*.test", "10.0.0.2"] {
        let cause = format!("tls.crt: has no certificate for the name {name}, which is required");
        assert_says(Secret::new(&files(&pair), requiring(name)).invalid(), &cause);
    }
}

#[test]
fn a_required_name_may_move_between_served_leaves_and_may_not_leave() {
    let both = |a: &Pair, b: &Pair| [a.cert.clone() + &a.key, b.cert.clone() + &b.key];
    let [a, b] = both(&chained(&["www.test"]), &chained(&[]));
    let mut secret = Secret::new(&[("a.pem", &a), ("b.pem", &b)], requiring("www.test"));
    let [a, b] = both(&chained(&[]), &chained(&["www.test"]));
    secret.publish(&[("a.pem", &a), ("b.pem", &b)]).clean();

    let mut client = params("client", &["www.test"]);
    client.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    let [a, b] = both(&MID.issue_with(client).with_chain(&[&MID]), &chained(&[]));
    let problem = secret.publish(&[("a.pem", &a), ("b.pem", &b)]).invalid();
    assert_says(problem, "b.pem: has lost the name www.test, which is required");
}

#[test]
fn a_set_without_a_leaf_meets_no_requirement() {
    let only_trust = [("ca.crt", &*CA.pem)];
    assert_says(Secret::new(&only_trust, requiring("a.test")).invalid(), "has no certificate for");
    assert_says(Secret::new(&only_trust, requiring_issuer(&CA.der)).invalid(), "has no server");
}

#[test]
fn a_probed_name_may_be_absent_but_may_not_be_lost() {
    let probing = |spec| Spec { probed_names: vec!["www.test".to_owned()], ..spec };
    let mut secret = Secret::new(&files(&chained(&[])), probing);
    secret.renew(&chained(&[])).clean();
    secret.renew(&chained(&["www.test"])).clean();
    let problem = secret.renew(&chained(&["other.test"])).invalid();
    assert_says(problem, "tls.crt: has lost the name www.test, which a probe asks for");
}

#[test]
fn the_required_issuer_may_be_a_root_an_intermediate_or_the_leaf_itself() {
    let mut expired = params("localhost", &[]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let own = Pair::self_signed(params("own", &[]));
    for (pair, issuer) in [
        (&chained(&[]), &CA.der),
        (&chained(&[]), &MID.der),
        (&MID.issue(), &MID.der),
        (&CA.issue_with(expired), &CA.der),
        (&own, &own.der),
    ] {
        Secret::new(&files(pair), requiring_issuer(issuer)).valid();
    }
}

#[test]
fn a_leaf_has_to_reach_the_required_issuer_by_signatures_through_its_own_chain() {
    let impostor = Ca::new("test CA");
    let below = impostor.intermediate("test intermediate");
    let mut secret = Secret::new(&files(&chained(&[])), requiring_issuer(&CA.der));
    for pair in [MID.issue(), impostor.issue(), below.issue().with_chain(&[&below, &MID, &CA])] {
        let cause = "tls.crt: does not chain to a required issuer";
        assert_says(secret.renew(&pair).invalid(), cause);
        assert_says(Secret::new(&files(&pair), requiring_issuer(&CA.der)).invalid(), cause);
    }
}
