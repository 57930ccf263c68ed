//! Redis has no reload, but reads its certificate again when `tls-cert-file` is set to the same
//! value.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use afresh_core::{Pair, Version};
use afresh_rules::Finding;
use async_trait::async_trait;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::server::Server;
use crate::blocking;
use crate::deadline::within;
use crate::failure::Failure;
use crate::net::starttls::quote;
use crate::net::{Stream, Trust, tls};
use crate::process::sockets::{self, Listener, UnixListener};
use crate::process::{Instance, procfs};
use crate::reload::{Change, Step};

/// Redis's title shows its plain port, or its TLS port if there is no plain one. So if it listens
/// on several ports, the one in the title is plain.
pub fn plain_port(pid: u32, listeners: &[Listener]) -> Option<u16> {
    let title = procfs::read(pid, "cmdline")?;
    let mut words = title.split('\0').next()?.split(' ');
    let port = words.nth(1)?.rsplit(':').next()?.parse().ok()?;
    let mut ports = Vec::from_iter(listeners.iter().map(|it| it.address.port()));
    ports.dedup();
    let bus_ports = usize::from(words.any(|word| word == "[cluster]"));
    (ports.len() > 1 + bus_ports).then_some(port)
}

pub struct SetAgain {
    server: Rc<Server>,
    timeout: Duration,
    /// The transport that last worked.
    known: RefCell<Option<Transport>>,
}

#[derive(Clone, PartialEq)]
enum Transport {
    Unix(UnixListener),
    Plain(Listener),
    Tls(Listener),
}

impl SetAgain {
    pub fn new(server: Rc<Server>, timeout: Duration) -> Self {
        Self { server, timeout, known: None.into() }
    }

    /// The likeliest transport first, since Redis logs clients that speak the wrong protocol.
    async fn transports(&self, process: &Instance) -> Result<Vec<Transport>, Failure> {
        let (pid, ports) = (process.pid(), self.server.listeners(process).await?);
        let files =
            blocking::run(move || sockets::listening_on_files(pid)).await.unwrap_or_default();
        let plain = plain_port(pid, &ports);
        let (plain, others): (Vec<_>, Vec<_>) =
            ports.into_iter().partition(|it| Some(it.address.port()) == plain);
        let mut transports = Vec::from_iter(files.into_iter().map(Transport::Unix));
        transports.extend(plain.into_iter().map(Transport::Plain));
        transports
            .extend(others.into_iter().flat_map(|it| [Transport::Tls(it), Transport::Plain(it)]));
        transports.sort_by_key(|transport| Some(transport) != self.known.borrow().as_ref());
        Ok(transports)
    }

