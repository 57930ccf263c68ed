//! Selects the one process that a name refers to.

use std::collections::HashSet;
use std::fs;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Instant;

use afresh_rules::Finding;

use super::table::{Entry, Table};
use super::{access, container, pod, selector};
use crate::preset::Preset;
use crate::process::{Instance, procfs};

#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Name(&'a str),
    Preset(&'static Preset),
}

impl<'a> Wanted<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Name(name) => name,
            Self::Preset(preset) => preset.programs[0],
        }
    }

    fn among(self, table: &Table) -> Vec<&Entry> {
        match self {
            Self::Name(name) => table.named(name).collect(),
            Self::Preset(preset) => preset.processes(table),
        }
    }
}

/// Finds the master among the processes of that name, in a table no older than `moment`.
pub fn find(
    wanted: Wanted,
    container: Option<&str>,
    known: Known,
    moment: Instant,
) -> Result<Instance, Finding> {
    let table = table(moment)?;
    open(choose(wanted, container, known, &table)?)?.ok_or_else(|| nothing_named(wanted.name()))
}

/// Finds the main process of the container of that name.
pub fn find_main(name: &str, moment: Instant) -> Result<Instance, Finding> {
    let table = table(moment)?;
    let main = container::main_process(name, &table).map(open).transpose()?.flatten();
    main.ok_or_else(|| pod::not_found(format!("no container named {name} is running")))
}

fn table(moment: Instant) -> Result<Rc<Table>, Finding> {
    Table::since(moment).map_err(|error| {
        Finding::Broken(format!("cannot list the processes in /proc: {error}; mount it"))
    })
}

fn open(entry: &Entry) -> Result<Option<Instance>, Finding> {
    let process = selector::open(entry.pid).map_err(Finding::Broken)?;
    Ok(process.filter(|process| process.id().start_ticks == entry.start_ticks))
}

/// The masters that were found before.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub held: Option<&'a Entry>,
    pub exited_masters: &'a [ExitedMaster],
}

fn choose<'a>(
    wanted: Wanted,
    container: Option<&str>,
    known: Known,
    table: &'a Table,
) -> Result<&'a Entry, Finding> {
    let name = wanted.name();
    let inherited = INHERITED.get_or_init(|| table.children(std::process::id()).collect());
    let mut matches = wanted.among(table);
    matches.retain(|it| !is_ours(it, table, inherited));
    matches.retain(|it| container.is_none_or(|name| container::has(name, it)));
    // An exiting process loses its name before its pidfd reports the exit.
    let leaving = known.held.filter(|held| matches.iter().all(|entry| entry.pid != held.pid));
    let leaving = leaving.cloned().map(ExitedMaster::now);
    let is_left =
        |entry: &&Entry| known.exited_masters.iter().chain(&leaving).any(|it| it.left(entry));
    let (left_behind, masters): (Vec<_>, Vec<_>) =
        masters(&matches, table).into_iter().partition(is_left);

    match masters[..] {
        [] if left_behind.is_empty() => Err(nothing_named(name)),
        [] => Err(Finding::Doubtful(format!("only workers of an exited {name} are left"))),
        [master] => Ok(master),
        ref several => Err(Finding::Broken(ambiguity(name, several))),
    }
}

fn nothing_named(name: &str) -> Finding {
    pod::not_found(format!("no process is named {name}"))
}

/// A target that has exited. Its workers may outlive it, and none of them is its successor.
pub struct ExitedMaster {
    master: Entry,
    exit_ticks: u64,
}

impl ExitedMaster {
    pub fn now(master: Entry) -> Self {
        let ticks = procfs::uptime() * rustix::param::clock_ticks_per_second() as u32;
        Self { master, exit_ticks: ticks.as_secs() }
    }

    /// Whether `entry` is a leftover worker. A daemon that the master forked has left its group.
    fn left(&self, entry: &Entry) -> bool {
        entry.only_forked
            && [self.master.group, self.master.pid].contains(&entry.group)
            && (self.master.start_ticks..=self.exit_ticks).contains(&entry.start_ticks)
    }
}

/// The matches that descend from no other match.
fn masters<'a>(matches: &[&'a Entry], table: &Table) -> Vec<&'a Entry> {
    // A start script that is named like its program would die of a signal meant for the program.
    let ancestors = matches.iter().filter(|it| !it.is_shell).flat_map(|it| table.ancestors(it));
    let wrappers: HashSet<u32> = ancestors.filter(|it| it.is_shell).map(|it| it.pid).collect();
    let wraps = |it: &Entry| {
        it.is_shell
            && (wrappers.contains(&it.pid) || it.only_forked && wrappers.contains(&it.parent))
    };
    let mut masters: Vec<&Entry> = matches.iter().copied().filter(|entry| !wraps(entry)).collect();
    let pids: HashSet<u32> = masters.iter().map(|entry| entry.pid).collect();
    masters.retain(|entry| !table.ancestors(entry).any(|ancestor| pids.contains(&ancestor.pid)));
    masters
}

