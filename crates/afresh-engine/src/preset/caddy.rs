//! Caddy reloads, and counts its reloads, on its admin socket.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Response, StatusCode};

use super::arguments::Arguments;
use super::server::Server;
use super::table::CADDY_CONFIG;
use crate::blocking;
use crate::deadline::within;
use crate::failure::Failure;
use crate::net::{self, Stream};
use crate::probe::metric::{Page, Series};
use crate::process::hook::Hook;
use crate::process::sockets::{self, Listener, UnixListener};
use crate::process::{CommandLine, Instance, reaper};
use crate::reload::{Change, Step};

/// This counter increases only when a config has been loaded.
pub fn loads() -> Series {
    let labels = [("handler", "load"), ("method", "POST"), ("code", "200")];
    Series::new("caddy_admin_http_requests_total", &labels, true)
}

/// Fails if `caddy reload` would not build the same config from the file as the running Caddy did.
pub fn check_source(arguments: &Arguments) -> Result<(), Failure> {
    for option in ["--resume", "--envfile"] {
        ensure!(
            !arguments.has(option),
            "Caddy runs with {option}, so its file alone is not its config"
        );
    }
    ensure!(
        arguments.value("--config").is_none_or(|it| it != "-"),
        "Caddy read its config from stdin"
    );
    Ok(())
}

/// Finds the admin socket among Caddy's own. The default address may be another Caddy's.
#[derive(Clone)]
pub struct Admin {
    server: Rc<Server>,
    /// The sockets tried so far, and whether each is the admin socket.
    asked: Rc<RefCell<Vec<(Socket, bool)>>>,
}

#[derive(Clone, PartialEq)]
enum Socket {
    Tcp(Listener),
    Unix(UnixListener),
}

impl Admin {
    pub fn new(server: Rc<Server>) -> Self {
        Self { server, asked: Rc::default() }
    }

    async fn find(&self, process: &Instance) -> Result<Socket, Failure> {
        let pid = process.pid();
        let mut ports = self.server.listeners(process).await?;
        if let Some(usual) = ports.iter().find(|it| it.address.port() == USUAL_PORT) {
            return Ok(Socket::Tcp(*usual));
        }
        ports.sort_by_key(|it| !it.address.ip().is_loopback());
        let files =
            blocking::run(move || sockets::listening_on_files(pid)).await.unwrap_or_default();
        let files = files.into_iter().map(Socket::Unix);
        let sockets = Vec::from_iter(files.chain(ports.into_iter().map(Socket::Tcp)));
        self.asked.borrow_mut().retain(|(socket, _)| sockets.contains(socket));
        for socket in sockets {
            let known = self.asked.borrow().iter().find(|(it, _)| *it == socket).map(|it| it.1);
            let answer = match known {
                None => within(REPLY_TIMEOUT, socket.is_admin()).await.flatten(),
                known => known,
            };
            self.asked
                .borrow_mut()
                .extend(answer.filter(|_| known.is_none()).map(|it| (socket.clone(), it)));
            if answer == Some(true) {
                return Ok(socket);
            }
        }
        bail!(
            "process {pid} has no admin socket that answers; take `admin off` out of its config, or add --restart"
        )
    }
}

impl Socket {
    /// In Caddy's address syntax.
    fn address(&self) -> OsString {
        match self {
            Self::Tcp(listener) => listener.destination().to_string().into(),
            Self::Unix(listener) => {
                OsString::from_iter(["unix/".as_ref(), listener.path.as_os_str()])
            }
        }
    }

    /// A site may proxy the request to another Caddy, so the reply has to name this socket.
    async fn is_admin(&self) -> Option<bool> {
        let response = self.get("/config/admin/listen").await.ok()?;
        let named: String = serde_json::from_slice(response.body()).unwrap_or_default();
        Some(match self {
            Self::Tcp(listener) => named.ends_with(&format!(":{}", listener.address.port())),
            Self::Unix(_) => named.split('|').next() == self.address().to_str(),
        })
    }

    async fn get(&self, path: &str) -> Result<Response<Bytes>, Failure> {
        let get = async |host: &str| {
            let stream: Box<dyn Stream> = match self {
                Self::Tcp(listener) => Box::new(listener.connect().await?),
                Self::Unix(listener) => Box::new(listener.connect().await?),
            };
            net::get_on(stream, host, path).await
        };
        let result = match self {
            Self::Tcp(listener) => get(&listener.destination().to_string()).await,
            // Caddy 2.6 wants an empty host here, and later ones want an address.
            Self::Unix(_) => match get("127.0.0.1").await {
                Ok(response) if response.status() == StatusCode::FORBIDDEN => get("").await,
                other => other,
            },
        };
        result.map_err(|error| failure!("Caddy's admin socket: {error}"))
    }
}

#[async_trait(?Send)]
impl Page for Admin {
    async fn fetch(
        &self,
        process: Option<&Instance>,
        limit: Duration,
    ) -> Result<Response<Bytes>, Failure> {
        let Some(process) = process else { bail!("there is no process") };
        let fetch = async { self.find(process).await?.get("/metrics").await };
        within(limit, fetch).await.unwrap_or_else(|| Err(failure!("{self} does not answer")))
    }
}

impl fmt::Display for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Caddy's admin socket")
    }
}

pub struct Load {
    admin: Admin,
    hook: Hook,
}

impl Load {
    pub fn new(admin: Admin, timeout: Duration) -> Self {
        Self { admin, hook: Hook::new("--preset", CommandLine::label("caddy reload"), timeout) }
    }
}

#[async_trait(?Send)]
impl Step for Load {
    fn describe(&self) -> String {
        "run `caddy reload --force` as the server's user, with its --config and its admin socket"
            .into()
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let within = |failure: Failure| failure.within("--preset");
        let process = change.process.as_ref();
        let (Some(process), Some(launch)) =
            (process, self.admin.server.launch(process).await.map_err(within)?)
        else {
            bail!("--preset: there is no process to reload")
        };
        let socket = self.admin.find(process).await.map_err(within)?;
        // Check that the socket is reachable, so that the command cannot hit another server's.
        if let Socket::Tcp(listener) = &socket {
            listener
                .connect()
                .await
                .map_err(|error| failure!("--preset: {}: {error}", self.admin))?;
        }
        // Without --force, Caddy skips an unchanged config, and does not load new certificates.
        let mut words = Vec::from(["reload", "--force", "--address"].map(OsString::from));
        words.push(socket.address());
        words.extend(launch.arguments.passing(CADDY_CONFIG));
        let program = launch.context.executable.clone();
        let command = blocking::run(move || launch.command(&program, words)).await;
        let status = self.hook.run_impersonated(command, None, Default::default()).await?;
        let how = reaper::describe(status);
        ensure!(
            status.success(),
            "{}",
            self.hook.failure(&format!("{how}; see its output in the log"))
        );
        Ok(())
    }
}

const USUAL_PORT: u16 = 2019;
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
