//! The host names and addresses of certificates, matched as a client does.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    /// In lower case, and without a final dot. It may start with `*.`.
    Host(String),
    Address(IpAddr),
}

impl Name {
    /// Reads what a user wrote. An IPv6 address may be in brackets.
    pub fn parse(text: &str) -> Self {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        bare.unwrap_or(text).parse().map_or_else(|_| Self::host(text), Self::Address)
    }

    pub(super) fn host(text: &str) -> Self {
        Self::Host(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => host.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// The names of one or more certificates.
pub(crate) struct Names(HashSet<Name>);

impl Names {
    /// A wildcard stands for exactly one label.
    pub fn cover(&self, name: &Name) -> bool {
        let wildcard = || match name {
            Name::Host(host) => Some(Name::Host(format!("*.{}", host.split_once('.')?.1))),
            Name::Address(_) => None,
        };
        self.0.contains(name) || wildcard().is_some_and(|wildcard| self.0.contains(&wildcard))
    }
}

impl FromIterator<Name> for Names {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        Self(names.into_iter().collect())
    }
}
