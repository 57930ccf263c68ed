//! No signal makes MariaDB read its certificate again, but `FLUSH SSL` does.

use std::ffi::{OsStr, OsString};
use std::rc::Rc;
use std::time::Duration;

use afresh_rules::Finding;
use async_trait::async_trait;

use super::server::{Launch, Server};
use crate::blocking;
use crate::failure::Failure;
use crate::process::hook::Hook;
use crate::process::{CommandLine, ImpersonatedCommand, Instance, reaper, sockets};
use crate::reload::{Change, Step};

pub struct FlushSsl {
    server: Rc<Server>,
    hook: Hook,
}

impl FlushSsl {
    pub fn new(server: Rc<Server>, timeout: Duration) -> Self {
        Self { server, hook: Hook::new("--preset", CommandLine::label(CLIENT), timeout) }
    }

    fn password(&self) -> Result<Option<OsString>, Failure> {
        self.server.password(PASSWORD).map_err(|failure| failure.within("--preset"))
    }

    async fn launch(&self, process: Option<&Instance>) -> Result<Launch, Failure> {
        let launch = self.server.launch(process).await.map_err(remedy)?;
        launch.ok_or_else(|| failure!("--preset: there is no process to reload"))
    }
}

#[async_trait(?Send)]
impl Step for FlushSsl {
    fn describe(&self) -> String {
        format!("run `{CLIENT} flush-ssl` as the server's user, on its Unix socket")
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let launch = self.launch(change.process.as_ref()).await?;
        let pid = change.process.as_ref().map_or(0, Instance::pid);
        let password = self.password()?;
        let command = blocking::run(move || client(launch, pid, password)).await.map_err(remedy)?;
        let status = self.hook.run_impersonated(command, None, Default::default()).await?;
        let how = reaper::describe(status);
        let remedy =
            "see its output in the log; if access is denied, give root's password in MYSQL_PWD";
        ensure!(status.success(), "{}", self.hook.failure(&format!("{how}; {remedy}")));
        Ok(())
    }

    async fn preflight(&self) -> Vec<Finding> {
        if let Err(failure) = self.password() {
            return vec![Finding::Broken(failure.to_string())];
        }
        let Some(process) = self.server.target() else { return Vec::new() };
        let failure = self.launch(Some(&process)).await.err().filter(|_| !process.has_exited());
        Vec::from_iter(failure.map(|it| Finding::Broken(it.to_string())))
    }
}

/// A fresh installation admits the server's user over the Unix socket. The container image sets a
/// root password instead.
fn client(
    mut launch: Launch,
    pid: u32,
    password: Option<OsString>,
) -> Result<ImpersonatedCommand, Failure> {
    let context = &mut launch.context;
    let program =
        context.find(CLIENT.as_ref()).ok_or_else(|| failure!("the server has no {CLIENT}"))?;
    let socket =
        sockets::listening_on_files(pid).unwrap_or_default().pop().map(|it| it.path.into());
    let socket: OsString = (socket.or_else(|| launch.arguments.value("--socket")))
        .ok_or_else(|| failure!("process {pid} shows no Unix socket"))?;
    let mut words = Vec::from(["--no-defaults", "--protocol=socket"].map(OsString::from));
    words.push([OsStr::new("--socket="), &socket].join(OsStr::new("")));
    let of_image = IMAGE_PASSWORDS.iter().find_map(|name| context.variable(name));
    if let Some(password) = password.or(of_image.map(OsStr::to_owned)) {
        context.variables.push((PASSWORD.into(), password));
        words.push("--user=root".into());
    }
    words.push("flush-ssl".into());
    Ok(launch.command(&program, words))
}

fn remedy(cause: Failure) -> Failure {
    failure!("--preset: {cause}; have --exec run `{CLIENT} flush-ssl`")
}

const CLIENT: &str = "mariadb-admin";
const PASSWORD: &str = "MYSQL_PWD";
const IMAGE_PASSWORDS: [&str; 2] = ["MARIADB_ROOT_PASSWORD", "MYSQL_ROOT_PASSWORD"];
