//! Statuses for the tests of the reports.

use afresh_rules::status::{Certificate, CertificateStatus, RuleStatus, State};
use jiff::Timestamp;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn rule(name: &str) -> RuleStatus {
    RuleStatus { name: name.to_owned(), state: State::Current, ..RuleStatus::default() }
}

/// A file whose certificates expire at these seconds, which their fingerprints spell.
pub fn certificate(path: &str, disk: i64, in_use: Option<i64>) -> CertificateStatus {
    let expiring = |second| Certificate {
        subject: "CN=localhost".to_owned(),
        serial: "01".to_owned(),
        fingerprint: format!("{second:08x}ffff"),
        not_after: at(second),
        count: None,
    };
    let (disk, in_use) = (Some(expiring(disk)), in_use.map(expiring));
    CertificateStatus { path: path.to_owned(), disk, in_use, verified: false, proven: true }
}
