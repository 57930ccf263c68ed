//! Files as the real `openssl` and `keytool` write them.

#![cfg(all(feature = "tls", target_os = "linux"))]

mod support;

use std::fs;

use afresh_core::{Digest, Material, Role, Spec};
use support::*;
use tempfile::TempDir;

const P256: &str = "EC -pkeyopt ec_paramgen_curve:P-256";

/// A directory with `key`, its certificate as `cert` and `cert.der`, and `other`, a stranger's key.
struct Workshop(TempDir);

impl Workshop {
    fn new(algorithm: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        workshop.run(&format!(
            "for name in key other; do openssl genpkey -algorithm {algorithm} -out $name; done
             openssl req -x509 -key key -subj /CN=localhost -addext subjectAltName=DNS:a.test -out cert
             openssl x509 -in cert -outform der -out cert.der; echo secret >password"
        ));
        workshop
    }

    fn run(&self, script: &str) -> String {
        sh(self.0.path(), script)
    }

    fn spec(&self, inputs: &[(&str, Role)]) -> Spec {
        spec(inputs.iter().map(|&(name, role)| (self.0.path().join(name), role)))
    }

    fn pair(&self, cert: &str, key: &str) -> Spec {
        self.spec(&[(cert, Role::Cert), (key, Role::Key), ("password", Role::Password)])
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// That of `store`, with the passwords in `password` and `second`.
    fn digest(&self) -> Digest {
        let inputs =
            [("store", Role::File), ("password", Role::Password), ("second", Role::Password)];
        let version = valid(&self.spec(&inputs));
        assert_eq!(version.warnings(), [""; 0]);
        version.files().find(|file| file.role() == Role::File).unwrap().digest()
    }

    /// Named or only found, the files have to give the one pair.
    #[track_caller]
    fn assert_pairs(&self, cert: &str, key: &str, how: &str) {
        println!("{how}");
        let found =
            self.spec(&[(cert, Role::File), (key, Role::File), ("password", Role::Password)]);
        for spec in [self.pair(cert, key), found] {
            let version = valid(&spec);
            assert_eq!(leaf(&version), fs::read(self.0.path().join("cert.der")).unwrap());
            assert!(version.is_whole(), "{version:?}");
        }
    }
}

#[test]
#[ignore = "needs openssl"]
fn every_type_of_key_pairs_with_its_certificate_alone() {
    for (algorithm, has_own_encoding) in [
        ("RSA -pkeyopt rsa_keygen_bits:2048", true),
        ("RSA -pkeyopt rsa_keygen_bits:1024", true),
        ("RSA -pkeyopt rsa_keygen_bits:2048 -pkeyopt rsa_keygen_primes:3", true),
        ("RSA -pkeyopt rsa_keygen_bits:2048 -pkeyopt rsa_keygen_pubexp:3", true),
        ("RSA-PSS -pkeyopt rsa_keygen_bits:2048", false),
        (P256, true),
        ("EC -pkeyopt ec_paramgen_curve:P-384", true),
        ("EC -pkeyopt ec_paramgen_curve:P-521", true),
        ("EC -pkeyopt ec_paramgen_curve:secp256k1", true),
        ("EC -pkeyopt ec_paramgen_curve:brainpoolP256r1", true),
        ("EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit", true),
        ("ED25519", false),
    ] {
        let shop = Workshop::new(algorithm);
        let own = ["pkey -traditional"].into_iter().filter(|_| has_own_encoding);
        for how in own.chain(["pkey", "pkey -outform der", "pkcs8 -topk8 -nocrypt -outform der"]) {
            shop.run(&format!("openssl {how} -in key -out converted"));
            shop.assert_pairs("cert", "converted", &format!("{algorithm}: {how}"));
        }
        assert_says(invalid(&shop.pair("cert", "other")), "does not match");
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_key_that_cannot_be_compared_is_accepted_with_a_warning() {
    let shop = Workshop::new("ED448");
    let version = valid(&shop.pair("cert", "key"));
    assert_says(&version.warnings()[0], "cannot be compared");
    assert!(!version.is_whole());
    fs::write(shop.0.path().join("other"), CA.issue().key).unwrap();
    assert_says(invalid(&shop.pair("cert", "other")), "does not match");
}

#[test]
#[ignore = "needs openssl"]
fn keys_and_certificates_load_in_every_dress() {
    let shop = Workshop::new(P256);
    for how in [
        "openssl ec -in key -conv_form compressed",
        "openssl ec -in key -no_public",
        "openssl ecparam -name prime256v1; openssl ec -in key",
        "openssl pkey -in key -text",
        "openssl pkcs8 -topk8 -in key -passout file:password",
        "openssl pkcs8 -topk8 -in key -passout file:password -outform der",
        "openssl pkcs8 -topk8 -in key -passout file:password -v2 des3 -v2prf hmacWithSHA1",
        "openssl pkcs8 -topk8 -in key -passout file:password -v2 aes128 -v2prf hmacWithSHA512",
        "openssl pkcs8 -topk8 -in key -passout file:password -scrypt -scrypt_N 1024",
    ] {
        shop.run(&format!("({how}) >dressed.key"));
        shop.assert_pairs("cert", "dressed.key", how);
    }
    for how in [
        "cat cert.der",
        "cat cert.der; echo",
        "openssl x509 -in cert -text",
        "openssl x509 -in cert -addtrust serverAuth",
        "cat cert; openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048",
        "openssl pkcs12 -export -in cert -inkey key -passout pass: | openssl pkcs12 -passin pass: -nokeys",
    ] {
        shop.run(&format!("({how}) >dressed"));
        shop.assert_pairs("dressed", "key", how);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_file_may_have_8_encrypted_keys_and_a_key_a_million_iterations() {
    let shop = Workshop::new(P256);
    let make = |keys: u32, iterations: u32| {
        shop.run(&format!(
            "for _ in $(seq {keys}); do
                 openssl pkcs8 -topk8 -in key -passout file:password -iter {iterations}
             done >sealed"
        ));
        shop.pair("cert", "sealed")
    };
    valid(&make(8, 1));
    assert_says(invalid(&make(9, 1)), "more than 8");
    valid(&make(1, 1_000_000));
    assert_says(invalid(&make(1, 1_000_001)), "1,000,000 iterations");
}

#[test]
#[ignore = "needs openssl"]
fn archives_load_modern_or_legacy_and_raw_or_base64() {
    let shop = Workshop::new("RSA");
    for how in [
        "-passout file:password",
        "-passout file:password -legacy",
        "-passout file:password -legacy -descert",
        "-passout file:password -macalg sha512 -keypbe aes-128-cbc",
        "-passout file:password -legacy -certpbe PBE-SHA1-RC4-40 -keypbe PBE-MD5-DES",
        "-passout file:password -macalg sha224 -nomaciter",
        "-passout file:password -macalg sha384",
        "-passout file:password -macalg sha512-224",
        "-passout file:password -macalg sha512-256",
        "-passout file:password -nomac",
        "-passout file:password -keypbe NONE -certpbe NONE",
    ] {
        shop.run(&format!(
            "openssl pkcs12 -export -in cert -inkey key {how} -out raw
             base64 raw >wrapped; base64 -w0 raw >line; head -c 900 raw >cut"
        ));
        ["raw", "wrapped", "line"].iter().for_each(|name| shop.assert_pairs(name, name, how));
        assert_says(invalid(&shop.pair("cut", "cut")), "cut-off");
        let wrong = Spec { password: Some("wrong".into()), ..shop.spec(&[("raw", Role::Cert)]) };
        assert_says(invalid(&wrong), "wrong password");
    }
    for how in ["", "-legacy"] {
        shop.run(&format!(
            "openssl pkcs12 -export -in cert -inkey key -passout pass: {how} -out raw"
        ));
        valid(&shop.spec(&[("raw", Role::Cert)]));
        shop.run(&format!(
            "echo 'pä🔑' >password
             openssl pkcs12 -export -in cert -inkey key -passout file:password {how} -out raw"
        ));
        shop.assert_pairs("raw", "raw", how);
    }
}

#[test]
#[ignore = "needs openssl"]
fn what_cannot_be_opened_is_refused_when_named_and_a_warning_when_found() {
    let shop = Workshop::new(P256);
    for (how, cause) in [
        ("pkcs8 -topk8 -in key -passout pass:other", "wrong password"),
        ("pkcs8 -topk8 -in key -passout file:password -iter 1000001", "too much work"),
        ("pkcs8 -topk8 -in key -passout pass:other -v1 PBE-SHA1-3DES", "wrong password"),
        ("ec -in key -aes256 -passout pass:other", "wrong password"),
        ("pkcs8 -topk8 -in key -passout file:password -v2 camellia256", "convert it"),
        ("ec -in key -camellia256 -passout file:password", "convert it"),
        (
            "pkcs12 -export -in cert -inkey key -passout file:password -iter 1000001",
            "too much work",
        ),
    ] {
        shop.run(&format!("openssl {how} -out sealed"));
        assert_says(invalid(&shop.pair("cert", "sealed")), cause);
        let found = shop.spec(&[("sealed", Role::File), ("password", Role::Password)]);
        assert_says(&valid(&found).warnings()[0], cause);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_hostile_scrypt_cost_is_refused_before_any_work() {
    let shop = Workshop::new(P256);
    shop.run(
        "openssl pkcs8 -topk8 -in key -passout file:password -scrypt -outform der -out sealed",
    );
    let mut der = fs::read(shop.0.path().join("sealed")).unwrap();
    // N = 16384 and r = 8 become r = 127 and p = 127.
    let at = der.windows(7).position(|bytes| bytes == [2, 2, 0x40, 0, 2, 1, 8]).unwrap();
    (der[at + 6], der[at + 9]) = (127, 127);
    assert_says(Material::parse("key", &der, Some(&"secret".into())).unwrap_err(), "too much work");
}

#[test]
#[ignore = "needs openssl"]
fn the_other_files_of_a_certificate_authority_are_opaque() {
    let shop = Workshop::new(P256);
    shop.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout rsa.key -out rsa
         mkdir dir; cp cert key dir; cd dir
         openssl req -new -key key -subj /CN=a -out request.pem
         openssl req -new -key key -subj /CN=a -outform der -out request.der
         openssl pkey -in key -pubout -out public.pem
         openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out dh.pem
         sign='openssl cms -sign -in request.pem -signer cert -inkey key'
         $sign -outform pem -out signed.pem; $sign -nodetach -stream -outform der -out signed.p7b
         openssl smime -encrypt -in request.pem -outform pem -out enveloped.pem ../rsa
         openssl rand 80 >ticket.key
         { echo '-----BEGIN OPENSSH PRIVATE KEY-----'; base64 ticket.key
           echo '-----END OPENSSH PRIVATE KEY-----'; } >id_ed25519",
    );
    let version = valid(&shop.spec(&[("dir", Role::File)]));
    assert_eq!((version.pairs().len(), version.certificate_facts().len()), (1, 1));
    assert!(version.warnings().is_empty());
    assert_says(invalid(&shop.pair("cert", "dir/id_ed25519")), "OPENSSH PRIVATE KEY");
    assert_says(invalid(&shop.pair("dir/request.pem", "key")), "CERTIFICATE REQUEST");
}

#[test]
#[ignore = "needs openssl"]
fn revocation_lists_and_the_facts_of_a_certificate_are_read() {
    let shop = Workshop::new(P256);
    shop.run(
        "touch index; printf '[ca]\\ndefault_ca=a\\n[a]\\ndatabase=index\\ndefault_md=sha256\\n' >conf
         openssl ca -config conf -gencrl -crldays 1 -cert cert -keyfile key -out crl
         openssl crl -in crl -outform der -out crl.der",
    );
    let version =
        valid(&shop.spec(&[("crl", Role::Crl), ("crl.der", Role::Crl), ("cert", Role::Ca)]));
    assert_eq!(version.crls().len(), 1, "the two are one edition of one list");
    for form in ["crl", "crl.der"] {
        assert_eq!(valid(&shop.spec(&[(form, Role::Crl)])).crls(), version.crls());
    }
    assert_says(invalid(&shop.spec(&[("cert", Role::Crl)])), "holds no revocation list");

    let info = &version.certificate_facts()[0].info;
    let facts = shop.run("openssl x509 -in cert -noout -serial -fingerprint -sha256");
    let facts = facts.replace(':', "").to_lowercase();
    assert_eq!(facts, format!("serial={}\nsha256 fingerprint={}\n", info.serial, info.fingerprint));
    assert_eq!((&*info.subject, &*info.dns_names), ("CN=localhost", &["a.test".to_owned()][..]));
}

#[test]
#[ignore = "needs openssl"]
fn keys_open_in_every_older_encryption() {
    let shop = Workshop::new(P256);
    let traditional = ["aes128", "aes192", "aes256", "des3", "des-ede-cbc", "des"];
    let schemes = "MD5-DES MD5-RC2-64 SHA1-DES SHA1-RC2-64 SHA1-RC4-128 SHA1-RC4-40 SHA1-3DES \
                   SHA1-2DES SHA1-RC2-128 SHA1-RC2-40";
    let pkcs8 = schemes.split(' ').map(|scheme| format!("pkcs8 -topk8 -v1 PBE-{scheme}"));
    let others = ["pkcs8 -topk8 -v2 des", "pkcs8 -topk8 -v1 PBE-MD5-DES -outform der"];
    let all = traditional.map(|cipher| format!("ec -{cipher}")).into_iter().chain(pkcs8);
    for how in all.chain(others.map(String::from)) {
        shop.run(&format!(
            "openssl {how} -provider legacy -provider default -in key -passout file:password -out sealed"
        ));
        shop.assert_pairs("cert", "sealed", &how);
        assert_says(invalid(&shop.spec(&[("sealed", Role::Key)])), "give its password");
    }
    assert_every_cut_is_damage(&shop.read("sealed"), 16);
}

#[test]
#[ignore = "needs openssl"]
fn pkcs7_gives_its_certificates_and_revocation_lists() {
    let shop = Workshop::new(P256);
    for how in ["", "-outform der", "| sed s/PKCS7/CERTIFICATE/"] {
        shop.run(&format!("openssl crl2pkcs7 -nocrl -certfile cert {how} >bundle"));
        shop.assert_pairs("bundle", "key", how);
    }
    shop.run(
        "touch index; printf '[ca]\\ndefault_ca=a\\n[a]\\ndatabase=index\\ndefault_md=sha256\\n' >conf
         openssl ca -config conf -gencrl -crldays 1 -cert cert -keyfile key | openssl crl2pkcs7 >bundle",
    );
    assert_eq!(valid(&shop.spec(&[("bundle", Role::Crl)])).crls().len(), 1);
}

#[test]
#[ignore = "needs openssl"]
fn an_archive_has_one_digest_until_more_than_its_salts_change() {
    let shop = Workshop::new(P256);
    let export = |how: &str| {
        shop.run(&format!(
            "echo another >second
             openssl pkcs12 -export -in cert -inkey key -passout file:password {how} -out store"
        ));
        shop.digest()
    };
    let mut seen = Vec::new();
    for how in [
        "",
        "-name other",
        "-legacy",
        "-macalg sha512",
        "-keypbe aes-128-cbc",
        "-certpbe NONE",
        "-iter 3000",
        "-nocerts",
        "-passout file:second",
    ] {
        let digest = export(how);
        assert!(export(how) == digest && !seen.contains(&digest), "{how}");
        seen.push(digest);
    }
}

#[test]
#[ignore = "needs openssl and keytool"]
fn keytool_writes_stores_that_open_and_that_keep_their_digest() {
    let shop = Workshop::new("RSA");
    shop.run(
        "echo another >second
         openssl pkcs12 -export -in cert -inkey key -name app -passout file:password -out source",
    );
    fs::write(shop.0.path().join("ca"), &CA.pem).unwrap();
    for (kind, key_password) in [("JKS", "another"), ("JCEKS", "another"), ("PKCS12", "secret")] {
        let keytool =
            format!("keytool -noprompt -keystore store -storetype {kind} -storepass secret");
        let add_secret = |text: &str| {
            shop.run(&format!("echo {text} | {keytool} -importpass -alias db -keypass secret"))
        };
        let build = |secret: &str| {
            shop.run(&format!(
                "rm -f store; {keytool} -importcert -alias ca -file ca
                 keytool -importkeystore -srckeystore source -srcstorepass secret -srcalias app \
                     -destkeystore store -deststoretype {kind} -deststorepass secret \
                     -destkeypass {key_password}"
            ));
            if kind != "JKS" {
                add_secret(secret);
            }
            (shop.digest(), shop.read("store"))
        };
        let [first, second] = [build("one"), build("one")];
        assert!(first.0 == second.0 && first.1 != second.1, "{kind}");
        assert!(kind == "JKS" || build("two").0 != first.0, "{kind}");

        let inputs =
            [("store", Role::Cert), ("password", Role::Password), ("second", Role::Password)];
        assert_eq!(leaf(&valid(&shop.spec(&inputs))), shop.read("cert.der"));
        assert_says(invalid(&shop.spec(&inputs[..1])), "give its password");
        assert_every_cut_is_damage(&first.1, 8);
    }
}

#[test]
#[ignore = "needs openssl and keytool"]
fn the_trust_store_of_java_needs_no_password() {
    let shop = Workshop::new(P256);
    let count = shop.run(
        r#"cp "$(dirname "$(readlink -f "$(command -v keytool)")")/../lib/security/cacerts" .
           keytool -list -keystore cacerts -storepass changeit | grep -c trustedCertEntry"#,
    );
    let material = Material::parse("cacerts", &shop.read("cacerts"), None).unwrap();
    assert_eq!(material.certificates().len().to_string(), count.trim());
    assert!(!valid(&shop.spec(&[("cacerts", Role::Ca)])).authorities().is_empty());
}
