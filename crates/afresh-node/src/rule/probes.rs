//! Probes for the files that a component reads again by itself.

use std::cell::{Cell, RefCell};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use afresh_core::{CertificateKind, Digest, Root, Version};
use afresh_engine::deadline::within;
use afresh_engine::net::prometheus::samples;
use afresh_engine::net::tls;
use afresh_engine::probe::tls::TlsProbe;
use afresh_engine::probe::{Answer, Question, Verify};
use async_trait::async_trait;

use super::reads::ReadWatch;
use crate::contents;
use crate::discovery::{File, Group, Program, endpoints};
use crate::knowledge::{ReloadProof, When};
use crate::service::Service;
use crate::state::ServiceFiles;

pub struct GroupProbe {
    service: Rc<Service>,
    group: Group,
    proof: ReloadProof,
    reads: ReadWatch,
    /// The server's PID, and the CA names that it last sent in a certificate request.
    authorities: RefCell<Option<(u32, Vec<Digest>)>>,
    /// The version for which the API server was last made to connect to etcd.
    prompted: Cell<Option<Digest>>,
}

#[async_trait(?Send)]
impl Verify for GroupProbe {
    fn describe(&self) -> String {
        format!("see whether {} is in use", self.group.describe())
    }

    async fn verify(&self, question: &Question) -> Answer {
        let Question { version, process, .. } = question;
        let (title, files) = (&self.service.title, self.group.describe());
        let Some(process) = process else { return Answer::Silent };
        // The files that the process started with need no proof.
        let is_newer = version.modified() >= process.started_at();
        let answer = match self.proof {
            ReloadProof::Served | ReloadProof::ServedByName | ReloadProof::ServedToPeers => {
                self.by_handshake(question).await
            }
            ReloadProof::Metrics(config) if is_newer => self.by_metrics(version, config).await,
            ReloadProof::Metrics(_) => Answer::Unknown(format!("{title} has started with {files}")),
            ReloadProof::Read(when) => self.by_reads(version, when, is_newer).await,
            ReloadProof::ClientCa => {
                let by_reads = self.by_reads(version, When::AtOnce, is_newer).await;
                self.by_names(version, process.pid(), is_newer).await.unwrap_or(by_reads)
            }
        };
        let on_host =
            |it: &File| Some(version.files().find(|file| file.path() == it.host)?.bytes_digest());
        let wanted = Vec::from_iter(self.group.files.iter().map(|it| (it.clone(), on_host(it))));
        let root = format!("/proc/{}/root", process.pid());
        let is_pinned = self.service.on_disk(move |ServiceFiles { plan, .. }| {
            wanted
                .iter()
                .any(|(it, hash)| is_pinned(plan.program(), &root, it, *hash) == Some(true))
        });
        match is_pinned.await && !matches!(answer, Answer::Refused(_)) {
            true => Answer::Mismatch(format!(
                "{files} was replaced, and the mount in {title} still leads to the old one"
            )),
            false => answer,
        }
    }
}

impl GroupProbe {
    pub fn of(service: &Rc<Service>, group: &Group) -> Option<Self> {
        let (service, group, proof) = (service.clone(), group.clone(), group.probe()?);
        let (reads, authorities, prompted) = Default::default();
        Some(Self { service, group, proof, reads, authorities, prompted })
    }

    async fn by_reads(&self, version: &Version, when: When, is_newer: bool) -> Answer {
        let were_read = || self.reads.were_read(self.group.paths().map(Path::to_owned).collect());
        let mut is_read = were_read().await;
        if !is_read
            && is_newer
            && when == When::PerEtcdConnection
            && self.prompted.replace(Some(version.digest())) != Some(version.digest())
        {
            is_read = self.metrics().await.is_ok() && were_read().await;
        }
        if is_read && is_newer {
            return Answer::Read;
        }
        let (title, files) = (&self.service.title, self.group.describe());
        let when = match when {
            When::AtOnce => "as soon as there is a change",
            When::Periodically => "within five minutes of a change, if it is in use",
            When::PerConnection => "for each new connection",
            When::PerEtcdConnection => "for each new connection to etcd",
        };
        Answer::Unknown(format!(
            "{title} reads {files} again by itself {when}, so it needs no restart; afresh has not \
             seen that read, and nothing else can show it"
        ))
    }

    /// The server sends the CA names of all its bundles together. So the only evidence is a name
    /// that is missing, or that was missing at the previous check.
    async fn by_names(&self, version: &Version, pid: u32, is_newer: bool) -> Option<Answer> {
        let address = endpoints::serving(self.service.plan().running())?.address;
        let shown = within(TIMEOUT, tls::handshake(&address, None, None, None)).await?.ok()?;
        let asked = Vec::from_iter(shown.client_authorities?.iter().map(|name| Digest::of(name)));
        let before = self.authorities.replace(Some((pid, asked.clone())));
        let facts =
            version.certificate_facts().first().filter(|_| is_newer && !asked.is_empty())?;
        let CertificateKind::Bundle { names, .. } = &facts.kind else { return None };
        let lacks_one = |asked: &[Digest]| names.iter().any(|name| !asked.contains(name));
        if lacks_one(&asked) {
            let (title, file) = (&self.service.title, self.group.describe());
            return Some(Answer::Mismatch(format!(
                "{title} does not ask clients for all CAs of {file}"
            )));
        }
        before.filter(|(of, before)| *of == pid && lacks_one(before)).map(|_| Answer::Match)
    }

