//! Signals by name.

use std::fmt;
use std::str::FromStr;

use rustix::process::Signal as Raw;

/// Reads `HUP`, `SIGHUP`, `hup` or `1`, and shows as `SIGHUP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(Raw);

impl Signal {
    pub const HUP: Self = Self(Raw::HUP);
    pub const USR1: Self = Self(Raw::USR1);
    pub const USR2: Self = Self(Raw::USR2);
    pub const TERM: Self = Self(Raw::TERM);
    pub const KILL: Self = Self(Raw::KILL);

    pub fn from_number(number: i32) -> Option<Self> {
        Raw::from_named_raw(number).map(Self)
    }

    pub fn number(self) -> i32 {
        self.0.as_raw()
    }

    pub fn raw(self) -> Raw {
        self.0
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let number = text.parse().ok();
        match NAMES.iter().find(|(known, raw)| *known == name || Some(raw.as_raw()) == number) {
            Some(&(_, raw)) => Ok(Self(raw)),
            None => bail!("afresh cannot send that; give a name such as HUP, USR1 or TERM"),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, raw)| *raw == self.0) {
            Some((name, _)) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.number()),
        }
    }
}

const NAMES: [(&str, Raw); 17] = [
    ("HUP", Raw::HUP),
    ("INT", Raw::INT),
    ("QUIT", Raw::QUIT),
    ("ABRT", Raw::ABORT),
    ("KILL", Raw::KILL),
    ("USR1", Raw::USR1),
    ("USR2", Raw::USR2),
    ("PIPE", Raw::PIPE),
    ("ALRM", Raw::ALARM),
    ("TERM", Raw::TERM),
    ("CONT", Raw::CONT),
    ("TTIN", Raw::TTIN),
    ("TTOU", Raw::TTOU),
    ("URG", Raw::URG),
    ("WINCH", Raw::WINCH),
    ("IO", Raw::IO),
    ("PWR", Raw::POWER),
];
