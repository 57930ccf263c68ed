//! What is shipped for deployment, checked by the programs that will read it.

mod injection;
mod manifests;
mod static_binary;