    async fn metrics(&self) -> Result<String, String> {
        let server = endpoints::serving(self.service.plan().running());
        self.service.node.api.get(&server.ok_or("its port is not known")?, "/metrics").await
    }

    async fn by_handshake(&self, question: &Question) -> Answer {
        let plan = self.service.plan();
        let endpoint = match self.proof {
            ReloadProof::ServedToPeers => endpoints::first_url(plan.running(), "listen-peer-urls"),
            _ => endpoints::serving(plan.running()),
        };
        let Some(endpoint) = endpoint.filter(|endpoint| endpoint.tls) else {
            return Answer::Unknown(format!("the TLS port of {} is not known", self.service.title));
        };
        let sni = match self.proof {
            ReloadProof::ServedByName => self.group.server_name.as_ref(),
            _ => Some(&endpoint.address.host),
        };
        let (sni, timeout) = (sni.map(|it| it.replace('*', "afresh")), TIMEOUT);
        TlsProbe { address: endpoint.address, starttls: None, sni, timeout }.verify(question).await
    }

    async fn by_metrics(&self, version: &Version, config: &str) -> Answer {
        let (file, title) = (self.group.describe(), &self.service.title);
        let metrics = self.metrics().await;
        let Some(config_file) = version.files().next() else { return Answer::Silent };
        let digest = config_file.digest();
        match metrics.map(|metrics| reload_outcome(&metrics, config, digest, version.modified())) {
            Ok(Reload::Done) => Answer::Match,
            Ok(Reload::Failed) => {
                Answer::Refused(format!("{title} refused to reload {file}; see its log"))
            }
            // An edit that does not change the meaning of the authorization config updates no
            // metric.
            Ok(Reload::OtherVersion) if config != "authorization" => {
                Answer::Mismatch(format!("{title} has not reloaded {file}"))
            }
            Ok(_) => Answer::Unknown(format!("the metrics of {title} show no reload of {file}")),
            Err(cause) => {
                Answer::Unknown(format!("cannot tell whether {title} has reloaded {file}: {cause}"))
            }
        }
    }
}

/// Whether the container still sees the old file. A bind mount keeps its original inode when the
/// file is replaced on the host.
fn is_pinned(program: &Program, root: &str, file: &File, wanted: Option<Digest>) -> Option<bool> {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let mount = program.mount_of(&file.inside)?;
    let mounted = inode(&Path::new(root).join(mount.inside.strip_prefix("/").ok()?))?;
    let spec = contents::spec_in(Root::open(root).ok()?, &file.inside);
    let seen = contents::read_spec(&spec).ok()?.files().next()?.digest();
    Some(mounted != inode(mount.host.as_ref()?)? && seen != wanted?)
}

#[derive(Debug, PartialEq)]
enum Reload {
    Done,
    Failed,
    OtherVersion,
    NoSign,
}

/// The hash metric exists since 1.34. Earlier releases report only the times of the last reload
/// attempts.
fn reload_outcome(metrics: &str, config: &str, digest: Digest, modified: SystemTime) -> Reload {
    let [info, times] = ["last_config_info", "automatic_reload_last_timestamp_seconds"]
        .map(|suffix| format!("apiserver_{config}_config_controller_{suffix}"));
    let modified = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let last = |status: &str| samples(metrics, &times).find(|(labels, _)| labels.contains(status));
    let since_change = |status| last(status).map(|(_, time)| time).filter(|&time| time >= modified);
    let hash = format!("hash=\"sha256:{}\"", digest.expose_hex());
    let has_hash = samples(metrics, &info).next().is_some();
    let (success, failure) = (since_change("\"success\""), since_change("\"failure\""));
    if samples(metrics, &info).any(|(labels, _)| labels.contains(&hash)) {
        Reload::Done
    } else if failure > success {
        Reload::Failed
    } else if has_hash {
        Reload::OtherVersion
    } else if success.is_some() {
        Reload::Done
    } else {
        Reload::NoSign
    }
}

const TIMEOUT: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_without_a_hash_are_judged_by_the_time_of_the_last_attempt() {
        let outcome = |attempts: &[(&str, u32)]| {
            let name =
                "apiserver_encryption_config_controller_automatic_reload_last_timestamp_seconds";
            let lines = attempts
                .iter()
                .map(|(status, time)| format!("{name}{{status=\"{status}\"}} {time}\n"));
            let modified = UNIX_EPOCH + Duration::from_secs(100);
            reload_outcome(&lines.collect::<String>(), "encryption", Digest::of(b""), modified)
        };
        assert_eq!(outcome(&[]), Reload::NoSign);
        assert_eq!(outcome(&[("success", 90), ("failure", 95)]), Reload::NoSign);
        assert_eq!(outcome(&[("success", 90), ("failure", 105)]), Reload::Failed);
        assert_eq!(outcome(&[("success", 110), ("failure", 105)]), Reload::Done);
    }
}
