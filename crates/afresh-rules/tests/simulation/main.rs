//! The machine in a simulated world, where an hour takes no time and every run repeats exactly.

mod afresh;
mod disk;
mod operator;
mod promises;
mod random;
mod scenarios;
mod server;
mod stage;
mod staging;
mod world;
