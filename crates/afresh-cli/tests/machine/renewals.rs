//! New certificates, in the forms that servers read and in some that they refuse.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use afresh_testkit::pki::Pair;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Machine, NOBODY};

impl Machine {
    /// Puts a new pair in `/etc/tls`.
    pub fn renew(&self) -> Pair {
        self.install("/etc/tls", self.ca.issue(), NOBODY)
    }

    /// Puts a pair in `dir`, with a key that only `owner` can read.
    pub fn install(&self, dir: &str, pair: Pair, owner: u32) -> Pair {
        self.write_exactly("/next.key", &pair.key);
        fs::set_permissions(self.path("/next.key"), fs::Permissions::from_mode(0o600)).unwrap();
        chown(self.path("/next.key"), Some(owner), None).unwrap();
        fs::create_dir_all(self.path(dir)).unwrap();
        fs::rename(self.path("/next.key"), self.path(dir).join("tls.key")).unwrap();
        self.write_exactly(&format!("{dir}/tls.crt"), &pair.cert);
        pair
    }

    /// A pair that matches, with a key that is too short for OpenSSL's usual security level.
    pub fn weak_pair(&self) -> Pair {
        self.write_exactly("/ca.crt", &self.ca.pem);
        self.write_exactly("/ca.key", &self.ca.issuer.key().serialize_pem());
        let cert = self.run(
            "openssl req -x509 -newkey rsa:1024 -nodes -keyout weak.key -CA ca.crt -CAkey ca.key \
             -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
             -addext basicConstraints=CA:false",
        );
        pair_of(cert, self.read("/weak.key"))
    }

    /// Puts a new pair in `/etc/app/server.p12` or `.jks`, and the password beside it.
    pub fn renew_keystore(&self, extension: &str, alias: &str) -> Pair {
        let pair = self.ca.issue();
        self.write_exactly("/next.pem", &format!("{}{}{}", pair.key, pair.cert, self.ca.pem));
        self.write_exactly("/etc/app/password", "changeit");
        self.run(&format!(
            "openssl pkcs12 -export -in next.pem -name {alias} -passout pass:changeit -out next.p12"
        ));
        if extension == "jks" {
            self.run(
                "keytool -importkeystore -srckeystore next.p12 -srcstorepass changeit \
                 -destkeystore next.jks -deststorepass changeit -deststoretype JKS",
            );
        }
        self.run(&format!("mv next.{extension} /etc/app/server.{extension}"));
        pair
    }
}

pub fn pair_of(cert: String, key: String) -> Pair {
    Pair { der: CertificateDer::from_pem_slice(cert.as_bytes()).unwrap().to_vec(), cert, key }
}
