//! Access to the node: processes, the kubelet's files, systemd, file edits and locks.

pub mod address;
pub mod annotate;
pub mod environment_file;
pub mod kubelet;
pub mod lock;
pub mod processes;
pub mod replace;
pub mod systemd;