/// Whether `entry` is afresh or one of its commands, such as `--validate 'nginx -t'`.
///
/// A daemon that such a command started has its own session, and does not count as ours.
fn is_ours(entry: &Entry, table: &Table, inherited: &[u32]) -> bool {
    let Some(own) = table.get(std::process::id()) else { return false };
    let mut line = std::iter::once(entry).chain(table.ancestors(entry));
    entry.pid == own.pid
        || entry.session == own.session
            && line.any(|it| it.parent == own.pid && !inherited.contains(&it.pid))
}

/// Command lines are left out, since they may hold secrets.
fn ambiguity(name: &str, masters: &[&Entry]) -> String {
    let describe = |entry: &&Entry| {
        let mut facts = Vec::new();
        let exe = fs::read_link(format!("/proc/{}/exe", entry.pid));
        facts.extend(exe.map(|path| path.display().to_string()));
        facts.extend(access::Credentials::of(entry.pid).map(|it| format!("uid {}", it.uid())));
        facts.push(format!("parent {}", entry.parent));
        format!("{} ({})", entry.pid, facts.join(", "))
    };
    let mut list: Vec<String> = masters.iter().take(LISTED).map(describe).collect();
    if masters.len() > LISTED {
        list.push(format!("and {} more", masters.len() - LISTED));
    }
    let (count, list) = (masters.len(), list.join(", "));
    format!(
        "{count} unrelated processes are named {name}: {list}; choose one with --pid-file or --pid"
    )
}

/// The children that we had before running any command, as after `server & exec afresh watch`.
static INHERITED: OnceLock<Vec<u32>> = OnceLock::new();

const LISTED: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    /// Above the kernel's limit, so that no real process has it.
    const BASE: u32 = 5_000_000;

    fn started(pid: u32, parent: u32) -> Entry {
        let (pid, parent) = (BASE + pid, BASE + parent);
        let (group, session) = (BASE + 1, BASE + 1);
        Entry { pid, parent, group, session, start_ticks: 1, only_forked: false, is_shell: false }
    }

    fn forked(pid: u32, parent: u32) -> Entry {
        Entry { only_forked: true, ..started(pid, parent) }
    }

    fn later(entry: Entry) -> Entry {
        Entry { start_ticks: u64::MAX, ..entry }
    }

    fn chosen(known: Known, same_name: &[Entry]) -> Result<u32, String> {
        let table = Table::with_same_name("server", same_name);
        let master = choose(Wanted::Name("server"), None, known, &table)
            .map_err(|miss| miss.text().to_owned())?;
        Ok(master.pid - BASE)
    }

    #[test]
    fn a_master_that_is_exiting_is_not_given_up_for_its_workers() {
        let master = started(1, 0);
        let known = Known { held: Some(&master), exited_masters: &[] };
        assert_eq!(chosen(known, &[master.clone(), forked(2, 1)]), Ok(1));
        for workers in [&[forked(2, 1)][..], &[forked(2, 0), forked(3, 0)]] {
            assert!(chosen(known, workers).is_err_and(|miss| miss.starts_with("only workers")));
        }
        assert_eq!(chosen(known, &[forked(2, 0), started(4, 0)]), Ok(4));
    }

    #[test]
    fn what_an_orphaned_worker_forks_is_no_successor_either() {
        let known = Known { held: None, exited_masters: &[ExitedMaster::now(started(1, 0))] };
        let orphans = [forked(2, 0), later(forked(3, 2))];
        assert!(chosen(known, &orphans).is_err_and(|miss| miss.starts_with("only workers")));
        let successor = [later(started(4, 0)), later(forked(5, 4))];
        assert_eq!(chosen(known, &[orphans, successor].concat()), Ok(4));
    }

    #[test]
    fn the_program_under_an_orphaned_part_of_its_start_script_is_taken() {
        let shell = |entry| Entry { is_shell: true, ..entry };
        let known =
            Known { held: None, exited_masters: &[ExitedMaster::now(shell(started(1, 0)))] };
        assert_eq!(chosen(known, &[shell(forked(2, 0)), later(started(3, 2))]), Ok(3));
    }

    #[test]
    fn a_held_daemon_hides_no_other_match() {
        let daemon = forked(1, 0);
        let known = Known { held: Some(&daemon), exited_masters: &[] };
        let miss = chosen(known, &[daemon.clone(), forked(2, 0)]).unwrap_err();
        assert!(miss.starts_with("2 unrelated"), "{miss}");
    }
}
