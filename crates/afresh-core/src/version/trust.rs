//! What the `Role::Ca` and `Role::Crl` inputs hold together.

use std::collections::HashSet;
use std::path::PathBuf;

use rustls_pki_types::{CertificateDer, CertificateRevocationListDer};

use super::inventory::Item;
use crate::spec::Role;
use crate::tls::latest_editions;

#[derive(Default)]
pub(super) struct Trust {
    pub authorities: Vec<CertificateDer<'static>>,
    pub crls: Vec<CertificateRevocationListDer<'static>>,
    pub unused_crl_file: Option<PathBuf>,
}

impl Trust {
    /// `items` has to include every file with one of those roles.
    pub fn of(items: &[Item<'_>]) -> Self {
        let with_role = |role| items.iter().filter(move |item| item.file.role() == role);
        let lists_of = |role| with_role(role).filter(|item| !item.material.crls.is_empty());
        let mut seen = HashSet::new();
        let certificates = with_role(Role::Ca).flat_map(|item| &item.material.certificates);
        let distinct = certificates.filter(|cert| seen.insert(cert.digest));
        Self {
            authorities: distinct.map(|cert| cert.der.clone()).collect(),
            crls: latest_editions(lists_of(Role::Crl).flat_map(|item| &item.material.crls)),
            unused_crl_file: lists_of(Role::Ca)
                .map(|item| item.file.path().to_owned())
                .find(|path| lists_of(Role::Crl).all(|named| named.file.path() != path)),
        }
    }
}
