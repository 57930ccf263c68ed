//! The node itself: its processes, its kubelet's traces, its files and its locks.

pub mod annotate;
pub mod kubelet;
pub mod lock;
pub mod processes;
pub mod replace;
