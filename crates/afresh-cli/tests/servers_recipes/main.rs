//! `afresh watch` with programs and privileges that a plain test cannot count on.

mod hung_mounts;
mod isolation;
#[path = "../machine/mod.rs"]
mod machine;
mod recipes;
mod wrap_guide;
