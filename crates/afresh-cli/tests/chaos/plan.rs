//! What a seed stands for: a set-up, and what happens to it.

use fastrand::Rng;

use crate::server::SERVER;

#[derive(Debug)]
pub struct Plan {
    pub command: Command,
    action: Action,
    probe: Probe,
    validator: bool,
    /// The server reads `live/`, and poison comes with no validator too.
    pub is_staged: bool,
    /// How many milliseconds the server takes to get to its files, at the start and at SIGHUP.
    read_delay: u64,
    /// Each with the milliseconds that pass after it.
    pub steps: Vec<(Step, u64)>,
}

impl Plan {
    pub fn new(seed: u64, is_staged: bool) -> Self {
        use Step::*;
        let mut rng = Rng::with_seed(seed);
        let command = pick(&mut rng, &[Command::Run, Command::Watch, Command::Watch]);
        let action = pick(&mut rng, &[Action::Restart, Action::Signal, Action::Both, Action::Exec]);
        let probe = pick(&mut rng, &[Probe::None, Probe::Tls, Probe::Exec]);
        let validator = rng.bool();
        let read_delay = pick(&mut rng, &[0, 200, 400]);

        let mut kinds = vec![Rotate, Rotate, Rotate, Edit, Edit, Garbage, HalfRotate];
        kinds.extend([GoBack; 6]);
        kinds.extend([Freeze, Freeze, Kill, Resume, Resume, Resume]);
        if is_staged {
            kinds.extend([Poison; 6]);
        } else if validator {
            kinds.extend([Poison; 2]);
        }
        // `run` ends with its child.
        if command == Command::Watch {
            kinds.extend([Crash; 5]);
        }
        // A stage stands still for the two seconds of a reload.
        let pauses = [0, 20, 100, 300, 300, 500, if is_staged { 2200 } else { 700 }];
        let steps = (0..rng.u32(5..=12))
            .map(|_| (pick(&mut rng, &kinds), pick(&mut rng, &pauses)))
            .collect();
        Self { command, action, probe, validator, is_staged, read_delay, steps }
    }

    pub fn server_line(&self) -> String {
        format!("{SERVER} {} {}", self.read_delay, self.files().join(" "))
    }

    /// What the server reads: its certificate, its key and its config.
    fn files(&self) -> [&str; 3] {
        match self.is_staged {
            true => ["live/tls.crt", "live/tls.key", "live/app.conf"],
            false => ["tls/tls.crt", "tls/tls.key", "app.conf"],
        }
    }

    pub fn afresh_line(&self) -> String {
        let action = match self.action {
            Action::Restart => "--restart",
            Action::Signal => "--signal HUP",
            Action::Both => "--signal HUP --restart",
            Action::Exec => "--exec 'kill -HUP $AFRESH_PID'",
        };
        let [cert, _, config] = self.files();
        let probe = match self.probe {
            Probe::None => "",
            Probe::Tls => "--verify tls://127.0.0.1:$PORT",
            Probe::Exec => {
                &format!("--verify 'exec:cat {cert} {config} | cmp -s - loaded.$AFRESH_PID'")
            }
        };
        let validator =
            if self.validator { &format!("--validate '! grep -q poison {config}'") } else { "" };
        let stage = if self.is_staged { "--stage live --min-healthy 500ms" } else { "" };
        let flags = format!(
            "$PAIR --file app.conf {action} {probe} {validator} {stage} --ready tcp://127.0.0.1:$PORT \
             --settle 100ms --min-interval 200ms --timeout 3s --start-timeout 40s --state-dir state"
        );
        match self.command {
            Command::Run => format!("afresh run {flags} -- {}", self.server_line()),
            Command::Watch => format!("afresh watch {flags} --pid-file pid"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Run,
    Watch,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// A new pair.
    Rotate,
    /// A new config.
    Edit,
    /// Mends broken files, or else returns to the version before.
    GoBack,
    /// A certificate that is cut off.
    Garbage,
    /// A new certificate without its key.
    HalfRotate,
    /// A config that only the validator and the server refuse.
    Poison,
    /// SIGKILL to the server.
    Crash,
    /// SIGSTOP to afresh.
    Freeze,
    /// SIGKILL to afresh. The child of `run` goes too, as it does in a container.
    Kill,
    /// Thaws afresh, or starts it again.
    Resume,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Restart,
    Signal,
    Both,
    Exec,
}

#[derive(Clone, Copy, Debug)]
enum Probe {
    None,
    Tls,
    Exec,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize]
}
