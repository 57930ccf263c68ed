//! The library, through its public API.

mod bearer;
mod derived;
mod examples;
mod frameworks;
mod kube;
mod live;
mod memory;
mod optional;
mod static_tls;
mod status;
mod subscription;
mod support;
mod tls_client;
mod tls_server;
