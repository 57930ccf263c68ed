//! A process that holds a listening socket, while a thread of the test answers on it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use afresh_testkit::pki::Pair;
use afresh_testkit::wait_until;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};

pub struct Server {
    holder: Child,
    pub port: u16,
    /// What each client has sent, unless it was TLS to a TLS server.
    pub visits: Arc<Mutex<Vec<Vec<u8>>>>,
}

#[derive(Clone)]
pub enum Manner {
    /// The first pair that has the name and a key that the client accepts, or else the first.
    Tls(Vec<Pair>),
    /// POP3. It greets its first client only once that has spoken, as if it were slow.
    LatePop3(Pair),
    /// It says this, and reads to the end.
    Says(&'static str),
    /// It keeps each connection open, and never reads.
    Hangs,
}

impl Server {
    /// The process has `name` and `arguments`, and runs in `directory`.
    pub fn start(directory: &Path, name: &str, arguments: &[&str], manner: Manner) -> Self {
        Self::on(afresh_testkit::listener().0, directory, name, arguments, manner)
    }

    pub fn on(
        listener: TcpListener,
        directory: &Path,
        name: &str,
        arguments: &[&str],
        manner: Manner,
    ) -> Self {
        let program = directory.join(name);
        if !program.exists() {
            symlink("/bin/sh", &program).unwrap();
        }
        let mut command = Command::new(program);
        command.arg("-s").arg("--").args(arguments).current_dir(directory).env_clear();
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(listener.try_clone().unwrap()));
        let holder = command.spawn().unwrap();
        // `spawn` may return before the kernel shows the new arguments.
        let cmdline = PathBuf::from(format!("/proc/{}/cmdline", holder.id()));
        wait_until("the shell", || {
            std::fs::read(&cmdline).unwrap().windows(4).any(|it| it == b"\0-s\0")
        });
        // Files get their times from a clock that lags, and a renewal has to count as later.
        let started = std::time::SystemTime::now();
        wait_until("the clock of files", || {
            tempfile::tempfile().unwrap().metadata().unwrap().modified().unwrap() > started
        });

        let (port, visits) =
            (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default());
        let record = visits.clone();
        thread::spawn(move || {
            for (count, stream) in listener.incoming().flatten().enumerate() {
                let (manner, record) = (manner.clone(), record.clone());
                thread::spawn(move || {
                    let heard = answer(stream, manner, count == 0);
                    record.lock().unwrap().push(heard);
                });
            }
        });
        Self { holder, port, visits }
    }

    pub fn pid(&self) -> u32 {
        self.holder.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

fn answer(mut stream: TcpStream, manner: Manner, is_first: bool) -> Vec<u8> {
    let mut heard = Vec::new();
    match manner {
        Manner::Tls(pairs) => {
            let config = ServerConfig::builder_with_provider(default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(Pairs(pairs)));
            let _ = ServerConnection::new(config.into()).unwrap().complete_io(&mut stream);
        }
        Manner::LatePop3(_) if is_first => {
            let _ = stream.peek(&mut [0]);
            return answer(stream, Manner::Says("+OK\r\n"), is_first);
        }
        Manner::LatePop3(pair) => {
            stream.write_all(b"+OK\r\n").unwrap();
            stream.read_exact(&mut [0; "STLS\r\n".len()]).unwrap();
            stream.write_all(b"+OK\r\n").unwrap();
            return answer(stream, Manner::Tls(vec![pair]), is_first);
        }
        Manner::Says(words) => {
            let _ = stream.write_all(words.as_bytes());
            let _ = stream.read_to_end(&mut heard);
        }
        Manner::Hangs => std::mem::forget(stream),
    }
    heard
}

#[derive(Debug)]
struct Pairs(Vec<Pair>);

impl ResolvesServerCert for Pairs {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let load = |pair: &Pair| {
            let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
            CertifiedKey::from_der(vec![pair.der.clone().into()], key, &default_provider()).unwrap()
        };
        let fits = |pair: &&Pair| {
            let names = afresh_core::CertificateInfo::from_der(&pair.der).unwrap().dns_names;
            names.iter().any(|name| Some(&**name) == hello.server_name())
                && load(pair).key.choose_scheme(hello.signature_schemes()).is_some()
        };
        Some(load(self.0.iter().find(fits).unwrap_or(&self.0[0])).into())
    }
}
