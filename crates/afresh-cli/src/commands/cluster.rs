//! The parts of a rule that use the Kubernetes API, which a build may leave out.

use std::rc::Rc;

use afresh_engine::failure::Failure;
use afresh_engine::options::Reporting;
use afresh_engine::report::Events;

/// For `--kube-events`. It sends no request.
pub fn events(options: &Reporting) -> Result<Option<Rc<dyn Events>>, Failure> {
    if !options.kube_events {
        return Ok(None);
    }
    #[cfg(feature = "kube")]
    return Ok(Some(afresh_kube::events::Events::on_pod(options)?));
    #[cfg(not(feature = "kube"))]
    Err(left_out("--kube-events"))
}

#[cfg(feature = "kube")]
pub use afresh_kube::lease::{for_replica as lease, own_pod};

#[cfg(not(feature = "kube"))]
pub fn lease(_lease: &str, _rule: &str) -> Result<Rc<dyn afresh_engine::permit::Permit>, Failure> {
    Err(left_out("--lease"))
}

#[cfg(not(feature = "kube"))]
pub fn own_pod() -> Option<Rc<dyn afresh_engine::drain::PodReadiness>> {
    None
}

#[cfg(not(feature = "kube"))]
pub fn left_out(flag: &str) -> Failure {
    Failure::usage(format!(
        "{flag}: this afresh was built without Kubernetes support; build it with the feature `kube`"
    ))
}
