//! What a server shows to other clients than afresh, and what afresh says of it.

use afresh_testkit::pki::Pair;
use afresh_testkit::process::rule_status;
use afresh_testkit::{wait_for, wait_until};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Machine;

impl Machine {
    /// `starttls` is OpenSSL's name for the protocol.
    pub fn serves(&self, starttls: Option<&str>, pair: &Pair) -> bool {
        self.serves_on(self.port, starttls, pair)
    }

    pub fn serves_on(&self, port: u16, starttls: Option<&str>, pair: &Pair) -> bool {
        let flag = starttls.map(|it| format!("-starttls {it}")).unwrap_or_default();
        let line = format!(
            "timeout 10 openssl s_client -connect 127.0.0.1:{port} -servername localhost {flag}"
        );
        let output = self.command(&line).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(&pair.cert)
    }

    #[track_caller]
    pub fn wait_until_served(&self, starttls: Option<&str>, pair: &Pair) {
        wait_until("the certificate to be served", || self.serves(starttls, pair));
    }

    /// Waits until the rule is `current` with this pair proven, which must then be true.
    #[track_caller]
    pub fn wait_for_proof(&self, starttls: Option<&str>, pair: &Pair) -> Value {
        let digest = Sha256::digest(&pair.der);
        let fingerprint: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let status = self.wait_for_status("the proof of the certificate", |rule| {
            let is_proven =
                |it: &Value| it["verified"] == true && it["in_use"]["fingerprint"] == fingerprint;
            rule["state"] == "current"
                && rule["certificates"].as_array().unwrap().iter().any(is_proven)
        });
        assert!(self.serves(starttls, pair), "it is not served: {status}");
        status
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        self.wait_for_status(&format!("the state {state}"), |rule| rule["state"] == state)
    }

    /// Waits until a check or a reload has failed, and the status has these words about it.
    #[track_caller]
    pub fn wait_for_refusal(&self, action: &str, words: &str) {
        self.wait_for_status(&format!("{action} to fail with {words:?}"), |rule| {
            let last = &rule["last_action"];
            let has_failed = last["action"] == action && last["result"] == "failure";
            has_failed && rule["state"] != "current" && rule.to_string().contains(words)
        });
    }

    #[track_caller]
    pub fn wait_for_rollback(&self) {
        self.wait_for_status("the rollback", |rule| {
            let problems = rule["problems"].as_array().unwrap();
            rule["state"] == "stale" && problems.iter().any(|it| it["kind"] == "rolled_back")
        });
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut last = LastStatus(None);
        wait_for(what, || {
            last.0 = rule_status(self.status_port);
            last.0.clone().filter(&condition)
        })
    }
}

/// Shown if the wait fails.
struct LastStatus(Option<Value>);

impl Drop for LastStatus {
    fn drop(&mut self) {
        if let Some(status) = self.0.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("--- last status ---\n{status}");
        }
    }
}