    async fn set_again(&self, process: &Instance, version: &Version) -> Result<(), Failure> {
        let mut first_error = None;
        for transport in self.transports(process).await? {
            let greet = async {
                let mut client = Client(BufReader::new(transport.connect(version).await?));
                let reply = client.call(&[b"CONFIG", b"GET", SETTING]).await?;
                io::Result::Ok((client, reply))
            };
            match within(CONNECT_TIMEOUT, greet)
                .await
                .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
            {
                Ok((client, reply)) => {
                    self.known.replace(Some(transport));
                    return client.set_again(reply, &self.server).await;
                }
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let cause = first_error.map_or_else(|| "it has no socket".to_owned(), |it| it.to_string());
        bail!("cannot reach Redis: {cause}; give it a `unixsocket`, or give the reload with --exec")
    }
}

#[async_trait(?Send)]
impl Step for SetAgain {
    fn describe(&self) -> String {
        "send CONFIG SET tls-cert-file, with the value that it has, to the server's own socket"
            .into()
    }

    async fn perform(&self, change: &Change) -> Result<(), Failure> {
        let Some(process) = &change.process else {
            bail!("--preset: there is no process to reload")
        };
        let result = within(self.timeout, Box::pin(self.set_again(process, &change.version))).await;
        let result = result.unwrap_or_else(|| Err(failure!("Redis does not answer; see its log")));
        result.map_err(|failure| failure.within("--preset"))
    }

    async fn preflight(&self) -> Vec<Finding> {
        // This server may want no login.
        let failure = self.server.password(PASSWORD).err();
        Vec::from_iter(failure.map(|it| Finding::Doubtful(it.within("--preset").to_string())))
    }
}

impl Transport {
    async fn connect(&self, version: &Version) -> io::Result<Box<dyn Stream>> {
        let listener = match self {
            Self::Unix(listener) => return Ok(Box::new(listener.connect().await?)),
            Self::Plain(listener) => return Ok(Box::new(listener.connect().await?)),
            Self::Tls(listener) => listener,
        };
        let (stream, name) = (listener.connect().await?, listener.destination().ip().to_string());
        // Redis asks for a client certificate by default. Its replicas present the server's own.
        let own = |pair: &Pair| Some(CertifiedKey::new(pair.chain().to_vec(), pair.signer()?));
        let for_clients = version.pairs().iter().filter(|pair| !pair.can_serve());
        Ok(Box::new(match for_clients.chain(version.pairs()).find_map(own) {
            Some(own) => tls::connect_as(stream, &name, own).await?,
            None => tls::connect(stream, &name, Trust::Any).await?,
        }))
    }
}

struct Client(BufReader<Box<dyn Stream>>);

/// The strings of a reply, or the text of an error.
type Reply = Result<Vec<Vec<u8>>, Vec<u8>>;

impl Client {
    /// `reply` is the reply to a CONFIG GET.
    async fn set_again(mut self, mut reply: Reply, server: &Server) -> Result<(), Failure> {
        let lost = |error| failure!("the connection to Redis was lost: {error}; see its log");
        if reply.as_ref().is_err_and(|text| text.starts_with(b"NOAUTH")) {
            let remedy = format!("give its password in {PASSWORD}");
            let password =
                server.password(PASSWORD)?.ok_or(format!("Redis wants a login; {remedy}"))?;
            let login = self.call(&[b"AUTH", password.as_encoded_bytes()]).await.map_err(lost)?;
            ensure!(login.is_ok(), "Redis refused the login; {remedy}");
            reply = self.call(&[b"CONFIG", b"GET", SETTING]).await.map_err(lost)?;
        }
        let refused = |text: Vec<u8>| failure!("Redis answered {}; see its log", quote(&text));
        let path = reply.map_err(refused)?.into_iter().nth(1).filter(|path| !path.is_empty());
        let Some(path) = path else {
            bail!("Redis has no tls-cert-file, and reads no other file again; add --restart")
        };
        self.call(&[b"CONFIG", b"SET", SETTING, &path]).await.map_err(lost)?.map_err(refused)?;
        // Otherwise Redis logs a broken connection.
        let _ = self.0.shutdown().await;
        Ok(())
    }

    async fn call(&mut self, words: &[&[u8]]) -> io::Result<Reply> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        self.0.write_all(&request).await?;
        self.0.flush().await?;
        match &self.line().await?[..] {
            [b'+', ..] | b"*0" => Ok(Ok(Vec::new())),
            [b'-', text @ ..] => Ok(Err(text.to_vec())),
            b"*2" => Ok(Ok(vec![self.string().await?, self.string().await?])),
            _ => Err(not_redis()),
        }
    }

    async fn string(&mut self) -> io::Result<Vec<u8>> {
        let (head, text) = (self.line().await?, self.line().await?);
        // Refuse a value with a line break, which would be written back truncated.
        if head == format!("${}", text.len()).as_bytes() { Ok(text) } else { Err(not_redis()) }
    }

    async fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        line.strip_suffix(b"\r\n").map(<[u8]>::to_vec).ok_or_else(not_redis)
    }
}

fn not_redis() -> io::Error {
    io::Error::other("its answer was not that of Redis")
}

const PASSWORD: &str = "REDISCLI_AUTH";
const SETTING: &[u8] = b"tls-cert-file";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_LINE: u64 = 8192;
