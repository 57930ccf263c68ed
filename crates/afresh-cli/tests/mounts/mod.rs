//! A mount namespace of a test's own, in which a directory can be made to hang.

use std::path::Path;
use std::process::Command;

use afresh_testkit::process::Running;

pub struct Mounts {
    holder: Running,
}

impl Mounts {
    pub fn new() -> Self {
        let holder = Running::start(Command::new("unshare").args([
            "--mount",
            "sh",
            "-c",
            "echo up; exec sleep 600",
        ]));
        holder.wait_for_output("up");
        Self { holder }
    }

    /// Of a process in the namespace.
    pub fn pid(&self) -> u32 {
        self.holder.pid()
    }

    /// A command that runs `program` in the namespace, in `/`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-t", &self.pid().to_string(), "-m", program]);
        command
    }

    /// Covers `directory` with a FUSE mount that does not answer for as long as the result lives.
    pub fn hang(&self, directory: &Path) -> Running {
        let script = r#"exec 3<>/dev/fuse
            mount -nit fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none "$0"
            echo mounted; exec sleep 600"#;
        let server = Running::start(self.command("sh").args(["-ec", script]).arg(directory));
        server.wait_for_output("mounted");
        server
    }
}
