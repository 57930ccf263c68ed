//! A scene with a stand-in for Entra, which knows the certificate in `client.pem`.

// Each test binary uses its own part.
#![allow(dead_code)]

use std::process::Command;

use afresh_testkit::entra::{Entra, Identity};
use afresh_testkit::process::Running;

use crate::scene::Scene;

pub struct Tenant {
    pub scene: Scene,
    pub entra: Entra,
    pub first: Identity,
}

impl Tenant {
    pub fn new() -> Self {
        let (scene, entra, first) = (Scene::bare(), Entra::start(), Identity::new("first"));
        entra.register(&first);
        scene.write("client.pem", first.pem());
        Self { scene, entra, first }
    }

    /// Nothing in our own environment can lead it to another authority.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.scene.shell(&format!("exec {line}"));
        let own =
            command.get_envs().filter_map(|(name, it)| Some((name.to_owned(), it?.to_owned())));
        let own = Vec::from_iter(own);
        self.entra
            .direct(&mut command)
            .envs(own)
            .env("AZURE_CLIENT_CERTIFICATE_PATH", "client.pem");
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    /// Gives the exit code and all that it printed.
    pub fn finish(&self, line: &str) -> (Option<i32>, String) {
        let mut running = self.spawn(line);
        (running.wait().code(), running.output())
    }
}
