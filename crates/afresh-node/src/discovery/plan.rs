//! A service, and the files that it reads.

use std::path::PathBuf;

use super::{Group, Manifest, Program, Unit, files, settings};

/// One service that afresh looks after.
#[derive(Clone, PartialEq)]
pub struct Plan {
    pub owner: Owner,
    pub groups: Vec<Group>,
    /// Another file defines a pod of the same name.
    pub shadowed: bool,
    /// Paths in the container that a config names, and that no volume is known to provide.
    pub unmounted: Vec<PathBuf>,
    /// Paths that a flag names and that are outside every volume.
    pub in_image: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// The definition that a program is started from.
#[derive(Clone, PartialEq)]
pub enum Owner {
    Pod(Manifest),
    Unit(Unit),
}

impl Owner {
    /// The name of its rule.
    pub fn title(&self) -> String {
        match self {
            Self::Pod(manifest) => manifest.title(),
            Self::Unit(unit) => unit.name.clone(),
        }
    }

    pub fn noun(&self) -> &'static str {
        if self.unit().is_some() { "unit" } else { "pod" }
    }

    pub fn program(&self) -> &Program {
        let (Self::Pod(Manifest { program, .. }) | Self::Unit(Unit { program, .. })) = self;
        program
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        if let Self::Pod(manifest) = self { Some(manifest) } else { None }
    }

    pub fn unit(&self) -> Option<&Unit> {
        if let Self::Unit(unit) = self { Some(unit) } else { None }
    }
}

impl Plan {
    pub(super) fn new(mut owner: Owner, previous: &[Self], mut warnings: Vec<String>) -> Self {
        let previous = previous.iter().find(|plan| plan.title() == owner.title());
        let (Owner::Pod(Manifest { program, .. }) | Owner::Unit(Unit { program, .. })) = &mut owner;
        settings::apply(program, previous.map(Self::program));
        let (shadowed, known) = (!warnings.is_empty(), previous.map_or(&[][..], |it| &it.groups));
        warnings.extend(owner.manifest().into_iter().flat_map(|it| it.warnings.clone()));
        let files::Found { groups, unmounted, in_image } =
            files::find(&owner, known, &mut warnings);
        Self { owner, groups, shadowed, unmounted, in_image, warnings }
    }

    pub fn title(&self) -> String {
        self.owner.title()
    }

    /// The program as it would be started now.
    pub fn program(&self) -> &Program {
        self.owner.program()
    }

    /// The program as it is running. The kubelet applies a manifest at once, but a unit may run
    /// with old settings for months.
    pub fn running(&self) -> &Program {
        self.owner.unit().map_or(self.program(), |unit| &unit.running)
    }
}
