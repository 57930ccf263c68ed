//! The variables that lead an Azure SDK to the endpoint.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;

use secrecy::{ExposeSecret, SecretString};

pub const ENDPOINT: &str = "IDENTITY_ENDPOINT";
pub const SECRET: &str = "IDENTITY_HEADER";
/// After an error of the endpoint, `DefaultAzureCredential` would go on to whoever is logged in to
/// the Azure CLI. This value ends its chain before that, and more SDK releases know it than any other.
pub const CHAIN: (&str, &str) = ("AZURE_TOKEN_CREDENTIALS", "prod");

pub fn url(address: SocketAddr) -> String {
    format!("http://{address}/token")
}

/// What to set or unset for the program, whose environment is otherwise `inherited`.
pub fn of_program(
    address: SocketAddr,
    secret: &SecretString,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> BTreeMap<OsString, Option<OsString>> {
    let inherited = |name| inherited(name).filter(|value| !value.is_empty());
    let mut variables = BTreeMap::from(UNSET.map(|name| (name.into(), None)));
    let mut set = |name: &str, value: OsString| variables.insert(name.into(), Some(value));
    set(ENDPOINT, url(address).into());
    set(SECRET, secret.expose_secret().into());
    // SDKs would send the secret through HTTP_PROXY. They differ on which spelling wins.
    for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
        let ip = OsString::from(address.ip().to_string());
        match inherited(name).or(inherited(other)) {
            Some(all) if all == "*" => set(name, all),
            Some(hosts) => set(name, [hosts, ip].join(",".as_ref())),
            None => set(name, ip),
        };
    }
    if inherited(CHAIN.0).is_none_or(|it| it != "ManagedIdentityCredential") {
        set(CHAIN.0, CHAIN.1.into());
    }
    variables
}

/// With any of these an SDK would sign in by itself, or take the endpoint for another kind.
const UNSET: [&str; 15] = [
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "AZURE_CLIENT_SEND_CERTIFICATE_CHAIN",
    "AZURE_CLIENT_SECRET",
    "AZURE_USERNAME",
    "AZURE_PASSWORD",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_KUBERNETES_TOKEN_PROXY",
    "AZURE_KUBERNETES_SNI_NAME",
    "AZURE_KUBERNETES_CA_FILE",
    "AZURE_KUBERNETES_CA_DATA",
    "IDENTITY_SERVER_THUMBPRINT",
    "IMDS_ENDPOINT",
    "MSI_ENDPOINT",
    "MSI_SECRET",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_added_to_the_hosts_that_either_spelling_exempts() {
        for (inherited, expected) in [
            ([None, Some("")], ["127.0.0.1", "127.0.0.1"]),
            ([Some("a"), None], ["a,127.0.0.1", "a,127.0.0.1"]),
            ([Some("a"), Some("b")], ["a,127.0.0.1", "b,127.0.0.1"]),
            ([None, Some("*")], ["*", "*"]),
        ] {
            let names = ["NO_PROXY", "no_proxy"];
            let lookup = |name: &str| inherited[names.iter().position(|it| *it == name)?];
            let address = "127.0.0.1:1".parse().unwrap();
            let variables = of_program(address, &"s".into(), |it| lookup(it).map(Into::into));
            assert_eq!(names.map(|it| variables[&OsString::from(it)].clone().unwrap()), expected);
        }
    }
}
