//! The binary as a black box: `afresh run`, `afresh watch` and `afresh drill`.

mod alerts;
#[cfg(feature = "azure")]
mod azure;
mod bad_input;
mod chains;
mod check;
mod control;
mod drain;
mod drill;
mod edits;
mod endpoint;
mod environment;
mod evidence;
mod fallback;
mod globs;
mod hooks;
mod init;
mod interface;
mod keystores;
mod leaves;
mod links;
mod loading;
mod manual;
mod many_pairs;
mod outages;
mod pacing;
mod problems;
mod puppet;
#[path = "../reader/mod.rs"]
mod reader;
mod reads;
mod recovery;
mod reload;
mod replacements;
mod restart;
mod rollback;
mod rotations;
#[path = "../scene/mod.rs"]
mod scene;
mod secrets;
mod stage;
mod starttls;
mod startup;
mod state;
#[cfg(feature = "azure")]
#[path = "../tenant/mod.rs"]
mod tenant;
mod terminal;
mod verify;
mod whole_reload;
