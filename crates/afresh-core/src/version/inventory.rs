//! The TLS material of one generation, and the checks that need no history.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};

use super::facts::{CertificateFacts, CertificateKind};
use super::files::Files;
use super::generation::Version;
use crate::problem::Problem;
use crate::snapshot::File;
use crate::spec::{Role, Spec};
use crate::text::about;
use crate::tls::{Certificate, CertificateInfo, Flaw, Keyring, Material, Pair, latest_editions};

#[derive(Default)]
pub(super) struct Inventory {
    pub pairs: Vec<Pair>,
    pub certificates: Vec<(PathBuf, CertificateInfo)>,
    pub facts: Vec<Arc<CertificateFacts>>,
    pub shown_by: HashMap<Arc<Path>, Vec<Arc<CertificateFacts>>>,
    pub authorities: Vec<CertificateDer<'static>>,
    pub crls: Vec<CertificateRevocationListDer<'static>>,
    pub stray_crls: Option<PathBuf>,
    /// By position among the files: each that holds material.
    pub holdings: BTreeMap<usize, Holding>,
    /// Some key could not be compared with its certificate.
    pub has_doubt: bool,
}

/// The part that one file plays.
#[derive(Default)]
pub(super) struct Holding {
    /// The position of the file with the key for its certificate.
    pub key_file: Option<usize>,
    /// The position of a file with the certificate for its key.
    pub cert_file: Option<usize>,
    /// When its leaf is valid. For a bundle, from its first start to its last end.
    pub validity: Option<(SystemTime, SystemTime)>,
    pub is_bundle: bool,
    /// A bundle that is more than a copy of a pair's chain.
    pub is_trust: bool,
    pub is_out_of_order: bool,
}

impl Inventory {
    pub fn take(spec: &Spec, files: &Files, warnings: &mut Vec<String>) -> Result<Self, Problem> {
        let mut items = Vec::new();
        for (position, file) in files.iter().enumerate() {
            match file.material() {
                Some(Ok(material)) => items.push(Item { position, file, material }),
                Some(Err(Flaw::Foreign(_))) if file.origin.is_guessed() => {}
                Some(Err(Flaw::Sealed(cause))) if file.origin.is_guessed() => {
                    warnings.push(about(file.path(), format_args!("is not checked: it {cause}")));
                }
                Some(Err(flaw)) => return Err(Problem::new(file.path(), flaw)),
                None => {}
            }
        }
        items.sort_by_key(|item| item.file.origin.input);
        check_roles(spec, files, &items)?;

        let holdings = items.iter().map(|item| (item.position, Holding::default())).collect();
        let mut inventory = Self { holdings, ..Self::default() };
        let group = |roles: &[Role]| -> Vec<Item<'_>> {
            items.iter().filter(|item| roles.contains(&item.file.role())).copied().collect()
        };
        let (named, found) = (group(&[Role::Cert, Role::Key]), group(&[Role::File]));
        let mut pairs = inventory.pair_up(spec, &named)?;
        pairs.extend(inventory.pair_up(spec, &found)?);
        inventory.check_named_mates(&named)?;
        inventory.check_namesakes(&found)?;

