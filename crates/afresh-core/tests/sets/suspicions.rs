//! Replacements that are delivered, but that a person should look at.

use afresh_testkit::pki::{Ca, Pair, authority_params, params};
use rcgen::{CustomExtension, DnType, IsCa};

use crate::secret::*;
use crate::support::{CA, assert_says};

#[test]
fn a_lost_name_is_suspicious_until_that_file_changes_again() {
    let mut secret = Secret::new(&files(&chained(&["a.test", "b.test", "::1"])), as_binary);
    let fewer = chained(&["a.test"]);
    assert_says(secret.renew(&fewer).suspicion(), "tls.crt: has lost the name b.test and 1 more");
    let beside = [files(&fewer), vec![("a.conf", "comes first")]].concat();
    assert_says(secret.publish(&beside).suspicion(), "tls.crt: has lost the name b.test");
    secret.renew(&chained(&["a.test"])).clean();
}

#[test]
fn a_name_under_a_wildcard_or_in_another_leaf_is_not_lost() {
    let publish = |secret: &mut Secret, own: &[&str], other: &Pair| {
        let own = chained(own);
        secret
            .publish(&[files(&own), vec![("b.crt", &other.cert), ("b.key", &other.key)]].concat());
    };
    let mut secret = Secret::new(&files(&chained(&["WWW.a.test", "b.test"])), as_binary);
    let other = chained(&["b.test"]);
    publish(&mut secret, &["www.a.test", "b.test"], &other);
    publish(&mut secret, &["*.a.test"], &other);
    secret.clean();
    publish(&mut secret, &["www.a.test"], &other);
    assert_says(secret.suspicion(), "has lost the name *.a.test");
}

#[test]
fn another_issuer_goes_by_the_top_of_the_chain() {
    let mut secret = Secret::new(&files(&MID.issue().with_chain(&[&MID])), as_binary);
    let sibling = CA.intermediate("sibling");
    secret.renew(&sibling.issue().with_chain(&[&sibling])).clean();
    secret.renew(&MID.issue().with_chain(&[&MID, &CA])).clean();
    let root = Ca::new("new root");
    let below = root.intermediate("new intermediate");
    let suspicion = secret.renew(&below.issue().with_chain(&[&below, &root])).suspicion();
    assert_says(suspicion, "has another issuer: CN=new root in place of CN=test CA");
}

#[test]
fn an_issuer_with_a_new_key_is_another() {
    let issue = || {
        let mut params = params("localhost", &[]);
        params.use_authority_key_identifier_extension = true;
        Ca::new("same").issue_with(params)
    };
    let mut secret = Secret::new(&files(&issue()), as_binary);
    assert_says(secret.renew(&issue()).suspicion(), "another issuer: CN=same with a new key");
}

#[test]
fn certbot_may_move_to_another_intermediate() {
    let lineage = |issuer: &Ca, names: &[&str]| {
        let pair = issuer.issue_with(params("leaf", names));
        let full = pair.cert.clone() + &issuer.pem;
        [
            ("cert.pem", pair.cert),
            ("chain.pem", issuer.pem.clone()),
            ("fullchain.pem", full),
            ("privkey.pem", pair.key),
        ]
    };
    let first = lineage(&MID, &["a.test", "b.test"]);
    let mut secret = Secret::new(&first.each_ref().map(|(name, text)| (*name, &**text)), as_binary);
    let mut publish = |files: [(&str, String); 4]| {
        secret.publish(&files.each_ref().map(|(name, text)| (*name, &**text))).valid()
    };
    assert_eq!(
        publish(lineage(&CA.intermediate("R11"), &["a.test", "b.test"])).suspicions(),
        [""; 0]
    );
    let version = publish(lineage(&MID, &["a.test"]));
    let [suspicion] = version.suspicions() else { panic!("{version:?}") };
    assert_says(suspicion, "fullchain.pem: has lost the name b.test");
}

#[test]
fn a_bare_leaf_may_move_within_a_public_authority() {
    let issue = |organisation, name| of_public_authority(organisation, name).0;
    let mut secret = Secret::new(&files(&issue("Public", "R10")), as_binary);
    secret.renew(&issue("Public", "E5")).clean();
    assert_says(secret.renew(&issue("Rival", "E5")).suspicion(), "has another issuer");
}

#[test]
fn a_leaf_of_a_sibling_intermediate_may_not_come_without_it() {
    let (pair, issuer) = of_public_authority("Public", "R10");
    let mut secret = Secret::new(&files(&pair.with_chain(&[&issuer])), as_binary);
    let held = secret.renew(&of_public_authority("Public", "E5").0).held();
    assert_says(held, "no longer has the intermediate certificate CN=E5");
}

/// A bare leaf that says where to fetch its issuer, and that issuer.
fn of_public_authority(organisation: &str, name: &str) -> (Pair, Ca) {
    let mut issuer = authority_params(name);
    issuer.distinguished_name.push(DnType::OrganizationName, organisation);
    let mut params = params("localhost", &[]);
    let information_access = [1, 3, 6, 1, 5, 5, 7, 1, 1];
    params.custom_extensions =
        vec![CustomExtension::from_oid_content(&information_access, vec![0x30, 0])];
    let issuer = CA.intermediate_with(issuer);
    (issuer.issue_with(params), issuer)
}

#[test]
fn a_self_signed_leaf_may_be_renewed_as_one() {
    let own = |name| Pair::self_signed(params(name, &["localhost"]));
    Secret::new(&files(&own("first")), as_binary).renew(&own("second")).clean();
}

#[test]
fn a_leaf_with_the_name_of_its_issuer_is_told_from_a_self_signed_one() {
    let namesake = Ca::new("localhost");
    for has_key_ids in [false, true] {
        let leaf = || {
            let mut params = params("localhost", &["localhost"]);
            params.is_ca = if has_key_ids { IsCa::ExplicitNoCa } else { IsCa::NoCa };
            params.use_authority_key_identifier_extension = has_key_ids;
            params
        };
        let mut secret = Secret::new(&files(&namesake.issue_with(leaf())), as_binary);
        secret.renew(&namesake.issue_with(leaf())).clean();
        let held = secret.renew(&Pair::self_signed(leaf())).held();
        assert_says(held, "holds a self-signed certificate in place of an issued one");
    }
}

#[test]
fn a_chain_without_its_root_or_its_upper_intermediate_is_no_hold() {
    let low = MID.intermediate("low");
    for (issuer, before, after) in [(&*CA, &[&*CA][..], &[][..]), (&low, &[&low, &MID], &[&low])] {
        let mut secret = Secret::new(&files(&issuer.issue().with_chain(before)), as_binary);
        let suspicion = secret.renew(&issuer.issue().with_chain(after)).suspicion();
        assert_says(suspicion, "tls.crt: has a shorter chain");
    }
}

#[test]
fn a_layout_that_openssl_would_not_read_is_suspicious_if_it_is_new() {
    let indented = || {
        let pair = CA.issue();
        Pair { cert: format!("  {}", pair.cert), ..pair }
    };
    let cause = "tls.crt: has an indented PEM marker, which OpenSSL would not read";
    let mut secret = Secret::new(&files(&indented()), as_binary);
    assert_says(secret.warning(), cause);
    assert_says(secret.renew(&indented()).warning(), cause);
    secret.renew(&CA.issue()).clean();
    assert_says(secret.renew(&indented()).suspicion(), cause);
}
