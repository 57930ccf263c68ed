//! A set with more pairs than one question to the probes is about.

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use afresh_testkit::pki::{Pair, params};
use afresh_testkit::wait_until;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection};
use serde_json::Value;

use crate::scene::Scene;

#[test]
fn every_pair_is_reached_and_a_renewed_one_is_asked_for_first() {
    let (scene, sites) = with_sites();
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_status("the whole round", |rule| verified(rule) == SITES);

    let pair = issue(&scene, SITES - 1);
    scene.entry("hook", 1);
    scene.wait_for_state("stale");
    sites.serve(SITES - 1, &pair);
    assert_eq!(verified(&scene.wait_for_state("current")), SITES);

    sites.asked.lock().unwrap().clear();
    sites.serve(40, &issue(&scene, 40));
    wait_until("the renewed pair", || sites.asked.lock().unwrap().contains(&name(40)));
    // A turn of the background may have come between.
    assert!(sites.asked.lock().unwrap().len() <= 20);
}

#[test]
fn the_round_finds_an_old_certificate_that_no_change_points_to() {
    let (scene, sites) = with_sites();
    let name = name(SITES - 2);
    sites.serve(SITES - 2, &scene.ca.issue_with(params(&name, &[&name])));
    let _afresh = scene.spawn(WATCH);
    let reason = scene.wait_for_state("stale")["reason"].to_string();
    assert!(reason.contains(&name), "{reason}");
    scene.wait_for_status("the rest of the round", |rule| verified(rule) == SITES);
}

#[test]
fn a_renewal_of_all_pairs_is_current_once_all_are_served() {
    let (scene, sites) = with_sites();
    let _afresh = scene.spawn(WATCH);
    scene.wait_for_state("current");
    let pairs = Vec::from_iter((0..SITES).map(|site| issue(&scene, site)));
    pairs.iter().enumerate().skip(1).for_each(|(site, pair)| sites.serve(site, pair));
    scene.wait_for_status("the last old one", |rule| {
        rule["state"] == "stale" && rule["reason"].to_string().contains(&name(0))
    });
    sites.serve(0, &pairs[0]);
    let rule = scene.wait_for_state("current");
    assert!(rule["certificates"].as_array().unwrap().iter().all(|it| it["in_use"] == it["disk"]));
}

#[derive(Debug, Default)]
struct Sites {
    pairs: Mutex<HashMap<String, Arc<CertifiedKey>>>,
    asked: Mutex<Vec<String>>,
}

impl Sites {
    fn serve(&self, site: usize, pair: &Pair) {
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
        let key = CertifiedKey::from_der(vec![pair.der.clone().into()], key, &default_provider());
        self.pairs.lock().unwrap().insert(name(site), key.unwrap().into());
    }
}

impl ResolvesServerCert for Sites {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name()?;
        self.asked.lock().unwrap().push(name.to_owned());
        self.pairs.lock().unwrap().get(name).cloned()
    }
}

fn with_sites() -> (Scene, Arc<Sites>) {
    let (scene, sites) = (Scene::bare(), Arc::<Sites>::default());
    (0..SITES).for_each(|site| sites.serve(site, &issue(&scene, site)));
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(sites.clone());
    let (config, listener) =
        (Arc::new(config), TcpListener::bind(("127.0.0.1", scene.port)).unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = ServerConnection::new(config.clone()).unwrap().complete_io(&mut stream);
        }
    });
    (scene, sites)
}

fn issue(scene: &Scene, site: usize) -> Pair {
    let pair = scene.ca.issue_with(params(&name(site), &[&name(site)]));
    scene.write(&format!("sites/{}.pem", name(site)), pair.cert.clone() + &pair.key);
    pair
}

fn name(site: usize) -> String {
    format!("site{site:03}.test")
}

fn verified(rule: &Value) -> usize {
    rule["certificates"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["verified"] == true)
        .count()
}

const SITES: usize = 100;
const WATCH: &str = "afresh watch -f sites $QUICK --exec 'echo hook >> journal' --timeout 1s \
                     --verify tls://127.0.0.1:$PORT";