        pairs.sort_by_key(|(input, _)| *input);
        inventory.merge(pairs.into_iter().map(|(_, pair)| pair));
        let trusted: HashSet<_> = group(&[Role::Ca]).iter().map(|item| item.file.path()).collect();
        for pair in &mut inventory.pairs {
            // A served leaf says nothing about whom the server trusts.
            pair.vouches_for.retain(|path| !trusted.contains(path.as_path()));
            if !pair.is_proven {
                inventory.has_doubt = true;
                let remark = "is a type of key that cannot be compared with its certificate";
                warnings.push(about(pair.key_path(), remark));
            }
        }
        inventory.list(&items);
        Ok(inventory)
    }

    /// Makes the facts of each of the certificates, and shares those that `old` has too.
    pub fn describe(&mut self, files: &Files, old: Option<&Version>) {
        let (mut lonely, mut chain_files) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (&position, holding) in self.holdings.iter().filter(|it| it.1.key_file.is_none()) {
            let file = &*files.0[position];
            let Some(Ok(material)) = file.material() else { continue };
            let all = &material.certificates;
            lonely.entry(file.path()).or_insert((file, material, holding));
            if file.role() == Role::File
                && holding.is_bundle
                && !all.is_empty()
                && all.iter().all(|cert| !cert.link().is_root)
            {
                chain_files.entry(file.path().parent()).or_default().push((file, all));
            }
        }
        let of_pair = |pair: &Pair| {
            let mut covers: Vec<Arc<Path>> = pair.files().iter().map(|it| (**it).into()).collect();
            for (file, all) in chain_files.get(&pair.cert_path().parent()).into_iter().flatten() {
                if all.iter().all(|cert| pair.issuers.contains(&cert.link())) {
                    covers.push(file.shared_path());
                }
            }
            covers.sort();
            covers.dedup();
            let kind = CertificateKind::Leaf {
                covers,
                chain: pair.issuers.clone(),
                is_served: self.pairs.len() == 1 || pair.can_serve(),
                algorithm: pair.signer().map(|signer| signer.algorithm()),
            };
            CertificateFacts { path: pair.cert_path().into(), info: pair.leaf().clone(), kind }
        };
        let others = self.certificates[self.pairs.len()..].iter().filter_map(|(path, _)| {
            let (file, material, holding) = lonely.get(path.as_path())?;
            let all = &material.certificates;
            match material.lone_leaf().filter(|_| !holding.is_bundle) {
                Some(leaf) => Some(CertificateFacts::lone(file, leaf, all, self.pairs.is_empty())),
                None => CertificateFacts::bundle(file, all),
            }
        });
        let share = |facts: CertificateFacts| {
            let known = old.and_then(|old| old.inventory.shown_by.get(&facts.path));
            let same = known.into_iter().flatten().find(|known| ***known == facts);
            same.cloned().unwrap_or_else(|| Arc::new(facts))
        };
        self.facts = self.pairs.iter().map(of_pair).chain(others).map(share).collect();
        for facts in &self.facts {
            for path in facts.files() {
                self.shown_by.entry(path.clone()).or_default().push(facts.clone());
            }
        }
    }

    /// Gives each pair with the index of its certificate's input.
    fn pair_up(&mut self, spec: &Spec, items: &[Item<'_>]) -> Result<Vec<(usize, Pair)>, Problem> {
        let keyring = Keyring::new(items.iter().map(|item| item.material), spec.keys)?;
        let mut pairs = Vec::new();
        for item in items {
            for mate in keyring.mates(item.material) {
                for &owner in &mate.owners {
                    self.holding(&items[owner]).cert_file = Some(item.position);
                }
                let holding = self.holding(item);
                if holding.key_file.is_none() {
                    holding.key_file = Some(items[mate.owners[0]].position);
                    holding.validity =
                        Some((mate.pair.leaf().not_before, mate.pair.leaf().not_after));
                    holding.is_out_of_order = mate.is_out_of_order;
                }
                // A certificate beside a `--key` counts only if no `--cert` has one for that key.
                pairs.push((item, mate.owners, mate.pair));
            }
        }
        let from_certs = pairs.iter().filter(|(item, ..)| item.file.role() == Role::Cert);
        let taken: HashSet<usize> = from_certs.flat_map(|(_, owners, _)| owners.clone()).collect();
        pairs.retain(|(item, owners, _)| {
            item.file.role() != Role::Key || !owners.iter().any(|owner| taken.contains(owner))
        });
        Ok(pairs.into_iter().map(|(item, _, pair)| (item.file.origin.input, pair)).collect())
    }

    fn check_named_mates(&self, items: &[Item<'_>]) -> Result<(), Problem> {
        let lonely =
            |role| items.iter().find(|item| item.file.role() == role && self.is_lonely(item));
        let any = |role| items.iter().find(|item| item.file.role() == role);
        match (lonely(Role::Cert), lonely(Role::Key)) {
            (None, None) => Ok(()),
            (Some(cert), key) => Err(match key.or(any(Role::Key)) {
                Some(key) => cert.material.mismatch(key.material),
                None if !cert.material.keys.is_empty() => cert.material.mismatch(cert.material),
                None => Problem::new(cert.file.path(), "has no private key; name the key file too"),
            }),
            (None, Some(key)) => Err(Problem::new(
                key.file.path(),
                "is a key that matches no certificate; name its certificate file too",
            )),
        }
    }

    /// With no history to go by, a name still shows that `a.crt` and `a.key` are meant as a pair.
    fn check_namesakes(&self, items: &[Item<'_>]) -> Result<(), Problem> {
        let stem = |item: &Item<'_>| item.file.path().with_extension("");
        let unpaired = |item: &&Item<'_>| {
            let holding = &self.holdings[&item.position];
            holding.key_file.is_none() && holding.cert_file.is_none()
        };
        let keys = items.iter().filter(unpaired).filter(|item| !item.material.keys.is_empty());
        let keys: HashMap<_, _> = keys.map(|item| (stem(item), item)).collect();
        for cert in items.iter().filter(unpaired) {
            if let Some(key) = keys.get(&stem(cert))
                && !cert.material.certificates.is_empty()
            {
                return Err(cert.material.mismatch(key.material));
            }
        }
        Ok(())
    }

    fn is_lonely(&self, item: &Item<'_>) -> bool {
        let holding = &self.holdings[&item.position];
        match item.file.role() {
            Role::Key => holding.cert_file.is_none(),
            _ => holding.key_file.is_none(),
        }
    }

    /// One leaf is one pair, though it be in both `cert.pem` and `fullchain.pem`.
    fn merge(&mut self, pairs: impl Iterator<Item = Pair>) {
        let mut seen = HashMap::new();
        for pair in pairs {
            let index = *seen.entry(pair.leaf().fingerprint.clone()).or_insert(self.pairs.len());
            match self.pairs.get_mut(index) {
                Some(first) => first.absorb(pair),
                None => self.pairs.push(pair),
            }
        }
    }

    fn list(&mut self, items: &[Item<'_>]) {
        let leaves =
            self.pairs.iter().map(|pair| (pair.cert_path().to_owned(), pair.leaf().clone()));
        self.certificates = leaves.collect();
        let mut listed: HashSet<_> =
            self.certificates.iter().map(|(path, _)| path.clone()).collect();
        let lists_of = |role| {
            let files = items.iter().filter(move |item| item.file.role() == role);
            files.filter(|item| !item.material.crls.is_empty())
        };
        self.crls = latest_editions(lists_of(Role::Crl).flat_map(|item| &item.material.crls));
        self.stray_crls = lists_of(Role::Ca)
            .map(|item| item.file.path().to_owned())
            .find(|path| lists_of(Role::Crl).all(|named| named.file.path() != path));
        let mut trusted = HashSet::new();
        let issuers = self.pairs.iter().flat_map(|pair| &pair.chain()[1..]);
        let issuers: HashSet<_> = issuers.map(|der| der.to_vec()).collect();
        for item in items {
            let certificates = &item.material.certificates;
            if item.file.role() == Role::Ca {
                let new = certificates.iter().filter(|cert| trusted.insert(&cert.der[..]));
                self.authorities.extend(new.map(|cert| cert.der.clone()));
            }
            if !matches!(item.file.role(), Role::Ca | Role::File) || !self.is_lonely(item) {
                continue;
            }
            let leaf = item.material.lone_leaf().filter(|_| item.file.role() == Role::File);
            let dated = leaf.map_or(&certificates[..], std::slice::from_ref).iter();
            let start = dated.clone().map(|cert| cert.info.not_before).min();
            let holding = self.holding(item);
            holding.validity = start.zip(dated.map(|cert| cert.info.not_after).max());
            holding.is_bundle = leaf.is_none();
            holding.is_trust = holding.is_bundle
                && (item.file.role() == Role::Ca
                    || certificates.iter().any(|cert| !issuers.contains(&cert.der[..])));
            let soonest = certificates.iter().min_by_key(|cert| cert.info.not_after);
            if let Some(Certificate { info, .. }) = leaf.or(soonest)
                && listed.insert(item.file.path().to_owned())
            {
                self.certificates.push((item.file.path().to_owned(), info.clone()));
            }
        }
    }

    fn holding(&mut self, item: &Item<'_>) -> &mut Holding {
        self.holdings.entry(item.position).or_default()
    }
}

/// Each input has to hold what its role says.
fn check_roles(spec: &Spec, files: &Files, items: &[Item<'_>]) -> Result<(), Problem> {
    let wanted = |role| match role {
        Role::Cert | Role::Ca => Some("certificate"),
        Role::Key => Some("private key"),
        Role::Crl => Some("revocation list"),
        _ => None,
    };
    let satisfies = |item: &&Item<'_>| match item.file.role() {
        Role::Key => !item.material.keys.is_empty(),
        Role::Crl => !item.material.crls.is_empty(),
        _ => !item.material.certificates.is_empty(),
    };
    let satisfied: HashSet<_> =
        items.iter().filter(satisfies).map(|item| item.file.origin.input).collect();
    for File { origin, .. } in files.iter() {
        if let Some(wanted) = wanted(origin.role)
            && !satisfied.contains(&origin.input)
        {
            let cause = format_args!("holds no {wanted}; check that it is the right file");
            return Err(Problem::new(&spec.inputs[origin.input].path, cause));
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Item<'a> {
    position: usize,
    file: &'a File,
    material: &'a Material,
}
