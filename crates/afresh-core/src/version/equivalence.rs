//! Random changes to a directory, judged once by what changed and once as a whole.
//!
//! `AFRESH_SEEDS` sets the number of runs, and `AFRESH_FIRST_SEED` replays one.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use afresh_testkit::pki::{Ca, Pair, params};
use fastrand::Rng;

use super::files::Files;
use super::{Judge, Observation, Version};
use crate::digest::Digest;
use crate::snapshot::{Depth, File, NoWatches, Request, Scanner};
use crate::spec::{Input, Role, Spec};

#[test]
fn judging_what_changed_gives_the_same_as_judging_everything() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, fixtures) = (number("AFRESH_FIRST_SEED", 0), Fixtures::new());
    let (mut valid, mut unusable) = (0, 0);
    for seed in first..first + number("AFRESH_SEEDS", 20) {
        println!("AFRESH_FIRST_SEED={seed} AFRESH_SEEDS=1");
        let versions = run(seed, &fixtures);
        (valid, unusable) = (valid + versions, unusable + STEPS - versions);
    }
    assert!(valid > unusable / 4 && unusable > valid / 10, "{valid} valid, {unusable} unusable");
}

/// Gives the number of valid versions.
fn run(seed: u64, fixtures: &Fixtures) -> usize {
    let (mut rng, dir) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let mut scanner = Scanner::new(spec(&mut rng, dir.path(), fixtures));
    let (mut quick, mut thorough) = (Judge::after(None), Judge::after(None));
    thorough.is_thorough = true;
    let mut good = Tree::from([
        ("named.crt".into(), fixtures.pairs[0].cert.clone()),
        ("named.key".into(), fixtures.pairs[0].key.clone()),
        ("ca.crt".into(), fixtures.authorities[0].clone()),
    ]);
    let (mut tree, mut written) = (good.clone(), Tree::new());
    let (mut now, mut wall) = (Instant::now(), SystemTime::from(rcgen::date_time_ymd(YEAR, 6, 1)));
    let (mut versions, mut last) = (0, None::<Arc<Version>>);
    for _ in 0..STEPS {
        write(dir.path(), &tree, &mut written);
        scanner
            .scan(&Request { depth: Depth::Content, ..Request::default() }, &mut NoWatches)
            .unwrap();
        // The second look comes after any wait for a removal.
        for _ in 0..2 {
            let [seen, expected] = [&mut quick, &mut thorough]
                .map(|judge| judge.judge(&scanner.spec, scanner.snapshot(), now, wall).observation);
            assert_eq!(describe(&seen), describe(&expected));
            now += Duration::from_secs(3);
            match seen {
                Observation::Valid(version) => {
                    check_sums(&version);
                    last.iter().for_each(|last| check_sharing(last, &version));
                    if version.flaw().is_none() {
                        (versions, good) = (versions + 1, tree.clone());
                    }
                    last = Some(version);
                    break;
                }
                Observation::Invalid(_) => break,
                Observation::NotReady { .. } => {}
            }
        }
        if rng.u8(..4) > 0 {
            tree = good.clone();
        }
        (0..rng.u8(1..3)).for_each(|_| change(&mut rng, &mut tree, fixtures));
        match rng.u8(..30) {
            0 => wall += A_YEAR,
            1 => wall -= A_YEAR,
            _ => {}
        }
    }
    versions
}

fn spec(rng: &mut Rng, dir: &Path, fixtures: &Fixtures) -> Spec {
    let mut inputs = vec![Input::new(dir, Role::File)];
    if rng.u8(..3) == 0 {
        inputs.push(Input::new(dir.join("named.crt"), Role::Cert));
        inputs.push(Input::new(dir.join("named.key"), Role::Key));
    }
    if rng.u8(..3) == 0 {
        inputs.push(Input::new(dir.join("ca.crt"), Role::Ca));
    }
    rng.shuffle(&mut inputs);
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut one_in = |n| rng.u8(..n) == 0;
    Spec {
        keys: Some(provider.key_provider),
        signatures: Some(provider.signature_verification_algorithms),
        holds: one_in(2),
        is_staged: one_in(3),
        required_names: Vec::from_iter(one_in(4).then(|| "0.test".to_owned())),
        probed_names: Vec::from_iter(one_in(4).then(|| "1.test".to_owned())),
        required_issuers: Vec::from_iter(one_in(8).then(|| fixtures.root.clone().into())),
        ..Spec::new(inputs)
    }
}

fn change(rng: &mut Rng, tree: &mut Tree, fixtures: &Fixtures) {
    const NAMINGS: [[&str; 2]; 7] = [
        ["named.crt", "named.key"],
        ["a.crt", "a.key"],
        ["b.pem", "b-key.pem"],
        ["c.crt", "c.crt.key"],
        ["d.pem", "d.pem"],
        ["fullchain.pem", "privkey.pem"],
        ["cert.pem", "privkey.pem"],
    ];
    const BUNDLES: [&str; 5] = ["ca.crt", "chain.pem", "a.issuer.crt", "b-chain.pem", "mid.crt"];
    let dir = Path::new(rng.choice(["", "", "sub"]).unwrap());
    let [cert, key] = rng.choice(NAMINGS).unwrap().map(|name| dir.join(name));
    let pair = rng.choice(&fixtures.pairs).unwrap();
    let any = rng.choice(tree.keys()).cloned().unwrap_or_default();
    match rng.u8(..20) {
        0..8 if cert == key => _ = tree.insert(cert, pair.cert.clone() + &pair.key),
        0..8 => tree.extend([(cert, pair.cert.clone()), (key, pair.key.clone())]),
        8 => _ = tree.insert(cert, pair.cert.clone()),
        9 => _ = tree.insert(key, pair.key.clone()),
        10..14 => {
            let bundle = rng.choice(&fixtures.authorities).unwrap().clone();
            tree.insert(dir.join(rng.choice(BUNDLES).unwrap()), bundle);
        }
        14 | 15 => tree.retain(|path, _| *path != cert && *path != key),
        16 => _ = tree.remove(&any),
        17 => tree.get_mut(&any).into_iter().for_each(|text| text.truncate(rng.usize(..2) * 99)),
        18 => tree.extend(tree.get(&any).cloned().map(|copy| (cert, copy))),
        _ => _ = tree.insert(dir.join("conf"), rng.u8(..).to_string()),
    }
}

