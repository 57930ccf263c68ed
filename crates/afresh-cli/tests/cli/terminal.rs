//! `afresh run` on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use afresh_testkit::process::{Running, Signal};
use afresh_testkit::wait_until;
use rustix::pty::{self, OpenptFlags};

use crate::puppet::PUPPET;
use crate::reader::send;
use crate::scene::{Scene, give_it_a_chance, is_dead, process_field};

#[test]
fn each_child_reads_the_terminal_and_ctrl_c_ends_it() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(&scene, "exec afresh run $PAIR $QUICK -- sh reader");
    scene.entry("start", 1);
    terminal.press("one\n");
    assert_eq!(scene.entry("read", 1), "one");

    scene.wait_for_rest();
    scene.rotate();
    scene.entry("start", 2);
    terminal.press("two\n");
    assert_eq!(scene.entry("read", 2), "two");

    terminal.press(CTRL_C);
    assert_eq!(terminal.session.wait().code(), Some(130));
}

#[test]
fn a_child_that_handles_ctrl_c_gets_it_once_and_lives_on() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(&scene, "exec afresh run $PAIR --grace 10ms -- sh app INT");
    scene.entry("start", 1);
    terminal.press(CTRL_C);
    scene.entry("INT", 1);
    give_it_a_chance();
    assert_eq!(scene.story(), "start INT");
    assert!(terminal.session.is_running());
}

#[test]
fn the_terminal_is_handed_back() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(&scene, "afresh run $PAIR -- true; exec sh reader");
    scene.entry("start", 1);
    terminal.press("after\n");
    assert_eq!(scene.entry("read", 1), "after");
}

#[test]
fn ctrl_z_returns_to_the_shell_and_fg_resumes() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(&scene, "exec sh -i");
    terminal.press("afresh run $PAIR -- sh reader\n");
    let child = scene.entry("start", 1);
    let afresh = process_field(&child, "PPid").unwrap();
    terminal.press(CTRL_Z);
    let is_stopped = |pid| process_field(pid, "State").unwrap().starts_with('T');
    wait_until("both to stop", || is_stopped(&child) && is_stopped(&afresh));
    terminal.press("echo prompt >> journal; fg\n");
    scene.entry("prompt", 1);
    terminal.press("resumed\n");
    assert_eq!(scene.entry("read", 1), "resumed");
    terminal.press(CTRL_C);
    wait_until("afresh to end", || process_field(&afresh, "State").is_none());
    terminal.press("exit\n");
    terminal.session.wait();
}

#[test]
fn a_background_job_leaves_the_terminal_to_the_shell() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(&scene, "exec sh -i");
    terminal.press("afresh run $PAIR $QUICK -- sh app &\n");
    scene.entry("start", 1);
    scene.wait_for_rest();
    scene.rotate();
    scene.entry("start", 2);
    terminal.press("kill $!; wait $!; echo ended $? >> journal; exit\n");
    assert_eq!(scene.entry("ended", 1), "0");
}

#[test]
fn a_watch_outlives_a_hangup_but_not_its_terminal() {
    let scene = Scene::new();
    let mut terminal = Terminal::open(
        &scene,
        "afresh watch $PAIR 2>log & echo \"watch $!\" >> journal; read -r _",
    );
    let pid = scene.entry("watch", 1);
    scene.wait_for_rest();
    send(&pid, Signal::HUP);
    wait_until("its word on that", || scene.read("log").contains("SIGHUP changes nothing"));
    terminal.press("\n");
    wait_until("its end", || is_dead(&pid));
}

struct Terminal {
    session: Running,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// Reading the other side fails whenever this one is not open.
    _device: File,
}

impl Terminal {
    fn open(scene: &Scene, line: &str) -> Self {
        scene.write("reader", READER);
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
        let device = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut chunk = [0; 1024];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..length]);
            }
        });
        let session = scene.spawn(&format!("{PUPPET} terminal {name} '{line}'"));
        Self { session, keyboard, screen, _device: device }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- screen ---\n{}", String::from_utf8_lossy(&self.screen.lock().unwrap()));
        }
    }
}

const READER: &str =
    r#"echo "start $$" >> journal; while read -r line; do echo "read $line" >> journal; done"#;
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
