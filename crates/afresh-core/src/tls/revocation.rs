//! Revocation lists.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rustls_pki_types::CertificateRevocationListDer;
use x509_parser::oid_registry::{
    OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_ISSUER_DISTRIBUTION_POINT,
};
use x509_parser::prelude::FromDer;
use x509_parser::revocation_list::CertificateRevocationList;

use super::certificate::time;

pub(super) fn is_sound(der: &[u8]) -> bool {
    matches!(CertificateRevocationList::from_der(der), Ok(([], _)))
}

/// The latest edition of each list. A verifier consults only the first that it finds.
pub(crate) fn latest_editions<'a>(
    lists: impl Iterator<Item = &'a CertificateRevocationListDer<'static>>,
) -> Vec<CertificateRevocationListDer<'static>> {
    latest(lists).into_values().map(|edition| edition.der.clone()).collect()
}

/// When the latest edition of each list expires, if it says so.
pub(crate) fn list_ends(
    lists: &[CertificateRevocationListDer<'static>],
) -> BTreeMap<ListId, Option<SystemTime>> {
    latest(lists.iter()).into_iter().map(|(id, edition)| (id, edition.end)).collect()
}

/// What the editions of one list have in common: the issuer's name, its key and the scope.
pub(crate) type ListId = (Vec<u8>, [Option<Vec<u8>>; 2]);

struct Edition<'a> {
    der: &'a CertificateRevocationListDer<'static>,
    end: Option<SystemTime>,
}

fn latest<'a>(
    lists: impl Iterator<Item = &'a CertificateRevocationListDer<'static>>,
) -> BTreeMap<ListId, Edition<'a>> {
    let mut latest = BTreeMap::new();
    for der in lists {
        let Ok((_, list)) = CertificateRevocationList::from_der(der) else { continue };
        let scope = [OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_ISSUER_DISTRIBUTION_POINT]
            .map(|oid| {
                list.extensions().iter().find(|it| it.oid == oid).map(|it| it.value.to_vec())
            });
        let id = (list.issuer().as_raw().to_vec(), scope);
        let rank = (list.crl_number().cloned(), list.last_update().timestamp());
        if latest.get(&id).is_none_or(|(known, _)| rank >= *known) {
            let end = list.next_update().and_then(|end| time(end.timestamp()));
            latest.insert(id, (rank, Edition { der, end }));
        }
    }
    latest.into_iter().map(|(id, (_, edition))| (id, edition)).collect()
}
