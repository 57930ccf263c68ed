//! With real servers and no `exec:` probe, a good change ends `current` and a refused one `stale`.

mod certbot;
mod databases;
mod fallback;
mod java;
#[path = "../machine/mod.rs"]
mod machine;
mod mail;
mod mutual_tls;
mod prometheus;
mod workers;

/// The pair that [`machine::Machine::renew`] replaces.
const PAIR: &str = "--cert /etc/tls/tls.crt --key /etc/tls/tls.key";
/// A good reload that outlasts this limit is tried again, and still ends `current`.
const QUICK: &str = "--min-interval 0s --min-healthy 500ms --timeout 3s";
/// Here it would be taken back, so the limit has room for a busy machine.
const STAGED: &str = "--min-interval 0s --min-healthy 500ms --timeout 10s";
