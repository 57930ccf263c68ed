//! Probes for the files that a component reads again by itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use afresh_core::{Digest, Root, Version};
use afresh_engine::net::prometheus::samples;
use afresh_engine::probe::tls::TlsProbe;
use afresh_engine::probe::{Answer, Question, Verify};
use async_trait::async_trait;

use super::checks::GroupCheck;
use crate::contents;
use crate::discovery::{File, Manifest, endpoints};
use crate::knowledge::Proof;
use crate::state::ServiceFiles;

#[async_trait(?Send)]
impl Verify for GroupCheck {
    fn describe(&self) -> String {
        format!("see whether {} is in use", self.group.describe())
    }

    async fn verify(&self, question: &Question) -> Answer {
        let Question { version, process, .. } = question;
        let (title, files) = (&self.service.title, self.group.describe());
        let Some(process) = process else { return Answer::Silent };
        let answer = match self.group.proof() {
            Some(Proof::Served | Proof::ServedByName | Proof::ServedToPeers) => {
                self.by_handshake(question).await
            }
            // The metrics are large, and say nothing of files that the process started with.
            Some(Proof::Metrics(config)) if version.modified() >= process.started_at() => {
                self.by_metrics(version, config).await
            }
            _ => Answer::Unknown(format!(
                "{title} reads {files} again by itself, and nothing shows when"
            )),
        };
        let on_host =
            |it: &File| Some(version.files().find(|file| file.path() == it.host)?.bytes_digest());
        let wanted = Vec::from_iter(self.group.files.iter().map(|it| (it.clone(), on_host(it))));
        let root = format!("/proc/{}/root", process.pid());
        let is_pinned = self.service.on_disk(move |ServiceFiles { plan, .. }| {
            wanted
                .iter()
                .any(|(it, hash)| is_pinned(&plan.manifest, &root, it, *hash) == Some(true))
        });
        match is_pinned.await && !matches!(answer, Answer::Refused(_)) {
            true => Answer::Mismatch(format!(
                "{files} was replaced, and the mount in {title} still leads to the old one"
            )),
            false => answer,
        }
    }
}

impl GroupCheck {
    async fn by_handshake(&self, question: &Question) -> Answer {
        let (manifest, proof) = (&self.service.plan().manifest, self.group.proof());
        let endpoint = match proof {
            Some(Proof::ServedToPeers) => endpoints::first_url(manifest, "listen-peer-urls"),
            _ => endpoints::serving(manifest),
        };
        let Some(endpoint) = endpoint.filter(|endpoint| endpoint.tls) else {
            return Answer::Unknown(format!("the TLS port of {} is not known", self.service.title));
        };
        let sni = match proof {
            Some(Proof::ServedByName) => self.group.server_name.as_ref(),
            _ => Some(&endpoint.address.host),
        };
        let (sni, timeout) = (sni.map(|it| it.replace('*', "afresh")), Duration::from_secs(5));
        TlsProbe { address: endpoint.address, starttls: None, sni, timeout }.verify(question).await
    }

    async fn by_metrics(&self, version: &Version, config: &str) -> Answer {
        let (file, title) = (self.group.describe(), &self.service.title);
        let metrics = match endpoints::serving(&self.service.plan().manifest) {
            Some(server) => self.service.node.api.get(&server, "/metrics").await,
            None => Err("its port is not known".to_owned()),
        };
        let Some(config_file) = version.files().next() else { return Answer::Silent };
        let digest = config_file.digest();
        match metrics.map(|metrics| reload_outcome(&metrics, config, digest, version.modified())) {
            Ok(Reload::Done) => Answer::Match,
            Ok(Reload::Failed) => {
                Answer::Refused(format!("{title} refused to reload {file}; see its log"))
            }
            // An edit that leaves the meaning of this one config alone moves no metric.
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

/// A mount keeps the inode that it was made from, whatever takes that one's place on the host.
fn is_pinned(manifest: &Manifest, root: &str, file: &File, wanted: Option<Digest>) -> Option<bool> {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let mount = manifest.mount_of(&file.inside)?;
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

/// The hash exists since 1.34. Before that, there are only the times of the last attempts.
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
