//! The time that the attempt on this thread may take.
//!
//! Reading a clock costs as much as a simple operation. An operation takes at most about as long as
//! going over all that the script holds, so those bytes are added up as effort, and the clock is read
//! only when there has been enough of it. A short script never reads it.

use std::cell::{Cell, OnceCell};
use std::sync::Weak;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;

use crate::limits::Stop;

/// For scripts whose operations are few but slow, such as copies of a large array.
const MAX_CPU_TIME: Duration = Duration::from_secs(5);
/// Far longer, so that a busy machine fails no script. Rhai sleeps when a captured variable is locked.
const MAX_TIME: Duration = Duration::from_secs(120);
/// Several times what starting a thread takes.
const MAX_BRIEF_TIME: Duration = Duration::from_micros(500);

const EFFORT_BETWEEN_READINGS: usize = 256 << 10;
const LEAST_EFFORT: usize = 1 << 10;

/// What the attempts on threads of their own share.
pub struct Allowance {
    pub started: Instant,
    /// By the attempts before this one.
    pub cpu_time_used: Duration,
    /// Is dropped when nobody waits for the script any more.
    pub waiter: Weak<()>,
}

struct Effort {
    since_reading: Cell<usize>,
    per_operation: Cell<usize>,
    attempt: Cell<Attempt>,
}

#[derive(Clone, Copy)]
enum Attempt {
    None,
    Brief { first_reading: Option<Instant> },
    Long,
}

thread_local! {
    static EFFORT: Effort = const {
        Effort { since_reading: Cell::new(0), per_operation: Cell::new(0), attempt: Cell::new(Attempt::None) }
    };
    /// A long attempt has its thread to itself.
    static ALLOWANCE: OnceCell<Allowance> = const { OnceCell::new() };
}

/// Times an attempt while it lives.
pub struct Clock(());

impl Clock {
    /// With no allowance, the attempt is a brief one. A script also works on the literals in its source.
    pub fn start(allowance: Option<Allowance>, source_bytes: usize) -> Self {
        let attempt = allowance.map_or(Attempt::Brief { first_reading: None }, |allowance| {
            ALLOWANCE.with(|own| _ = own.set(allowance));
            Attempt::Long
        });
        EFFORT.with(|effort| {
            effort.attempt.set(attempt);
            effort.since_reading.set(0);
            effort.per_operation.set(LEAST_EFFORT + source_bytes);
        });
        Self(())
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        EFFORT.with(|effort| effort.attempt.set(Attempt::None));
    }
}

pub fn is_brief() -> bool {
    EFFORT.with(|effort| matches!(effort.attempt.get(), Attempt::Brief { .. }))
}

/// From now on, an operation may take long whatever the script holds.
pub fn read_at_each_operation() {
    EFFORT.with(|effort| effort.per_operation.set(EFFORT_BETWEEN_READINGS));
}

/// Counts an operation on this many bytes, and stops the script if its time is up.
#[inline]
pub fn spend(bytes: usize) {
    let is_due = EFFORT.with(|effort| {
        let total = effort.since_reading.get() + effort.per_operation.get() + bytes;
        let is_due = total >= EFFORT_BETWEEN_READINGS;
        effort.since_reading.set(if is_due { 0 } else { total });
        is_due
    });
    if is_due && let Some(stop) = EFFORT.with(|effort| reason_to_stop(&effort.attempt)) {
        stop.raise();
    }
}

/// Of this thread.
pub fn cpu_time() -> Duration {
    ThreadTime::now().as_duration()
}

#[cold]
fn reason_to_stop(attempt: &Cell<Attempt>) -> Option<Stop> {
    match attempt.get() {
        Attempt::None => None,
        Attempt::Brief { first_reading } => {
            let now = Instant::now();
            let first_reading = first_reading.unwrap_or(now);
            attempt.set(Attempt::Brief { first_reading: Some(first_reading) });
            (now - first_reading > MAX_BRIEF_TIME).then_some(Stop::Outgrown)
        }
        Attempt::Long => ALLOWANCE.with(|allowance| allowance.get()?.reason_to_stop()),
    }
}

impl Allowance {
    fn reason_to_stop(&self) -> Option<Stop> {
        if self.waiter.strong_count() == 0 {
            return Some(Stop::Exceeded("nobody waits for the script".into()));
        }
        let elapsed = self.started.elapsed();
        // The CPU clock takes a system call, and is never ahead of the other.
        let is_up =
            elapsed > MAX_CPU_TIME && (elapsed > MAX_TIME || self.cpu_time_used + cpu_time() > MAX_CPU_TIME);
        let seconds = MAX_CPU_TIME.as_secs();
        is_up.then(|| Stop::Exceeded(format!("the script ran for more than {seconds} seconds")))
    }
}
