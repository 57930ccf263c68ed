//! Which files a directory means, and the layouts that real tools leave in one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use afresh_core::{Role, Spec, Version};
use afresh_testkit::pki::{Ca, params};
use afresh_testkit::writers::*;

use crate::support::*;

fn names(version: &Version, dir: &Path) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(dir).unwrap().display().to_string();
    version.files().map(|file| name(file.path())).collect()
}

#[test]
fn leftovers_loops_and_special_files_are_left_out() {
    let dir = tempfile::tempdir().unwrap();
    sh(
        dir.path(),
        "mkdir sub .git; touch a sub/b .git/c .a.swp a~ '#a#' a.new a.tmp a_tmp
         ln -s nowhere dangling; ln -s .. sub/up; mkfifo pipe",
    );
    let version = valid(&listed(dir.path()));
    assert_eq!(names(&version, dir.path()), ["a", "sub/b"]);
    assert_says(&version.warnings()[0], "pipe: is a FIFO");
}

#[test]
fn an_emptied_directory_is_never_valid() {
    for files in [1, 200] {
        let dir = tempfile::tempdir().unwrap();
        (0..files).for_each(|n| fs::write(dir.path().join(n.to_string()), "").unwrap());
        let observer = Observer::started(listed(dir.path()));
        sh(dir.path(), "rm ./*");
        observer.until(|seen| format!("{seen:?}").contains("no files in it").then_some(()));
        assert!(observer.settle().is_empty());
    }
}

#[test]
fn a_kubelet_volume_that_gains_a_key_is_not_whole_before_it_is_linked() {
    let dir = tempfile::tempdir().unwrap();
    kubelet_publish(dir.path(), &[("a", "0")]);
    let observer = Observer::started(opaque(dir.path()));
    sh(dir.path(), "mkdir ..next; printf 1 >..next/a; printf 1 >..next/b");
    repoint(&dir.path().join("..data"), "..next");
    assert!(!observer.holds("1").is_whole());
    symlink("..data/b", dir.path().join("b")).unwrap();
    let version = observer.valid();
    assert_eq!(names(&version, dir.path()), ["a", "b"]);
    assert!(!version.is_whole());
}

/// Small and large sets are brought up to date in different ways, and so are polled ones.
#[test]
fn random_edits_end_on_what_the_disk_holds() {
    for (seed, size, events) in [(1, 12, true), (2, 400, true), (3, 12, false), (4, 200, false)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let dir = tempfile::tempdir().unwrap();
        let path = |n: usize| dir.path().join(format!("{}/{n}", n % 3));
        let mut model = BTreeMap::new();
        for n in 0..size {
            fs::create_dir_all(path(n).parent().unwrap()).unwrap();
            fs::write(path(n), "").unwrap();
            model.insert(path(n), String::new());
        }
        let spec = opaque(dir.path());
        let poll = if events { spec.poll } else { Duration::ZERO };
        let observer = Observer::started(Spec { events, poll, ..spec });
        for round in 0..40 {
            for step in 0..random.usize(1..6) {
                let [a, b] = [(); 2].map(|()| path(random.usize(1..size)));
                let content = format!("{round}.{step}");
                match random.u8(..5) {
                    0 if model.remove(&a).is_some() => fs::remove_file(&a).unwrap(),
                    1 if model.contains_key(&a) => {
                        fs::rename(&a, &b).unwrap();
                        let moved = model.remove(&a).unwrap();
                        model.insert(b, moved);
                    }
                    2 => {
                        let (sub, aside) = (a.parent().unwrap(), dir.path().join(".aside"));
                        fs::rename(sub, &aside).unwrap();
                        fs::write(aside.join(a.file_name().unwrap()), &content).unwrap();
                        fs::rename(&aside, sub).unwrap();
                        model.insert(a, content);
                    }
                    _ => {
                        fs::write(&a, &content).unwrap();
                        model.insert(a, content);
                    }
                }
            }
            replace(&path(0), round.to_string());
            model.insert(path(0), round.to_string());
            observer.valid_where(|version| {
                let seen = version.files().map(|file| (file.path(), file.bytes().unwrap()));
                seen.eq(model.iter().map(|(path, content)| (path.as_path(), content.as_bytes())))
            });
        }
    }
}

