//! Errors as people read them: one line with the subject, the cause and the remedy.

/// A [`Failure`] with a formatted message.
#[macro_export]
macro_rules! failure {
    ($($message:tt)+) => { $crate::failure::Failure::new(format!($($message)+)) };
}

/// Returns a formatted error, as a [`Failure`] or a `String`.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => { return Err(format!($($message)+).into()) };
}

#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => { if $holds {} else { $crate::bail!($($message)+) } };
}

/// Something that did not work. Its text holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Other,
    Usage,
    Shortage,
    Unsupported,
    NotRun,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: Kind::Other }
    }

    /// A mistake in the command line or the config file.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: Kind::Usage }
    }

    /// afresh's own lack of descriptors or processes.
    pub fn shortage(message: String) -> Self {
        Self { message, kind: Kind::Shortage }
    }

    /// This machine does not allow that way of doing it.
    pub fn unsupported(self) -> Self {
        Self { kind: Kind::Unsupported, ..self }
    }

    /// The command failed before it could do its work.
    pub fn not_run(self) -> Self {
        Self { kind: Kind::NotRun, ..self }
    }

    pub fn is_not_run(&self) -> bool {
        matches!(self.kind, Kind::NotRun | Kind::Shortage | Kind::Unsupported)
    }

    pub fn is_unsupported(&self) -> bool {
        self.kind == Kind::Unsupported
    }

    pub fn is_shortage(&self) -> bool {
        self.kind == Kind::Shortage
    }

    /// Prefixes the message with `subject`.
    pub fn within(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// The exit code of a command that ends with this failure.
    pub fn exit_code(&self) -> u8 {
        if self.kind == Kind::Usage { 2 } else { 1 }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}
