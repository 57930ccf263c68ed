//! What a version, or an unusable set, tells of its certificates.

use std::path::Path;
use std::sync::Arc;

use afresh_core::{CertificateFacts, CertificateInfo, CertificateKind, ChainLink, Digest};
use afresh_testkit::pki::{Ca, authority_params};
use afresh_testkit::writers::{CERT, KEY};
use rcgen::date_time_ymd;

use crate::secret::*;
use crate::support::CA;

fn covers(facts: &CertificateFacts) -> Vec<&str> {
    let CertificateKind::Leaf { covers, .. } = &facts.kind else { panic!("{facts:?}") };
    covers.iter().map(|path| name(path)).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_leaf_covers_its_files_and_a_copy_of_its_intermediates() {
    let pair = MID.issue();
    let files = [
        ("ca.crt", &*CA.pem),
        ("cert.pem", &pair.cert),
        ("chain.pem", &MID.pem),
        ("fullchain.pem", &pair.clone().with_chain(&[&MID, &CA]).cert),
        ("other.pem", &CA.intermediate("other").pem),
        ("privkey.pem", &pair.key),
    ];
    let version = Secret::new(&files, as_binary).clean();
    let [leaf, ca, chain_file, _] = version.certificate_facts() else { panic!("{version:?}") };
    assert_eq!(name(&leaf.path), "fullchain.pem");
    assert_eq!(covers(leaf), ["cert.pem", "chain.pem", "fullchain.pem", "privkey.pem"]);
    let CertificateKind::Leaf { chain, is_served, algorithm, .. } = &leaf.kind else { panic!() };
    let links = [(&MID.der, false), (&CA.der, true)]
        .map(|(der, is_root)| ChainLink { digest: Digest::of(der), is_root });
    assert_eq!((&chain[..], ChainLink::from_der(&CA.der)), (&links[..], Some(links[1])));
    assert_eq!((*is_served, *algorithm), (true, Some(rustls::SignatureAlgorithm::ECDSA)));
    assert_eq!(version.certificates_of(0), std::slice::from_ref(ca));
    assert_eq!(version.certificates_of(2), [chain_file.clone(), leaf.clone()]);
    assert_eq!(version.certificates_of(5), std::slice::from_ref(leaf));
}

#[test]
fn among_many_copies_of_a_chain_each_belongs_to_its_namesake() {
    let site = |n| {
        let pair = chained(&[]);
        [("crt", pair.cert), ("key", pair.key), ("issuer.crt", MID.pem.clone())]
            .map(|(extension, content)| (format!("{n}.test.{extension}"), content))
    };
    let files = Vec::from_iter((0..9).flat_map(site));
    let files = Vec::from_iter(files.iter().map(|(name, content)| (&**name, &**content)));
    let version = Secret::new(&files, as_binary).clean();
    let expected = ["4.test.crt", "4.test.issuer.crt", "4.test.key"];
    assert_eq!(covers(&version.certificate_facts()[4]), expected);
}

#[test]
fn a_bundle_has_its_own_fingerprint_count_and_dates() {
    let mut params = authority_params("old");
    (params.not_before, params.not_after) = (date_time_ymd(1971, 1, 1), date_time_ymd(2001, 1, 1));
    let old = CA.intermediate_with(params);
    let [own, expired] = [&CA.der, &old.der].map(|der| CertificateInfo::from_der(der).unwrap());
    let mut secret = Secret::new(&[("ca.crt", &CA.pem)], as_binary);
    assert_eq!(secret.clean().certificate_facts()[0].info, own);

    let version = secret.publish(&[("ca.crt", &(old.pem.repeat(2) + &CA.pem))]).clean();
    let facts = &version.certificate_facts()[0];
    let fingerprint = Digest::of(&[&old.der[..], &old.der, &CA.der].concat()).expose_hex();
    assert_eq!(facts.info, CertificateInfo { fingerprint, not_before: expired.not_before, ..own });
    let CertificateKind::Bundle { count: 3, names } = &facts.kind else { panic!("{facts:?}") };
    let subject = b"\x30\x0e\x31\x0c\x30\x0a\x06\x03\x55\x04\x03\x0c\x03old";
    assert!(names.len() == 2 && names.contains(&Digest::of(subject)));
}

#[test]
fn the_next_version_shares_what_has_not_changed() {
    let (first, second) = (chained(&[]), chained(&[]));
    let with_ca = |pair| [files(pair), vec![("ca.crt", &*CA.pem)]].concat();
    let mut secret = Secret::new(&with_ca(&first), as_binary);
    let (old, new) = (secret.clean(), secret.publish(&with_ca(&second)).clean());
    assert!(Arc::ptr_eq(&old.certificate_facts()[1], &new.certificate_facts()[1]));
    assert!(new.changed_positions(&old).unwrap().ends_with(&[1, 2]));
    let more = secret.publish(&[with_ca(&second), vec![("conf", "")]].concat()).clean();
    assert_eq!(more.changed_positions(&new), None);
    assert_eq!(more.bytes_digest(), more.digest());
}

#[test]
fn an_unusable_set_tells_what_its_changed_files_hold_now() {
    let found = |secret: &Secret| {
        let found = secret.seen().found().iter();
        Vec::from_iter(found.map(|(path, facts)| {
            (path.to_path_buf(), facts.as_ref().map(|facts| facts.info.fingerprint.clone()))
        }))
    };
    let print = |der: &[u8]| Some(Digest::of(der).expose_hex());
    let (pair, ca) = (CA.issue(), Ca::new("ca"));
    let with_cert = |cert| [("ca.crt", &*ca.pem), (CERT, cert), (KEY, &pair.key)];
    let strangers = [CA.issue(), CA.issue()];
    let mut secret = Secret::new(&with_cert(&strangers[0].cert), as_binary);
    let (ca_path, path) = (secret.path("ca.crt"), secret.path(CERT));
    assert_eq!(
        found(&secret),
        [(ca_path, print(&ca.der)), (path.clone(), print(&strangers[0].der))]
    );
    assert_eq!(found(secret.publish(&with_cert(&pair.cert))), []);
    for stranger in &strangers {
        secret.publish(&with_cert(&stranger.cert));
        assert_eq!(found(&secret), [(path.clone(), print(&stranger.der))]);
    }
    assert_eq!(found(secret.publish(&with_cert(""))), [(path, None)]);
}
