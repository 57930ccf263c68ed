//! A preset's probes, aimed at the server and its own ports.

use std::rc::Rc;
use std::time::Duration;

use afresh_rules::Finding;
use async_trait::async_trait;

use super::server::Server;
use super::{Reload, redis};
use crate::probe::ports::{Ports, Preamble, Survey};
use crate::probe::{Answer, Question, Verify};
use crate::process::Instance;

/// Compares the certificates on all of the server's TLS ports.
pub struct Certificates {
    pub server: Rc<Server>,
    pub ports: Rc<Ports>,
}

#[async_trait(?Send)]
impl Verify for Certificates {
    fn describe(&self) -> String {
        let protocol = match self.server.preset.preamble {
            Preamble::Tls | Preamble::TlsOrProxy => String::new(),
            Preamble::StartTls(protocol) => format!(", with starttls={protocol}"),
            Preamble::Mail => ", with STARTTLS where the port offers it".to_owned(),
        };
        format!("compare the certificates on the server's own TLS ports{protocol}")
    }

    async fn before_reload(&self, _: Option<&Instance>) {
        self.ports.expect_reload();
    }

    async fn verify(&self, question: &Question) -> Answer {
        let preset = self.server.preset;
        let Some(process) = self.server.to_probe(question.process.as_ref()) else {
            return Answer::Silent;
        };
        if question.leaves.is_empty() {
            return match preset.reload_proof {
                Some(_) => Answer::Silent,
                None => Answer::Unknown(format!(
                    "{} shows no sign of a reload but a new certificate, and the files have none; \
                     to prove them, add --verify exec:CMD",
                    preset.name
                )),
            };
        }
        let mut listeners = match self.server.listeners(&process).await {
            Ok(listeners) => listeners,
            Err(failure) => return Answer::Unknown(failure.to_string()),
        };
        if preset.reload == Reload::Redis {
            let plain = redis::plain_port(process.pid(), &listeners);
            listeners.retain(|it| Some(it.address.port()) != plain);
        }
        let Survey { handshakes, addresses, failure } =
            self.ports.survey(&listeners, question).await;
        // Without a TLS port the leaves are client certificates. Leave the proof to the other
        // probe.
        let has_no_tls = handshakes.is_empty() && failure.is_none();
        if has_no_tls && preset.reload_proof.is_some() && process.started().elapsed() > BIND_TIME {
            return Answer::Silent;
        }
        let by = match Vec::from_iter(addresses.iter().map(|it| format!("tls://{it}"))).join(" or ")
        {
            by if by.is_empty() => format!("process {}", process.pid()),
            by => by,
        };
        let error = failure.unwrap_or_else(|| "has no TCP port that speaks TLS".to_owned());
        Answer::Served { by, handshakes, error: format!("{error}; see its log, or give --verify") }
    }

    async fn preflight(&self) -> Vec<Finding> {
        let Some(process) = self.server.to_probe(self.server.target().as_ref()) else {
            return Vec::new();
        };
        let failure = self.server.listeners(&process).await.err().filter(|_| !process.has_exited());
        Vec::from_iter(failure.map(|it| Finding::Doubtful(format!("--preset: {it}"))))
    }
}

/// Points a probe at the server when the target is the script that started it.
pub struct ServerProbe<T> {
    pub server: Rc<Server>,
    pub probe: T,
}

#[async_trait(?Send)]
impl<T: Verify> Verify for ServerProbe<T> {
    fn describe(&self) -> String {
        self.probe.describe()
    }

    fn needs_reload(&self) -> bool {
        self.probe.needs_reload()
    }

    async fn before_reload(&self, process: Option<&Instance>) {
        self.probe.before_reload(self.server.to_probe(process).as_ref()).await
    }

    async fn verify(&self, question: &Question) -> Answer {
        let process = self.server.to_probe(question.process.as_ref());
        self.probe.verify(&Question { process, ..question.clone() }).await
    }
}

/// By this age a server has opened its ports.
const BIND_TIME: Duration = Duration::from_secs(2);
