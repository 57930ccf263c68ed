//! A service's readiness and validation, as the driver asks for them.

use std::rc::Rc;

use afresh_core::Version;
use afresh_engine::failure::Failure;
use afresh_engine::probe::Ready;
use afresh_engine::process::Instance;
use afresh_engine::reload::{Change, Step};
use async_trait::async_trait;

use crate::contents::bytes_of;
use crate::discovery::Group;
use crate::service::Service;
use crate::state::ServiceFiles;
use crate::validate::check_group;

pub struct ServiceReady(pub Rc<Service>);

#[async_trait(?Send)]
impl Ready for ServiceReady {
    fn describe(&self) -> String {
        self.0.health().map_or("it stays up".to_owned(), |it| format!("{} answers", it.endpoint))
    }

    async fn check(&self, process: Option<&Instance>) -> Result<(), Failure> {
        match process {
            Some(process) => self.0.check_ready(process).await,
            None => self.0.check_health(None).await,
        }
    }
}

pub struct GroupCheck {
    pub service: Rc<Service>,
    pub group: Group,
}

#[async_trait(?Send)]
impl Step for GroupCheck {
    fn describe(&self) -> String {
        self.group.describe()
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let consequence =
            format!("{} would not start with it, after a reboot either", self.service.title);
        let (group, version) = (self.group.clone(), change.version.clone());
        let verdict = self.service.on_disk(move |files| validate(files, &group, &version)).await;
        verdict.map_err(|cause| failure!("{cause} ({consequence})"))
    }
}

/// Blocks, since it reads the records of earlier rollbacks.
pub fn validate(files: &ServiceFiles, group: &Group, version: &Version) -> Result<(), String> {
    check_group(group, version, files.plan.program())?;
    let path = &group.files[0].host;
    // Someone may have started the pod with the rejected content, and found that it works after
    // all.
    let is_good =
        || files.good_copies().get(path).map(Vec::as_slice) == bytes_of(version, path).ok();
    match files.rejection_of(path) {
        Some(kept) if !is_good() => Err(format!(
            "{}: this content was rolled back before; to try it again, run `afresh ctl accept` or delete {}",
            path.display(),
            kept.display()
        )),
        _ => Ok(()),
    }
}
