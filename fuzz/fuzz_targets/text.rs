//! The binary's own parsers: manifests and their edit, control-plane configs, URLs and durations.

#![no_main]

use std::path::Path;

use afresh_engine::{duration, net};
use afresh_node::discovery::{Flags, Manifest, endpoints};
use afresh_node::host::annotate::{KEY, annotate};
use afresh_node::knowledge::{Kind, Release};

/// afresh catches the YAML parser's panics, which libFuzzer's hook would turn into aborts.
fn excuse_the_parser() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("libyaml-safer")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: excuse_the_parser(), |bytes: &[u8]| {
    if let Ok(mut before) = Manifest::parse(Path::new("pod.yaml"), bytes) {
        endpoints::health(&before.program);
        if let Some(edited) = annotate(bytes, "1-2") {
            let after = Manifest::parse(Path::new("pod.yaml"), &edited).unwrap();
            before.annotations.insert(KEY.to_owned(), "1-2".to_owned());
            assert!(before == after);
        }
    }
    for kind in [
        Kind::AuditPolicy,
        Kind::Admission,
        Kind::Authentication,
        Kind::Authorization,
        Kind::Egress,
        Kind::Encryption,
        Kind::SchedulerConfig,
        Kind::Kubeconfig,
        Kind::Environment { is_optional: true },
        Kind::Pair,
        Kind::ServiceAccountPublicKeys,
        Kind::TokenTable,
    ] {
        let _ = afresh_node::validate::check(kind, &[bytes], Some(Release(1, 34)), &Flags::default());
    }
    if let Ok(text) = str::from_utf8(bytes) {
        net::prometheus::samples(text, "a").count();
        if let Ok(url) = text.parse::<net::Url>() {
            assert!(!url.to_string().contains(['@', '?']));
        }
        if let Ok(parsed) = duration::parse(text) {
            assert!(duration::parse(&duration::format(parsed)).is_ok());
        }
    }
});
