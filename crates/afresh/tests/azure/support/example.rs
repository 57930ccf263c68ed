//! Runs the example `azure_token`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::Entra;

pub struct Example {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Example {
    /// The example with an environment that leads to `entra`, and names no file yet.
    pub fn command(entra: &Entra) -> Command {
        let mut command = Command::new(afresh_testkit::example::path("azure_token"));
        entra.direct(&mut command);
        command
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The line that it prints for `scope`.
    pub fn ask(&mut self, scope: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{scope}").unwrap();
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Closes its input, and gives its exit code.
    pub fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}
