//! What the flags require of every served leaf.

use std::path::Path;

use afresh_core::{Input, Observation, Role, Spec};
use afresh_engine::failure::Failure;
use afresh_engine::options::Checks;
use afresh_engine::options::values::VerifySpec;
use rustls::pki_types::CertificateDer;

pub fn add(spec: &mut Spec, checks: &Checks) -> Result<(), Failure> {
    spec.required_names.clone_from(&checks.require_name);
    let sni = |probe: &VerifySpec| {
        if let VerifySpec::Tls { sni, .. } = probe { sni.clone() } else { None }
    };
    spec.probed_names = checks.verify.iter().filter_map(sni).collect();
    for path in &checks.require_issuer {
        spec.required_issuers.extend(issuers(path)?);
    }
    Ok(())
}

/// Read once, so that whoever replaces a leaf cannot replace its requirement with it.
fn issuers(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let reason = match afresh_core::read_once(&Spec::new(vec![Input::new(path, Role::Ca)])) {
        Observation::Valid(version) => return Ok(version.authorities().to_vec()),
        Observation::Invalid(problem) => problem.to_string(),
        Observation::NotReady { reason, .. } => reason,
    };
    Err(Failure::usage(format!("--require-issuer {reason}")))
}
