//! The configs of the API server's own connections: egress and tracing.

use super::decode::Decoder::{Lenient, Loose};
use super::decode::{Validator, type_of};
use super::field::{Checked, Field, unique};

pub fn check_egress(validator: &mut Validator, config: &Field) -> Checked {
    const KIND: &str = "EgressSelectorConfiguration";
    let rules = |_: &mut Validator, config: &Field| {
        let selections = config.get("egressSelections");
        selections.items().try_for_each(|it| egress_selection(&it))?;
        unique(selections.items().map(|it| it.get("name")))
    };
    match validator.strict_from(32, Loose) {
        // The older decoder checks only the kind, and not the `apiVersion`.
        Loose => {
            ensure!(type_of(config)?.1 == KIND, "kind must be {KIND}");
            validator.of_type(config, &format!("apiserver.k8s.io/v1beta1 {KIND}"), Loose, rules)
        }
        strict => validator.typed(config, &[("", KIND)], strict, rules),
    }
}

fn egress_selection(selection: &Field) -> Checked {
    let name = selection.get("name");
    if !["controlplane", "cluster", "etcd", "master"].contains(&&*name.text().to_lowercase()) {
        bail!("{name} must be one of controlplane, cluster, etcd");
    }
    let protocol = selection.get("connection.proxyProtocol");
    let transport = selection.get("connection.transport");
    let (tcp, uds) = (transport.get("tcp"), transport.get("uds"));
    match (protocol.one_of(&["Direct", "HTTPConnect", "GRPC"])?, tcp.is_set(), uds.is_set()) {
        ("Direct", ..) if transport.is_set() => bail!("{transport} cannot go with Direct"),
        ("Direct", ..) => Ok(()),
        (_, false, true) => uds.get("udsName").required().map(drop),
        ("HTTPConnect", true, false) => egress_proxy(&tcp),
        ("HTTPConnect", ..) => bail!("{transport} must have either tcp or uds"),
        _ => bail!("{transport} must have uds, and no tcp, to go with GRPC"),
    }
}

fn egress_proxy(tcp: &Field) -> Checked {
    let (url, tls) = (tcp.get("url"), tcp.get("tlsConfig"));
    if url.text().starts_with("https://") {
        return ["clientCert", "clientKey"]
            .iter()
            .try_for_each(|it| tls.get(it).required().map(drop));
    }
    ensure!(url.text().starts_with("http://"), "{url} must start with http:// or https://");
    ensure!(!tls.is_set(), "{tls} cannot go with an http:// URL");
    Ok(())
}

pub fn check_tracing(validator: &mut Validator, config: &Field) -> Checked {
    const KIND: &str = "TracingConfiguration";
    let rules = |_: &mut Validator, config: &Field| {
        config.get("samplingRatePerMillion").within(0..=1_000_000)?;
        let endpoint = config.get("endpoint");
        match endpoint.text().to_lowercase().split_once("://") {
            None | Some(("dns" | "unix" | "unix-abstract", _)) => Ok(()),
            Some(_) => bail!("{endpoint} must be HOST:PORT, with no scheme such as http://"),
        }
    };
    let decoder = validator.strict_from(32, Lenient);
    // The component's decoder fills in a missing `apiVersion` or `kind`.
    let (version, kind) = type_of(config)?;
    let or = |given: &'_ str, default: &str| {
        String::from(if given.is_empty() { default } else { given })
    };
    let mut typed = config.value.clone();
    typed["apiVersion"] = or(version, "apiserver.config.k8s.io/v1beta1").into();
    typed["kind"] = or(kind, KIND).into();
    validator.typed(&config.with(&typed), &[("", KIND)], decoder, rules)
}
