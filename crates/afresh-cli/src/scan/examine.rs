//! Examines one server: its files first, since they say how to ask its ports.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use afresh_core::Leaf;
use afresh_engine::blocking;
use afresh_engine::deadline::within;
use afresh_engine::process::procfs;
use afresh_engine::settings::ports::ProbeMethod;
use afresh_engine::settings::process::Process;
use afresh_engine::settings::programs::Program;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::ask::{Answer, ask};
use super::files::Files;
use super::report::Unseen;
use super::servers::Server;
use super::verdict::{Verdict, judge};

pub struct Examined {
    pub server: Arc<Server>,
    pub files: Files,
    /// Each with the address that it listens on.
    pub answers: Vec<(SocketAddr, Answer)>,
    pub unseen: Vec<Unseen>,
}

/// One certificate that a server presents.
pub struct Finding<'a> {
    pub leaf: &'a Leaf,
    pub answers: Vec<&'a (SocketAddr, Answer)>,
    pub verdict: Verdict<'a>,
}

impl Examined {
    /// `connections` limits how many ports are asked at once, over all servers.
    pub async fn of(server: Server, connections: &Semaphore) -> Self {
        let server = Arc::new(server);
        let mut examined =
            Self { server, files: Files::default(), answers: vec![], unseen: vec![] };
        if let Some(reason) = examined.server.reason_to_avoid() {
            examined.note(None, format!("not asked, since {reason}"));
            return examined;
        }
        examined.files = read_files(examined.server.clone()).await;
        examined.ask_ports(connections).await;
        examined.note_unserved_files();
        if procfs::start_ticks(examined.server.pid) != Some(examined.server.start_ticks) {
            // The answers may have come from a process that replaced this one.
            (examined.answers, examined.unseen) = Default::default();
            examined.note(None, "it exited during the scan; scan again".to_owned());
        }
        examined
    }

    pub fn findings(&self, now: SystemTime) -> Vec<Finding<'_>> {
        let mut all: Vec<&Leaf> = Vec::new();
        for leaf in self.answers.iter().flat_map(|(_, answer)| &answer.leaves) {
            if !all.contains(&leaf) {
                all.push(leaf);
            }
        }
        let finding = |&leaf| Finding {
            leaf,
            answers: self.answers.iter().filter(|(_, it)| it.leaves.contains(leaf)).collect(),
            verdict: judge(leaf, &all, &self.files, now),
        };
        all.iter().map(finding).collect()
    }

    async fn ask_ports(&mut self, connections: &Semaphore) {
        let server = self.server.clone();
        let files = &self.files;
        let routes = blocking::run(move || server.routes()).await;
        let probes = routes.iter().map(async |(listener, routes)| {
            let address = listener.address;
            let answer = match files.probe_methods[&address.port()] {
                ProbeMethod::Plain => return None,
                ProbeMethod::Avoid => Err("not asked, since a handshake may do harm on this port"),
                approach => {
                    let _turn = connections.acquire().await;
                    let answer = ask(routes, approach, files).await;
                    answer.ok_or("not asked, since another process would answer at that address")
                }
            };
            Some((address, answer))
        });
        for (address, answer) in join_all(probes).await.into_iter().flatten() {
            match answer {
                Ok(mut answer) => {
                    answer.error.take().into_iter().for_each(|why| self.note(Some(address), why));
                    self.answers.push((address, answer));
                }
                Err(why) => self.note(Some(address), why.to_owned()),
            }
        }
    }

    /// Reports the certificate files that no port served. Their virtual hosts may be stale, and
    /// must not go unmentioned.
    fn note_unserved_files(&mut self) {
        let served = Vec::from_iter(self.answers.iter().flat_map(|(_, answer)| &answer.leaves));
        let unserved = self.files.candidates.iter().filter(|file| {
            file.is_sure
                && !served.is_empty()
                && !served.iter().any(|leaf| file.leaf.has_names_of(leaf))
        });
        for path in Vec::from_iter(unserved.map(|file| file.path.clone())) {
            self.note(
                None,
                format!("no port served a certificate with the names in {}", path.display()),
            );
        }
    }

    fn note(&mut self, address: Option<SocketAddr>, reason: String) {
        let process = Some(self.server.name.clone());
        self.unseen.push(Unseen { process, address, ..Unseen::of(self.server.pid, reason) });
    }
}

async fn read_files(server: Arc<Server>) -> Files {
    let (pid, program) = (server.pid, Program::of(&server.names));
    let ports = Vec::from_iter(server.listeners.iter().map(|it| it.address.port()));
    let probe_methods = ProbeMethod::without_config(program.kind, &ports);
    let read = move || Process::read(pid).map(|process| Files::of(&process, program, &ports));
    let gap = match within(READ_TIMEOUT, blocking::run(read)).await {
        Some(Ok(files)) => return files,
        Some(Err(error)) => format!("cannot look into the process: {error}; run as root"),
        None => "its files were not read in time; look for a hung disk or network mount".to_owned(),
    };
    Files { gaps: vec![gap], probe_methods, ..Files::default() }
}

const READ_TIMEOUT: Duration = Duration::from_secs(5);
