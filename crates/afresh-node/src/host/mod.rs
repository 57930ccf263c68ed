//! The node itself: its processes, its kubelet's traces, its systemd, its files and its locks.

pub mod address;
pub mod annotate;
pub mod environment_file;
pub mod kubelet;
pub mod lock;
pub mod processes;
pub mod replace;
pub mod systemd;
