//! What signals ask of an afresh that wraps no program.

use std::fs::File;

use super::signal_stream::Signals;
use super::sys::is_ignored;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Shutdown,
    /// To read the configuration again.
    Reload,
}

pub struct Requests {
    signals: Option<Signals>,
    /// SIGHUP also means that our terminal has closed, unless we run under `nohup`.
    ends_with_terminal: bool,
}

impl Requests {
    /// SIGTERM, SIGINT and SIGHUP are caught from here on.
    pub fn catch() -> Self {
        let ends_with_terminal = has_terminal() && !is_ignored(libc::SIGHUP);
        // A sidecar that runs from a server's image is stopped with that image's STOPSIGNAL.
        let is_sidecar = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && !has_terminal();
        let stop_signals = [libc::SIGQUIT, libc::SIGUSR1, libc::SIGWINCH].into_iter();
        let usual = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];
        let signals = Signals::catch(stop_signals.filter(|_| is_sidecar).chain(usual)).ok();
        Self { signals, ends_with_terminal }
    }

    pub async fn next(&mut self) -> Request {
        // A signal that cannot be caught ends the process by itself.
        let Some(signals) = &mut self.signals else { return std::future::pending().await };
        match signals.next().await {
            libc::SIGHUP if !self.ends_with_terminal || has_terminal() => Request::Reload,
            _ => Request::Shutdown,
        }
    }

    /// For a command that has no configuration to read.
    pub async fn shutdown(mut self) {
        while self.next().await == Request::Reload {
            tracing::info!("SIGHUP changes nothing, since there is no --config to read again");
        }
    }
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}
