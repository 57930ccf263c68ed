//! `afresh run`, `watch` and `drill` with real servers, and in surroundings that need real tools.

mod bad_versions;
mod clock;
mod drill;
mod escape;
mod load;
#[path = "../mounts/mod.rs"]
mod mounts;
mod namespaces;
mod operator;
#[path = "../reader/mod.rs"]
mod reader;
mod reload_url;
#[path = "../scene/mod.rs"]
mod scene;
mod sites;
mod stage;
mod surroundings;
