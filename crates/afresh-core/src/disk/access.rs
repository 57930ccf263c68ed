//! Who may use a file.

/// The mode and the owners of a file or a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The nine permission bits.
    pub mode: u32,
    /// A user ID.
    pub owner: u32,
    /// A group ID.
    pub group: u32,
}

/// All that decides who may read a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permissions {
    /// The file's own mode and owners.
    pub file: Access,
    /// The ancestor directories that the group or others may not search.
    pub directories: Vec<Access>,
}
