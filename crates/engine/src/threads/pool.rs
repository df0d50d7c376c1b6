//! The process-wide helper threads, which join in whatever work is posted.
//!
//! Invariant: a helper takes a seat only under the board's lock, and counts itself in
//! `Attendance::inside` before it lets go. [`run_parallel`] withdraws its posting under that lock and
//! then waits for the count to reach zero, so no helper touches the work after `run_parallel` returns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nestra_backend::lock;

use super::{MAX_THREADS, lock_briefly, spin};

/// How long a helper polls before it sleeps: enough to bridge the passes of a transfer, and the
/// wait for its last copies.
const LINGER: Duration = Duration::from_millis(1);

/// How many sleepers one thread wakes. Those wake the next, so the caller soon gets to work.
const WAKE_AT_ONCE: usize = 4;

/// Room for values with large arrays inside, which pass over the stack when they are created.
const STACK_BYTES: usize = 64 << 20;

type Work<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Attendance {
    inside: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Posting {
    work: Work<'static>,
    seats: usize,
    attendance: Arc<Attendance>,
}

struct Board {
    postings: Vec<Posting>,
    sleepers: Vec<Thread>,
    helpers: usize,
    /// Helpers that are awake and have no seat.
    looking: usize,
}

static BOARD: Mutex<Board> = Mutex::new(Board {
    postings: Vec::new(),
    sleepers: Vec::new(),
    helpers: 0,
    looking: 0,
});

/// The free seats on the board. It changes under the lock, and is polled without it.
static SEATS: AtomicUsize = AtomicUsize::new(0);

/// The postings on the board, likewise.
static POSTINGS: AtomicUsize = AtomicUsize::new(0);

/// The most threads that any work has asked for, which is how many cores there are to use.
static WIDEST: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Helpers count from 1.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    /// The work that this thread is helping with.
    static HELPING: RefCell<Option<Arc<Attendance>>> = const { RefCell::new(None) };
    static LEAVING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is a helper that other work needs more: because its own has over its share,
/// or because here it `must_wait`. If so, it must return from its work, and its seat becomes free
/// again. The thread that posted the work must not ask.
#[inline]
pub(crate) fn needed_elsewhere(must_wait: impl FnOnce() -> bool) -> bool {
    let postings = POSTINGS.load(Relaxed);
    if postings <= 1 {
        return false;
    }
    let crowded =
        |work: &Arc<Attendance>| work.inside.load(Relaxed) * postings > WIDEST.load(Relaxed);
    let crowded =
        || HELPING.try_with(|work| work.borrow().as_ref().is_some_and(crowded)) == Ok(true);
    let leaves = is_surplus() || SEATS.load(Relaxed) > 0 && (must_wait() || crowded());
    LEAVING.set(leaves);
    leaves
}

/// Whether this helper must leave its core to a thread that has posted work. With more threads than
/// cores, one of them is stopped in the middle of a block, and all others soon wait for it.
fn is_surplus() -> bool {
    let postings = POSTINGS.load(Relaxed);
    postings > 1 && NUMBER.get() + postings > WIDEST.load(Relaxed)
}

/// Runs `work` on this thread, and on up to `threads - 1` helpers that come in time.
/// `work` must get everything done even if nobody comes. A helper's panic is resumed here.
pub fn run_parallel(threads: usize, work: Work<'_>) {
    if threads <= 1 {
        return work();
    }
    let attendance = Arc::new(Attendance::default());
    let posted = Posted(&attendance);
    let mut board = lock_briefly(&BOARD);
    board.postings.push(Posting {
        // SAFETY: only the lifetime changes. Dropping `posted`, also in a panic, ends every use
        // of `work` by the module's invariant.
        work: unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) },
        seats: threads - 1,
        attendance: attendance.clone(),
    });
    SEATS.fetch_add(threads - 1, Relaxed);
    POSTINGS.fetch_add(1, Relaxed);
    WIDEST.fetch_max(threads, Relaxed);
    recruit(board);
    work();
    drop(posted);
    if let Some(panic) = lock(&attendance.panic).take() {
        resume_unwind(panic);
    }
}

