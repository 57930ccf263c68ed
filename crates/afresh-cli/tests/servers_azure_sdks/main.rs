//! Programs on Microsoft's SDKs under `afresh azure`.
//!
//! An SDK that finds no endpoint asks a metadata address, so they run with no network but loopback.
#![cfg(feature = "azure")]

#[path = "../machine/isolation.rs"]
mod isolation;
#[path = "../scene/mod.rs"]
mod scene;
#[path = "../tenant/mod.rs"]
mod tenant;

use std::env;

use afresh_testkit::entra::{Identity, STORAGE};
use afresh_testkit::process::{Running, http_get};
use afresh_testkit::{docs, free_port, wait_until};

use self::tenant::Tenant;

struct Programs<'a> {
    tenant: &'a Tenant,
    /// Each prints its tokens, and ends at the first call that fails.
    printing: Vec<Running>,
    /// rclone, which is written in Go on azidentity. It lists a storage account for each request.
    go: (Running, u16),
}

impl Programs<'_> {
    /// The tokens that each program has used so far.
    fn tokens(&mut self) -> Vec<Vec<String>> {
        assert!(
            self.go.0.is_running() && http_get(self.go.1, "/").is_some(),
            "a call from Go failed"
        );
        let printed = self.printing.iter_mut().map(|program| {
            assert!(program.is_running(), "a call failed");
            let output = program.output();
            let lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            lines.filter_map(|line| Some(line.strip_prefix("token ")?.to_owned())).collect()
        });
        printed.chain([self.tenant.entra.books().presented.clone()]).collect()
    }

    /// Waits until each has used two more tokens that `signer` got. The first may have been cached.
    fn get_tokens_from(&mut self, signer: &Identity) {
        let (before, entra) = (self.tokens(), &self.tenant.entra);
        wait_until("tokens for every program", || {
            self.tokens().iter().zip(&before).all(|(now, before)| {
                let mut new = Vec::from_iter(now.iter().filter(|token| !before.contains(token)));
                new.dedup();
                new.iter().filter(|token| entra.issued(token).to == signer.thumbprint()).count()
                    >= 2
            })
        });
    }
}

#[test]
#[ignore = "needs root, rclone, AFRESH_TEST_PYTHON with azure-identity and NODE_PATH with @azure/identity"]
fn unchanged_programs_get_tokens_through_three_rotations() {
    isolation::isolated(|| {
        let tenant = Tenant::new();
        let (scene, entra) = (&tenant.scene, &tenant.entra);
        // So short that no cache, theirs or ours, can hide a failure.
        entra.books().expires_in = 3;
        scene.write("client.py", include_str!("client.py"));
        scene.write("client.js", include_str!("client.js"));
        let python = env::var("AFRESH_TEST_PYTHON").expect("AFRESH_TEST_PYTHON");
        let start = |line: &str| {
            let mut command = tenant.command(line);
            command.env_remove("AFRESH_STATUS_ADDR").env("HOME", scene.path(""));
            Running::start(command.env("NODE_PATH", env::var("NODE_PATH").expect("NODE_PATH")))
        };
        // Nothing listens at this proxy, and the secret is none that Entra knows.
        let traps = format!("HTTP_PROXY=http://127.0.0.1:{} AZURE_CLIENT_SECRET=old", free_port());
        let wrap = |line: &str| start(&format!("env {traps} afresh azure -- {line}"));
        let documented = docs::code_block("guides/azure.md", "## With no restart", "sh")
            .replace("/certs/tls.crt", "client.pem")
            .replace("/certs/tls.key", "client.pem")
            .replace("manager", &format!("{python} client.py default"));

        let recipe = docs::code_block("guides/azure.md", "## Beside the program", "sh");
        let recipe = recipe.replace("/certs/", "").replace("/run/app/", "");
        let (sidecar, beside) = recipe.trim().split_once(" &\n").unwrap();
        let _sidecar = start(sidecar);
        let beside = beside.replace("-- manager", "-- node client.js managed");
        let port = free_port();
        let account = format!(
            "--azureblob-env-auth --azureblob-account a --azureblob-endpoint {}{STORAGE}",
            entra.authority
        );
        let rclone = format!(
            "rclone serve http :azureblob: {account} --dir-cache-time 0 --addr 127.0.0.1:{port}"
        );
        let mut programs = Programs {
            tenant: &tenant,
            printing: vec![
                start(&format!("env {traps} {documented}")),
                wrap(&format!("{python} client.py managed")),
                wrap("node client.js default"),
                start(&format!("env -u AZURE_CLIENT_CERTIFICATE_PATH {beside}")),
            ],
            go: (wrap(&rclone), port),
        };
        programs.go.0.wait_for_output("Server started");
        programs.get_tokens_from(&tenant.first);

        let mut old = tenant.first.clone();
        for is_late in [false, true, false] {
            let new = Identity::new("next");
            if !is_late {
                entra.register(&new);
            }
            scene.write("client.pem", new.pem());
            if is_late {
                programs.go.0.wait_for_output("signing with a replaced Azure certificate");
                programs.get_tokens_from(&old);
                entra.register(&new);
            }
            programs.get_tokens_from(&new);
            entra.remove(&old);
            old = new;
        }
        programs.get_tokens_from(&old);
        for program in programs.printing.iter().chain([&programs.go.0]) {
            let output = program.output();
            assert_eq!(output.matches("afresh INFO  started ").count(), 1, "{output}");
            assert!(!output.contains("ERROR"), "{output}");
        }
    });
}
