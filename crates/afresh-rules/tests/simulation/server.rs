//! A process that reads its files some time after it starts, or is asked to.

use afresh_rules::{ExitKind, InstanceId};

use crate::disk::{Content, Files, Ms};

pub struct Server {
    pub id: InstanceId,
    pub started: Ms,
    /// For each set. `None` until it has read them.
    pub loaded: Option<Vec<Vec<Content>>>,
    /// The set of each reload that has worked.
    pub reloads: Vec<usize>,
    pub is_ready: bool,
    pub is_stopping: bool,
    pub is_killed: bool,
}

impl Server {
    pub fn new(pid: u32, started: Ms) -> Self {
        let id = InstanceId { pid, start_ticks: started, boot_id: String::new() };
        Self {
            id,
            started,
            loaded: None,
            reloads: Vec::new(),
            is_ready: false,
            is_stopping: false,
            is_killed: false,
        }
    }

    /// `None` if afresh had told it to stop.
    pub fn death(&self) -> Option<ExitKind> {
        (!self.is_stopping).then_some(if self.is_killed {
            ExitKind::Killed
        } else {
            ExitKind::ByError
        })
    }

    /// Says whether it survives.
    pub fn read_at_start(&mut self, sets: &[Files]) -> bool {
        self.loaded = Some(sets.iter().map(|files| files.contents.clone()).collect());
        !sets.iter().any(is_broken)
    }

    /// As real servers do, it keeps all that it has if any file is broken.
    pub fn reload(&mut self, set: usize, files: &Files, has_environment: bool) {
        if let Some(loaded) = self.loaded.as_mut().filter(|_| !is_broken(files)) {
            let old = std::mem::replace(&mut loaded[set], files.contents.clone());
            if has_environment {
                loaded[set][1] = old[1];
            }
            self.reloads.push(set);
        }
    }
}

pub fn is_broken(files: &Files) -> bool {
    files.contents.iter().any(|content| content.stops_a_server())
}