/// Withdraws a posting and waits for its helpers when dropped.
struct Posted<'a>(&'a Arc<Attendance>);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        lock_briefly(&BOARD).postings.retain(|posting| {
            let ours = Arc::ptr_eq(&posting.attendance, self.0);
            if ours {
                SEATS.fetch_sub(posting.seats, Relaxed);
                POSTINGS.fetch_sub(1, Relaxed);
            }
            !ours
        });
        spin(|| (self.0.inside.load(Acquire) == 0).then_some(()));
    }
}

/// Wakes or starts a few helpers, if there are seats that nobody is on the way to.
fn recruit(mut board: std::sync::MutexGuard<'_, Board>) {
    let unserved = SEATS.load(Relaxed).saturating_sub(board.looking);
    let wanted = unserved.min(WAKE_AT_ONCE);
    let stay = board.sleepers.len().saturating_sub(wanted);
    let woken = board.sleepers.split_off(stay);
    let new = (wanted - woken.len()).min(MAX_THREADS - 1 - board.helpers);
    let numbers = board.helpers + 1..=board.helpers + new;
    board.helpers += new;
    board.looking += woken.len() + new;
    drop(board);

    woken.iter().for_each(Thread::unpark);
    for number in numbers {
        let helper = thread::Builder::new().name("nestra".into());
        if helper
            .stack_size(STACK_BYTES)
            .spawn(move || help(number))
            .is_err()
        {
            let mut board = lock_briefly(&BOARD);
            board.helpers -= 1;
            board.looking -= 1;
        }
    }
}

fn help(number: usize) {
    NUMBER.set(number);
    // The work that it left last, which is only compared.
    let (mut idle_since, mut left) = (Instant::now(), std::ptr::null());
    loop {
        while is_surplus() {
            thread::sleep(LINGER / 2);
        }
        let tired = spin(|| match SEATS.load(Relaxed) {
            0 => (idle_since.elapsed() > LINGER).then_some(true),
            _ => Some(false),
        });
        let mut board = lock_briefly(&BOARD);
        let open = board
            .postings
            .iter_mut()
            .filter(|posting| posting.seats > 0);
        let need = |work: &Arc<Attendance>| (Arc::as_ptr(work) == left, work.inside.load(Relaxed));
        if let Some(posting) = open.min_by_key(|posting| need(&posting.attendance)) {
            posting.seats -= 1;
            SEATS.fetch_sub(1, Relaxed);
            posting.attendance.inside.fetch_add(1, Relaxed);
            let (work, attendance) = (posting.work, posting.attendance.clone());
            board.looking -= 1;
            recruit(board);
            HELPING.set(Some(attendance.clone()));
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                *lock(&attendance.panic) = Some(panic);
            }
            let mut board = lock_briefly(&BOARD);
            board.looking += 1;
            left = Arc::as_ptr(&attendance);
            let same = |posting: &&mut Posting| Arc::as_ptr(&posting.attendance) == left;
            if let (true, Some(posting)) = (LEAVING.take(), board.postings.iter_mut().find(same)) {
                posting.seats += 1;
                SEATS.fetch_add(1, Relaxed);
            }
            attendance.inside.fetch_sub(1, Release);
            idle_since = Instant::now();
        } else if tired {
            let me = thread::current();
            board.looking -= 1;
            board.sleepers.push(me.clone());
            while board.sleepers.iter().any(|other| other.id() == me.id()) {
                drop(board);
                thread::park();
                board = lock_briefly(&BOARD);
            }
            idle_since = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_on_a_helper_reaches_the_caller_and_the_crew_lives_on() {
        let caller = thread::current().id();
        for _ in 0..2 * MAX_THREADS {
            let arrived = AtomicUsize::new(0);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                run_parallel(2, &|| {
                    if thread::current().id() == caller {
                        spin(|| (arrived.load(Acquire) == 1).then_some(()));
                    } else {
                        arrived.store(1, Release);
                        resume_unwind(Box::new("from a helper"));
                    }
                });
            }));
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"from a helper"));
        }
    }
}
