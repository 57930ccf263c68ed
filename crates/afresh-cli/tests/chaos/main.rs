//! Random rotations, damage, crashes and pauses. Afterwards the newest valid version is in use,
//! `current` is true, and afresh is alive and at rest.
//!
//! A seed fixes the set-up and the steps, and the machine fixes the timing. `AFRESH_CHAOS_SEEDS`
//! says how many seeds to play, and `AFRESH_CHAOS_FIRST` which to begin with.

mod plan;
#[path = "../reader/mod.rs"]
mod reader;
#[path = "../scene/mod.rs"]
mod scene;
mod server;
mod world;

use std::sync::Mutex;
use std::{env, thread};

use crate::plan::Plan;

#[test]
fn the_newest_valid_version_ends_up_in_use() {
    play_seeds(false);
}

/// Each seed ends with poison, and with a start of the server while that is in the source.
#[test]
fn with_a_stage_the_service_ends_up_on_the_newest_version_that_works() {
    play_seeds(true);
}

fn play_seeds(is_staged: bool) {
    let first = setting("AFRESH_CHAOS_FIRST", 0);
    let seeds = Mutex::new(first..first + setting("AFRESH_CHAOS_SEEDS", 12));
    let next_seed = || seeds.lock().unwrap().next();
    let failures = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..AT_A_TIME {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let player = thread::Builder::new().name(format!("seed {seed}"));
                    let playing =
                        player.spawn(move || world::play(&Plan::new(seed, is_staged))).unwrap();
                    if playing.join().is_err() {
                        failures.lock().unwrap().push(format!(
                            "AFRESH_CHAOS_FIRST={seed} AFRESH_CHAOS_SEEDS=1 plays {:?}",
                            Plan::new(seed, is_staged)
                        ));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// A seed mostly waits.
const AT_A_TIME: usize = 4;