fn write(dir: &Path, tree: &Tree, written: &mut Tree) {
    fs::create_dir_all(dir.join("sub")).unwrap();
    for gone in written.keys().filter(|path| !tree.contains_key(*path)) {
        fs::remove_file(dir.join(gone)).unwrap();
    }
    for (path, text) in tree.iter().filter(|(path, text)| written.get(*path) != Some(text)) {
        fs::write(dir.join(path), text).unwrap();
    }
    written.clone_from(tree);
}

/// Everything that a caller can learn of it.
fn describe(seen: &Observation) -> impl PartialEq + std::fmt::Debug + use<> {
    let found = seen.found().to_vec();
    let Observation::Valid(version) = seen else { return (format!("{seen:?}"), found, None) };
    let files = (0..version.files().len())
        .map(|at| (version.facts(at), version.certificates_of(at).to_vec()));
    let pairs = version.pairs().iter().map(|pair| format!("{pair:?} {:?}", pair.files()));
    let contents = (
        version.digest(),
        Vec::from_iter(files),
        Vec::from_iter(pairs),
        version.certificate_facts().to_vec(),
        version.authorities().to_vec(),
    );
    (format!("{version:?} {:?}", version.flaw()), found, Some(contents))
}

/// Checks that the values that a version inherited equal those computed from scratch.
fn check_sums(version: &Version) {
    let entry = |file: &File| [file.path().as_os_str().as_bytes(), &[0], &file.digest().0].concat();
    assert_eq!(version.digest(), Digest::of(&Vec::from_iter(version.files().flat_map(entry))));
    let fresh = Files::default().followed_by(version.files.list.iter());
    assert_eq!(version.paths_digest(), fresh.paths_digest());
    assert_eq!(version.permissions_digest(), fresh.permissions_digest());
    assert_eq!(version.modified(), fresh.modified());
    for (position, file) in version.files().enumerate() {
        let facts = version.certificate_facts().iter();
        let showing = facts.filter(|facts| facts.files().any(|path| **path == *file.path()));
        assert_eq!(version.certificates_of(position).len(), showing.count());
    }
}

fn check_sharing(old: &Version, new: &Version) {
    for facts in new.certificate_facts() {
        let same = old.certificate_facts().iter().find(|old| *old == facts);
        assert!(same.is_none_or(|same| Arc::ptr_eq(same, facts)), "{facts:?}");
    }
    let differs = |&at: &usize| {
        !std::ptr::eq(old.file(at), new.file(at))
            || old.facts(at) != new.facts(at)
            || old.certificates_of(at) != new.certificates_of(at)
    };
    let is_aligned = old.paths_digest() == new.paths_digest();
    let expected = is_aligned.then(|| Vec::from_iter((0..new.files().len()).filter(differs)));
    assert_eq!(new.changed_positions(old), expected);
}

/// The contents for the test files. There are few, so that files often share a key or a leaf.
struct Fixtures {
    root: Vec<u8>,
    pairs: Vec<Pair>,
    authorities: Vec<String>,
}

impl Fixtures {
    fn new() -> Self {
        let (root, other) = (Ca::new("root"), Ca::new("other"));
        let [first, second] = ["first", "second"].map(|name| root.intermediate(name));
        let leaf = |number: i32| {
            let mut params = params("leaf", &[&format!("{}.test", number % 3)]);
            params.not_after =
                rcgen::date_time_ymd(YEAR + [9, 9, 1, 9, 0][number as usize % 5], 1, 1);
            if number == 6 {
                params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
            }
            params
        };
        let issuer = |number| if number % 4 == 3 { &second } else { &first };
        let chained = (0..10).map(|n| issuer(n).issue_with(leaf(n)).with_chain(&[issuer(n)]));
        let mut pairs = Vec::from_iter(chained);
        let bare = first.issue_with(leaf(0));
        pairs.extend([
            bare.clone().with_chain(&[&first]),
            bare.clone().with_chain(&[&first, &root]),
            bare.clone().with_chain(&[&second]),
            bare,
            other.issue_with(leaf(1)),
            Pair::self_signed(leaf(0)),
            Pair {
                cert: first.pem.clone(),
                key: first.issuer.key().serialize_pem(),
                der: Vec::new(),
            },
        ]);
        let both = first.pem.clone() + &root.pem;
        let authorities = vec![root.pem, first.pem.clone(), first.pem, second.pem, both];
        Self { root: root.der, pairs, authorities }
    }
}

type Tree = BTreeMap<PathBuf, String>;

const STEPS: usize = 60;
const YEAR: i32 = 2100;
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
