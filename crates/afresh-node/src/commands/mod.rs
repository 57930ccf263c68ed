//! The agent, `--once` and `--dry-run`.

mod dry_run;
mod once;
mod staging;
mod supervisor;
mod survey;

use std::process::ExitCode;
use std::rc::Rc;

use afresh_engine::failure::Failure;
use afresh_engine::process::requests::Requests;
pub use dry_run::dry_run;
pub use once::once;

use self::supervisor::Supervisor;
use super::service::Node;

pub async fn agent(node: Rc<Node>) -> Result<ExitCode, Failure> {
    let mut shutdown = std::pin::pin!(Requests::catch().shutdown());
    let mut supervisor = tokio::select! {
        () = &mut shutdown => return Ok(ExitCode::SUCCESS),
        supervisor = Supervisor::start(node) => supervisor?,
    };
    if supervisor.services().next().is_none() {
        tracing::info!("no static pod to look after yet");
    }
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            found = supervisor.next_survey() => supervisor.refresh(found).await,
        }
    }
    supervisor.stop().await;
    Ok(ExitCode::SUCCESS)
}
