//! The process's one inotify instance, and which set wants which of its events.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Instant;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::mailbox::{Mailbox, PendingEvents, SetId, lock};
use super::waker;
use super::writers::Write;
use crate::disk::{Disk, for_each_event};
use crate::snapshot::{Interest, WatchRegistrar, is_member};

/// The watches of one set. Dropping it releases those that no other set shares.
pub(super) struct Subscriptions {
    mailbox: Arc<Mailbox>,
    held: HashMap<(Arc<Path>, Interest), Held>,
    round: u32,
    has_gaps: bool,
}

struct Held {
    watch: i32,
    round: u32,
}

impl Subscriptions {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, held: HashMap::new(), round: 0, has_gaps: false }
    }

    fn subscribe(&self, disk: &Disk, path: &Arc<Path>, interest: Interest) -> Option<i32> {
        let target = if interest == Interest::Name { path.parent()? } else { path };
        let instance = instance()?;
        loop {
            let ended = ENDED.load(Ordering::SeqCst);
            // This resolves a path, which can hang, so no lock is held.
            let watch = match inotify::add_watch(instance, &*disk.reachable(target), mask(interest))
            {
                Ok(watch) => watch,
                Err(errno @ (Errno::NOSPC | Errno::NOMEM)) => {
                    fall_back(errno, "fs.inotify.max_user_watches");
                    return None;
                }
                // The path is missing or not accessible. The scan will report that.
                Err(_) => return None,
            };
            let mut routes = lock(&ROUTES);
            // If any watch ended since `add_watch`, it may be this one, and no route was there to
            // receive `IN_IGNORED`. Add it again in that case.
            if ended == ENDED.load(Ordering::SeqCst) || routes_of(&routes, watch).next().is_some() {
                routes.insert(self.route(watch, path, interest), self.mailbox.clone());
                return Some(watch);
            }
        }
    }

    fn unsubscribe(&self, watch: i32, path: &Arc<Path>, interest: Interest) {
        let mut routes = lock(&ROUTES);
        let is_last = routes.remove(&self.route(watch, path, interest)).is_some()
            && routes_of(&routes, watch).next().is_none();
        drop(routes);
        // A set that subscribes concurrently gets `IN_IGNORED`, and adds the watch again.
        if is_last && let Some(instance) = descriptor() {
            let _ = inotify::remove_watch(instance, watch);
        }
    }

    fn route(&self, watch: i32, path: &Arc<Path>, interest: Interest) -> Route {
        let name = path.file_name().filter(|_| interest == Interest::Name).unwrap_or_default();
        let subscriber = Some((self.mailbox.id, path.clone()));
        Route { watch, interest, name: name.into(), subscriber }
    }
}

impl WatchRegistrar for Subscriptions {
    fn watch(&mut self, disk: &Disk, path: &Path, interest: Interest) -> bool {
        let path = Arc::from(path);
        let Some(watch) = self.subscribe(disk, &path, interest) else {
            self.has_gaps = true;
            return false;
        };
        let held = Held { watch, round: self.round };
        if let Some(old) = self.held.insert((path.clone(), interest), held)
            && old.watch != watch
        {
            self.unsubscribe(old.watch, &path, interest);
        }
        true
    }

    fn forget(&mut self, path: &Path, interest: Interest) {
        if let Some(((path, _), held)) = self.held.remove_entry(&(path.into(), interest)) {
            self.unsubscribe(held.watch, &path, interest);
        }
    }

    fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    fn begin(&mut self) {
        self.has_gaps = false;
        self.round = self.round.wrapping_add(1);
    }

    fn end(&mut self) {
        let round = self.round;
        let stale: Vec<_> = self.held.extract_if(|_, held| held.round != round).collect();
        for ((path, interest), held) in stale {
            self.unsubscribe(held.watch, &path, interest);
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        self.begin();
        self.end();
    }
}

/// Readable when there are events to [`drain`].
pub(super) fn descriptor() -> Option<BorrowedFd<'static>> {
    INSTANCE.get().map(AsFd::as_fd)
}

/// Posts the queued events to their mailboxes, and gives the sets that should look.
pub(super) fn drain() -> Vec<SetId> {
    let mut woken = Vec::new();
    let Some(instance) = descriptor() else { return woken };
    // Held while reading, so that a write and its close are posted in order.
    let mut routes = lock(&ROUTES);
    for_each_event(instance, |event| {
        let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
        dispatch(&mut routes, event.wd(), event.events(), name, &mut woken);
    });
    drop(routes);
    woken.sort_unstable();
    woken.dedup();
    woken
}

