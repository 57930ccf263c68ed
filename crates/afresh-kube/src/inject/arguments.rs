//! Builds afresh's command line in the pod. A sidecar with bad arguments would keep the pod from
//! starting, so they are parsed and checked here in the same way as in the pod.

use std::net::SocketAddr;
use std::path::Path;

use afresh_engine::failure::Failure;
use afresh_engine::options::{Reporting, RunOptions, WatchRule, errors};
use clap::{Args, Command, FromArgMatches};
use serde_json::Value;

use super::request::{Action, Request};
use super::{HOME, SOURCES, STAGE};
use crate::annotations::{ARGS, INJECT};
use crate::yaml::{items, text};

pub struct Arguments {
    /// The arguments from `watch` or `run` on, without the wrapped command, escaped for the
    /// kubelet's expansion.
    pub words: Vec<String>,
    pub status_port: u16,
    pub drains: bool,
    pub lease: Option<String>,
    pub uses_api: bool,
}

impl Arguments {
    pub fn new(template: &Value, request: &Request, workload: &str) -> Result<Self, String> {
        let spec = &template["spec"];
        let container = &spec["containers"][request.index];
        let is_asked = ["--restart", "--exit", "--env-file"].iter().any(|flag| request.has(flag));
        let restarts = is_asked || matches!(request.action, Action::Restart);

        let mut words = vec![format!("--file={SOURCES}")];
        if request.is_staged {
            words.push(format!("--stage={STAGE}"));
            words.extend(
                request.volumes.iter().map(|it| format!("--stage-link={}={}", it.name, it.path)),
            );
        }
        if !request.is_wrapper && !request.has("--pid-file") && !request.has("--pid") {
            words.push(format!("--container={}", request.name));
        }
        words.extend(match request.action {
            Action::Preset(preset) => Some(format!("--preset={}", preset.name)),
            Action::Signal(signal) => Some(format!("--signal={signal}")),
            Action::Restart => (!is_asked).then(|| "--restart".to_owned()),
        });
        if restarts {
            words.extend(restart_defaults(spec, container, request, workload)?);
        }
        let own = words.len();
        words.extend(with_source_paths(request));

        let (reporting, drains, lease) =
            parse(&words, request).map_err(|cause| format!("{ARGS}: {cause}"))?;
        let status_port = status_port(spec, &reporting)?;
        let uses_api = lease.is_some() || reporting.kube_events;
        ensure!(
            !uses_api || spec["automountServiceAccountToken"] != false,
            "--lease and --kube-events need the API, and automountServiceAccountToken is false; \
             remove that, or use afresh/roll on the workload"
        );
        // The kubelet expands `$(NAME)` in a command.
        for (index, word) in words.iter_mut().enumerate() {
            *word = word.replace('$', "$$");
            if index < own {
                *word = word.replacen(ANY_POD, &format!("//[$({POD_IP})]"), 1);
            }
        }
        words.insert(0, if request.is_wrapper { "run" } else { "watch" }.to_owned());
        Ok(Self { words, status_port, drains, lease, uses_api })
    }
}

/// The words of `afresh/args`, with paths that afresh reads at start-up redirected to the source
/// volumes. The linked directories are still empty then.
fn with_source_paths(request: &Request) -> Vec<String> {
    let in_source = |path: &str| {
        let holders = request
            .volumes
            .iter()
            .filter_map(|it| Some((Path::new(path).strip_prefix(&it.path).ok()?, it)));
        let (rest, volume) = holders.min_by_key(|(rest, _)| rest.as_os_str().len())?;
        Some(Path::new(SOURCES).join(&volume.name).join(rest).display().to_string())
    };
    let names_source =
        |flag: &str| ["--require-issuer", "--password-file", "--env-file"].contains(&flag);
    let before = std::iter::once("").chain(request.words.iter().map(String::as_str));
    let rewrite = |(word, before): (&String, &str)| {
        let new = match word.split_once('=') {
            Some((flag, path)) if names_source(flag) => {
                in_source(path).map(|it| format!("{flag}={it}"))
            }
            _ => names_source(before).then(|| in_source(word)).flatten(),
        };
        new.unwrap_or_else(|| word.clone())
    };
    request.words.iter().zip(before).map(rewrite).collect()
}

/// Default flags that restart one replica at a time, and drain it first.
fn restart_defaults(
    spec: &Value,
    container: &Value,
    request: &Request,
    workload: &str,
) -> Result<Vec<String>, String> {
    let policy = container["restartPolicy"].as_str().or(spec["restartPolicy"].as_str());
    ensure!(
        request.is_wrapper || matches!(policy, None | Some("Always")),
        "the kubelet would not start the container again, as restartPolicy is not Always; set {INJECT}: wrapper"
    );
    let mut words = Vec::new();
    if !request.has("--ready") {
        let probe = ready_probe(container).ok_or_else(|| {
            format!(
                "a restart needs a sign of readiness; give the container a port, or set {ARGS}: \
                 --ready=exec:CMD, or use afresh/roll on the workload"
            )
        })?;
        words.push(format!("--ready={probe}"));
    }
    let stem = workload.get(..LONGEST_STEM).unwrap_or(workload);
    let lease = format!("afresh-{stem}");
    let grace = spec["terminationGracePeriodSeconds"].as_u64();
    let defaults = [
        Some(format!("--lease={}", lease.trim_end_matches(['-', '.']))),
        (!request.has("--overlap")).then(|| "--drain=5s".to_owned()),
        grace.filter(|&seconds| seconds != 30).map(|seconds| format!("--grace={seconds}s")),
        Some("--kube-events".to_owned()),
    ];
    let is_open = |word: &String| !request.has(word.split('=').next().unwrap_or_default());
    words.extend(defaults.into_iter().flatten().filter(is_open));
    Ok(words)
}

