//! A real server, with what the test knows of it without a scan.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use afresh_core::CertificateInfo;
use afresh_testkit::pki::{Pair, params};
use afresh_testkit::process::Running;
use afresh_testkit::{wait_for, writers};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::machine::{Machine, NOBODY};

pub struct Server {
    pub name: &'static str,
    /// The first field, so that it ends before its files are removed.
    running: Option<Running>,
    pub machine: Machine,
    pub place: Place,
    pub form: Form,
    /// As OpenSSL's client calls it.
    pub starttls: Option<&'static str>,
    pub has_preset: bool,
    /// Of the certificate that is on disk.
    pub fingerprint: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    /// A network of its own, and another directory mounted on `/etc/tls`.
    Mounts,
    /// A network, process IDs and a root of its own, which is `/image`.
    Root,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Pair,
    /// The key follows the certificate.
    Combined,
    Keystore,
}

impl Server {
    pub fn new(name: &'static str, place: Place, form: Form) -> Self {
        let (machine, fingerprint) = (Machine::new(), String::new());
        let mut server = Self {
            name,
            running: None,
            machine,
            place,
            form,
            starttls: None,
            has_preset: true,
            fingerprint,
        };
        server.renew();
        server
    }

    /// The path of its certificate, as it sees it.
    pub fn file(&self) -> PathBuf {
        self.machine.path(if self.form == Form::Keystore {
            "/etc/app/server.p12"
        } else {
            "/etc/tls/tls.crt"
        })
    }

    /// A container's path holds another certificate on the host, with the same names and issuer.
    pub fn renew(&mut self) {
        let machine = &self.machine;
        let directory = match self.place {
            Place::Host => "/etc/tls".to_owned(),
            Place::Mounts => "/volume".to_owned(),
            Place::Root => format!("/image{}", machine.path("/etc/tls").display()),
        };
        if self.place != Place::Host {
            machine.renew();
        }
        let pair = machine.ca.issue();
        let pair = match self.form {
            Form::Pair => machine.install(&directory, pair, NOBODY),
            Form::Combined => {
                machine.write_exactly(
                    &format!("{directory}/tls.crt"),
                    &(pair.cert.clone() + &pair.key),
                );
                pair
            }
            Form::Keystore => machine.renew_keystore("p12", "server"),
        };
        self.fingerprint = fingerprint(&pair.der);
    }

    /// Puts a pair for another name in a directory of the host.
    pub fn add_site(&self, name: &str) -> Pair {
        let pair = self.machine.ca.issue_with(params(name, &[name]));
        writers::write_pair(&self.machine.path(&format!("/etc/{name}")), &pair);
        pair
    }

    pub fn start(mut self, line: &str) -> Self {
        let machine = &self.machine;
        let (flags, preparation) = match self.place {
            Place::Host => {
                self.running = Some(machine.start(line));
                return self;
            }
            Place::Mounts => ("", machine.localise("mount -n --bind volume /etc/tls")),
            Place::Root => ("--pid --kill-child", OWN_ROOT.to_owned()),
        };
        let script = format!("ip link set lo up\n{preparation}\nexec {}", machine.localise(line));
        machine.write_exactly("/container", &script);
        self.running =
            Some(machine.start(&format!("unshare --mount --net {flags} sh -e container")));
        self
    }

    /// The fingerprint of what it serves, by OpenSSL's client.
    pub fn served(&mut self) -> String {
        let running = self.running.as_mut().unwrap();
        let mut client = Command::new("nsenter");
        client.args(["--net", "--target", &running.pid().to_string(), "openssl", "s_client"]);
        client.args(["-connect", &format!("127.0.0.1:{}", self.machine.port)]);
        client.args(["-servername", "localhost"]).stdin(Stdio::null());
        client.args(self.starttls.iter().flat_map(|protocol| ["-starttls", protocol]));
        wait_for(&format!("a certificate from {}", self.name), || {
            assert!(running.is_running(), "{} has exited", self.name);
            Some(fingerprint(
                &CertificateDer::from_pem_slice(&client.output().unwrap().stdout).ok()?,
            ))
        })
    }

    pub fn pid(&self) -> u32 {
        self.running.as_ref().unwrap().pid()
    }

    pub fn log(&self) -> String {
        let file = fs::read_to_string(self.machine.path("/var/log/mail.log")).unwrap_or_default();
        self.running.as_ref().unwrap().output() + &file
    }
}

pub fn fingerprint(der: &[u8]) -> String {
    CertificateInfo::from_der(der).unwrap().fingerprint
}

/// The programs are the host's, and all else is the image's.
const OWN_ROOT: &str = "mount -n --bind image image; cd image
    mkdir -p usr dev proc etc run tmp old
    mount -n --bind -o ro /usr usr; mount -n --rbind /dev dev; mount -nt proc proc proc
    for name in bin sbin lib lib64; do ln -s usr/$name $name; done
    cp /etc/passwd /etc/group etc
    pivot_root . old; cd /; umount -nl old";