fn dispatch(
    routes: &mut Routes,
    watch: i32,
    flags: ReadFlags,
    name: Option<&OsStr>,
    woken: &mut Vec<SetId>,
) {
    if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
        ENDED.fetch_add(1, Ordering::SeqCst);
        OVERFLOWED.get_or_init(|| ());
        for mailbox in routes.values() {
            mailbox.open().mark_events_lost();
            woken.push(mailbox.id);
        }
        return;
    }
    let event = EVENTS.fetch_add(1, Ordering::Relaxed);
    let mut post = |mailbox: &Mailbox, real: PathBuf| {
        if note(&mut mailbox.open(), real, flags, event) && woken.last() != Some(&mailbox.id) {
            woken.push(mailbox.id);
        }
    };
    let Some(name) = name else {
        for (route, mailbox) in routes_of(routes, watch) {
            let Some((_, path)) = &route.subscriber else { continue };
            let parent = path.parent().filter(|_| route.interest == Interest::Name);
            post(mailbox, parent.unwrap_or(path).to_owned());
        }
        if flags.contains(ReadFlags::IGNORED) {
            ENDED.fetch_add(1, Ordering::SeqCst);
            let ended: Vec<_> = routes_of(routes, watch).map(|(route, _)| route.clone()).collect();
            ended.iter().for_each(|route| _ = routes.remove(route));
        }
        return;
    };
    for (path, mailbox) in subscribers(routes, watch, Interest::Name, name) {
        post(mailbox, path.to_owned());
    }
    if is_member(name) {
        for (path, mailbox) in subscribers(routes, watch, Interest::Members, OsStr::new("")) {
            post(mailbox, path.join(name));
        }
    }
}

/// Records an event, and returns whether it calls for a scan.
fn note(pending: &mut PendingEvents, real: PathBuf, flags: ReadFlags, event: u64) -> bool {
    let mut needs_scan = true;
    let mut is_replacement = flags.intersects(ARRIVED);
    if flags.contains(ReadFlags::ISDIR) {
        // Nobody writes to a directory.
    } else if flags.contains(ReadFlags::MODIFY) {
        let write = pending.writers.wrote(&real, Instant::now());
        pending.is_torn |= write != Write::Endless;
        (needs_scan, is_replacement) = (write != Write::Awaited, write == Write::First);
    } else if flags.contains(ReadFlags::CREATE) {
        pending.writers.created(&real, Instant::now());
    } else if flags.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::DELETE | MOVED) {
        pending.writers.finished(&real);
    }
    if is_replacement {
        pending.replace(&real, event);
    }
    pending.touch(real);
    needs_scan
}

fn routes_of(routes: &Routes, watch: i32) -> impl Iterator<Item = (&Route, &Arc<Mailbox>)> {
    let first =
        Route { watch, interest: Interest::Ancestor, name: Box::default(), subscriber: None };
    routes.range(first..).take_while(move |(route, _)| route.watch == watch)
}

fn subscribers<'a>(
    routes: &'a Routes,
    watch: i32,
    interest: Interest,
    name: &'a OsStr,
) -> impl Iterator<Item = (&'a Path, &'a Mailbox)> {
    routes
        .range(Route { watch, interest, name: name.into(), subscriber: None }..)
        .take_while(move |(to, _)| (to.watch, to.interest, &*to.name) == (watch, interest, name))
        .filter_map(|(route, mailbox)| Some((&*route.subscriber.as_ref()?.1, &**mailbox)))
}

/// Leaves out opens and reads, or our own would wake us.
fn mask(interest: Interest) -> WatchFlags {
    let itself = WatchFlags::MASK_ADD | WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
    let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    match interest {
        Interest::Ancestor => itself | WatchFlags::ONLYDIR,
        Interest::Inode => itself | writes | WatchFlags::EXCL_UNLINK,
        Interest::Members | Interest::Name => {
            itself | writes | names | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK
        }
    }
}

/// Tries again at each call, since another program may have given an instance back.
fn instance() -> Option<BorrowedFd<'static>> {
    if INSTANCE.get().is_none() {
        match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Ok(instance) => {
                let _ = INSTANCE.set(instance);
                waker::wake();
            }
            Err(errno) => fall_back(errno, "fs.inotify.max_user_instances"),
        }
    }
    descriptor()
}

fn fall_back(error: Errno, limit: &str) {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(|| {
        tracing::warn!(
            %error,
            "file events are not available, so changes are found by polling; raise {limit}"
        );
    });
}

/// Logs once that events were lost. Separate from [`drain`], since logging can block.
pub(super) fn report_overflow() {
    static LOGGED: Once = Once::new();
    if OVERFLOWED.get().is_some() {
        LOGGED.call_once(|| {
            tracing::warn!(
                "the queue of file events overflowed, so all files are read again; \
                 raise fs.inotify.max_queued_events"
            );
        });
    }
}

/// Ordered so that all subscribers to one event are adjacent.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    watch: i32,
    interest: Interest,
    name: Box<OsStr>,
    /// `None` only in the lower bound of a search.
    subscriber: Option<(SetId, Arc<Path>)>,
}

type Routes = BTreeMap<Route, Arc<Mailbox>>;

static INSTANCE: OnceLock<OwnedFd> = OnceLock::new();
static ROUTES: Mutex<Routes> = Mutex::new(BTreeMap::new());
/// Counts the watches that the kernel has ended.
static ENDED: AtomicU64 = AtomicU64::new(0);
static EVENTS: AtomicU64 = AtomicU64::new(0);
static OVERFLOWED: OnceLock<()> = OnceLock::new();

const MOVED: ReadFlags = ReadFlags::MOVED_FROM.union(ReadFlags::MOVED_TO);
/// Events after which a path refers to a different file or directory.
const ARRIVED: ReadFlags = ReadFlags::MOVED_TO.union(ReadFlags::CREATE).union(ReadFlags::MOVE_SELF);
