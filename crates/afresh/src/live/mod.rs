//! Values that change: from files, from the program, or from other values.

mod derived;
mod files;
mod handle;
mod loader;
mod memory;
mod published;
mod snapshot;
mod source;
mod subscription;

pub use self::files::Files;
pub use self::handle::{Live, Ref};
pub use self::memory::Setter;
pub use self::snapshot::Snapshot;
pub use self::subscription::Subscription;