#[test]
fn certbot_is_one_pair_and_waits_for_its_last_link() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    let old = CA.issue();
    replace(&at("README"), "A file here starts with -----BEGIN CERTIFICATE-----\n");
    replace(&at("cert.pem"), &old.cert);
    replace(&at("privkey.pem"), &old.key);
    replace(&at("chain.pem"), &CA.pem);
    replace(&at("fullchain.pem"), old.cert.clone() + &CA.pem);
    let observer = Observer::new(listed(dir.path()));
    let version = observer.valid();
    let [pair] = version.pairs() else { panic!("{:?}", version.pairs()) };
    assert_eq!((pair.cert_path(), pair.chain().len()), (&*at("fullchain.pem"), 2));
    let held = ["cert.pem", "privkey.pem", "chain.pem"].map(|name| pair.holds(&at(name)));
    assert_eq!(held, [true, true, false]);

    let new = CA.issue();
    replace(&at("cert.pem"), &new.cert);
    replace(&at("privkey.pem"), &new.key);
    observer.objects("fullchain.pem: the certificate does not match");
    replace(&at("fullchain.pem"), new.cert.clone() + &CA.pem);
    assert_eq!(leaf(&observer.valid()), new.der);
}

#[test]
fn a_kubernetes_pki_directory_is_valid_and_only_its_servers_can_serve() {
    let dir = tempfile::tempdir().unwrap();
    let (ca, service_account) = (
        Ca::new("kubernetes"),
        rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    let mut client = params("kubelet-client", &[]);
    client.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    let (server, client) = (ca.issue(), ca.issue_with(client));
    for (name, content) in [
        ("apiserver.crt", server.cert + &ca.pem),
        ("apiserver.key", server.key),
        ("ca.crt", ca.pem.clone()),
        ("ca.key", ca.issuer.key().serialize_pem()),
        ("client.crt", client.cert),
        ("client.key", client.key),
        ("front-proxy-ca.crt", CA.pem.clone()),
        ("sa.key", service_account.serialize_pem()),
        ("sa.pub", service_account.public_key_pem()),
    ] {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let version = valid(&listed(dir.path()));
    let pairs = version.pairs().iter();
    let pairs: Vec<_> = pairs.map(|pair| (&*pair.leaf().subject, pair.can_serve())).collect();
    assert_eq!(
        pairs,
        [("CN=localhost", true), ("CN=kubernetes", false), ("CN=kubelet-client", false)]
    );
    assert_eq!(version.certificate_facts().len(), 4);
    assert!(version.warnings().is_empty());
}

#[test]
fn configuration_with_pem_in_it_is_opaque() {
    let dir = tempfile::tempdir().unwrap();
    let pem = &CA.pem;
    for (name, content) in [
        ("a.yaml", format!("ca: |\n  {}", pem.replace('\n', "\n  "))),
        ("a.toml", format!("ca = '''\n{pem}'''\n")),
        ("a.json", format!("{{\"ca\": {pem:?}}}")),
        ("a.ovpn", format!("{pem}remote localhost\n")),
        ("signed", "-----BEGIN PGP SIGNED MESSAGE-----\n".into()),
        ("session.key", "0123456789abcdef".into()),
        ("empty.pem", String::new()),
    ] {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let observer = Observer::new(listed(dir.path()));
    assert!(observer.valid().certificate_facts().is_empty());
    replace(&dir.path().join("a.toml"), "");
    assert!(!observer.valid().is_whole());
}

#[test]
fn backups_need_not_follow_a_rotation() {
    let dir = tempfile::tempdir().unwrap();
    write_pair(dir.path(), &CA.issue());
    sh(dir.path(), "cp tls.crt tls.crt.bak; cp tls.key tls.key.20260101");
    let observer = Observer::started(listed(dir.path()));
    let pair = CA.issue();
    replace_pair(dir.path(), &pair);
    observer.serves(&pair);
}

#[test]
fn a_directory_of_authorities_gives_each_once() {
    let dir = tempfile::tempdir().unwrap();
    let spec = spec([(dir.path(), Role::Ca)]);
    fs::write(dir.path().join("README"), "Put certificates here.").unwrap();
    assert_says(invalid(&spec), "holds no certificate");
    fs::write(dir.path().join("a.pem"), &CA.pem).unwrap();
    fs::write(dir.path().join("b.der"), Ca::new("other").der).unwrap();
    symlink("a.pem", dir.path().join("5ed36f99.0")).unwrap();
    assert_eq!(valid(&spec).authorities().len(), 2);
}
