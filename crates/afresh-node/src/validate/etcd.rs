//! The variables that etcd takes for its flags.

use afresh_engine::duration;

use super::field::Checked;
use crate::discovery::Flags;
use crate::host::environment_file;

/// etcd only warns of a variable that it does not know, and exits on a value that it cannot parse.
pub fn check_environment(bytes: &[u8]) -> Checked {
    let mut flags = Flags::default();
    for (name, value) in environment_file::parse(bytes) {
        flags.push_etcd_variable(&name, &value);
    }
    for (names, fits, expected) in TYPES {
        let is_wrong = |name: &&str| flags.value(name).is_some_and(|value| !fits(value));
        if let Some(name) = names.split_whitespace().find(is_wrong) {
            bail!("ETCD_{} must be {expected}", name.to_uppercase().replace('-', "_"));
        }
    }
    let number = |name| flags.value(name)?.parse::<u64>().ok();
    if let Some((beat, election)) = number("heartbeat-interval").zip(number("election-timeout")) {
        ensure!(
            election / 5 >= beat,
            "ETCD_ELECTION_TIMEOUT must be at least five times ETCD_HEARTBEAT_INTERVAL"
        );
    }
    Ok(())
}

/// Go also reads `0x10` and `1_000`.
fn is_number(text: &str) -> bool {
    text.replace('_', "").parse::<i128>().is_ok() || text.starts_with("0x")
}

fn is_switch(text: &str) -> bool {
    "1 t T true True TRUE 0 f F false False FALSE".split(' ').any(|it| it == text)
}

fn are_urls(list: &str) -> bool {
    list.split(',').all(|url| match url.trim().to_lowercase().split_once("://") {
        Some(("http" | "https", address)) => address.contains(':') && !address.contains('/'),
        Some((scheme, _)) => scheme.starts_with("unix"),
        None => url.starts_with("unix"),
    })
}

/// Flag names, a check of their values, and a description of what the check expects.
type Type = (&'static str, fn(&str) -> bool, &'static str);

const TYPES: [Type; 4] = [
    (
        "snapshot-count heartbeat-interval election-timeout max-snapshots max-wals max-txn-ops \
         quota-backend-bytes backend-batch-limit max-request-bytes bcrypt-cost auth-token-ttl",
        is_number,
        "a whole number, with no unit or comment after it",
    ),
    (
        "client-cert-auth peer-client-cert-auth auto-tls peer-auto-tls enable-pprof pre-vote \
         strict-reconfig-check force-new-cluster initial-election-tick-advance",
        is_switch,
        "true or false",
    ),
    (
        "backend-batch-interval grpc-keepalive-min-time grpc-keepalive-interval grpc-keepalive-timeout",
        |text| duration::seconds(text).is_some(),
        "a duration with a unit, such as 30s",
    ),
    (
        "listen-peer-urls listen-client-urls listen-metrics-urls advertise-client-urls \
         initial-advertise-peer-urls",
        are_urls,
        "URLs such as https://HOST:PORT, with no path",
    ),
];