/// The `--ready` probe closest to the container's own readiness probe, at the same address.
fn ready_probe(container: &Value) -> Option<String> {
    let ports = items(&container["ports"]);
    let number = |port: &Value| {
        let named = || ports.iter().find(|it| port.is_string() && it["name"] == *port);
        port.as_u64().or_else(|| named()?["containerPort"].as_u64())
    };
    let (probe, http) = (&container["readinessProbe"], &container["readinessProbe"]["httpGet"]);
    if let Some(port) = number(&http["port"]).filter(|_| items(&http["httpHeaders"]).is_empty()) {
        let scheme = http["scheme"].as_str().unwrap_or("http").to_lowercase();
        let path = text(&http["path"]).trim_start_matches('/');
        return Some(format!("{scheme}:{ANY_POD}:{port}/{path}"));
    }
    let probed = ["httpGet", "tcpSocket", "grpc"].iter().find_map(|it| number(&probe[it]["port"]));
    let is_tcp = |port: &&Value| matches!(text(&port["protocol"]), "" | "TCP");
    let port = probed.or_else(|| ports.iter().find(is_tcp)?["containerPort"].as_u64())?;
    Some(format!("tcp:{ANY_POD}:{port}"))
}

/// Returns the reporting options, whether the rule drains, and the name of its Lease.
fn parse(
    words: &[String],
    request: &Request,
) -> Result<(Reporting, bool, Option<String>), Failure> {
    let is_wrapper = request.is_wrapper;
    ensure!(words.iter().all(|word| word != "--"), "give flags only, with no `--`");
    // Reject host names first. The parser would resolve them, and the webhook must not wait for
    // DNS.
    let joined = words.windows(2).map(|pair| (&*pair[0], &*pair[1]));
    for (flag, value) in joined.chain(words.iter().filter_map(|word| word.split_once('='))) {
        match flag {
            "--status-addr" => {
                ensure!(value.starts_with(':'), "give {flag} as :PORT, for the kubelet to reach it")
            }
            "--listen" => ensure!(
                value.starts_with(':') || value.parse::<SocketAddr>().is_ok(),
                "give {flag} as :PORT or IP:PORT"
            ),
            _ => {}
        }
    }
    let rule = if is_wrapper { RunOptions::augment_args } else { WatchRule::augment_args };
    let command = Reporting::augment_args(rule(Command::new("afresh")));
    // Ignore this process's environment variables: the pod has different ones.
    let command =
        command.mut_args(|arg| arg.env(None)).no_binary_name(true).disable_help_flag(true);
    let wrapped = ["--", "program"].into_iter().filter(|_| is_wrapper);
    let matches = command.try_get_matches_from(words.iter().map(String::as_str).chain(wrapped));
    let matches = matches.map_err(errors::one_line)?;
    let (files, actions, pacing) = if is_wrapper {
        let options = RunOptions::from_arg_matches(&matches).map_err(errors::one_line)?;
        options.check().map(|()| (options.files, options.actions, options.pacing))?
    } else {
        let options = WatchRule::from_arg_matches(&matches).map_err(errors::one_line)?;
        options.check().map(|()| (options.files, options.actions, options.pacing))?
    };
    let named = [&files.file[1..], &files.cert, &files.key, &files.ca, &files.token_file];
    for path in named.into_iter().flatten() {
        let mut followed = request.volumes.iter().map(|it| it.path.as_str()).chain([HOME]);
        let overlaps = |mount: &str| path.starts_with(mount) || Path::new(mount).starts_with(path);
        ensure!(
            !followed.any(overlaps),
            "the volumes are followed already; leave {} out",
            path.display()
        );
    }
    let reporting = Reporting::from_arg_matches(&matches).map_err(errors::one_line)?;
    ensure!(!reporting.dry_run, "--dry-run would keep the pod from starting; leave it out");
    Ok((reporting, actions.drain.is_some(), pacing.lease))
}

fn status_port(spec: &Value, reporting: &Reporting) -> Result<u16, String> {
    let remedy = format!("choose a free one with {ARGS}: --status-addr=:PORT");
    let given = reporting.status_addr.map(|address| address.port());
    ensure!(
        given.is_some() || spec["hostNetwork"] != true,
        "with hostNetwork its status port could be taken on the node; {remedy}"
    );
    let port = given.unwrap_or(DEFAULT_PORT);
    let mut declared = crate::workloads::containers(spec).flat_map(|it| items(&it["ports"]));
    ensure!(
        port != 0 && !declared.any(|it| it["containerPort"] == port),
        "its status port cannot be {port}; {remedy}"
    );
    Ok(port)
}

pub const POD_IP: &str = "AFRESH_POD_IP";
/// A placeholder for the pod's IP in URLs, replaced after parsing. The IP may be IPv4 or IPv6.
const ANY_POD: &str = "//[0.0.0.0]";
const DEFAULT_PORT: u16 = 9779;
/// A Lease's name may have 253 characters.
const LONGEST_STEM: usize = 240;
