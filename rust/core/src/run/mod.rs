//! A run as a state machine: it is told what happened and when, and answers with work and [`Effect`]s.
//!
//! A host keeps the [`Machine`] under a lock. Each time it takes the lock it calls [`Machine::set_time`],
//! reports what happened, and calls [`Machine::settle`]. It performs the effects after unlocking.
//!
//! | what happened | method |
//! |---|---|
//! | a worker is free | [`Machine::next`] |
//! | a call came to something | [`Machine::complete`], or [`Machine::complete_and_next`] |
//! | the alarm's time came | [`Machine::on_alarm`] |
//! | the store committed | [`Journal::committed`] |
//! | a pause was answered, or its store says that it has expired | [`Machine::settle_pause`] |
//! | someone stops the run | [`Machine::cancel`], [`Machine::abort`], [`Machine::wind_down`] |
//! | an executor asks for something | the methods in `requests` |
//! | a flow's body calls a step, or waits for one | the methods in `flow` |
//!
//! The machine never drops a host's [`Host::Cause`], [`Host::Routine`], [`Host::Task`] or [`Host::Waiter`]
//! itself, since that may run the host's code: they leave in an effect.

mod attempts;
mod calls;
mod children;
mod ending;
mod events;
mod flow;
mod journal;
mod keys;
mod machine;
mod marks;
mod origins;
mod pauses;
mod precedent;
mod program;
mod requests;
mod restarts;
mod retry;
mod reuse;
mod seats;
mod stepping;
mod succession;
mod time;
mod timers;
mod waits;
mod workers;

use crate::value::Leaf;
use std::ops::Deref;

pub use attempts::{AttemptFailure, Next, Outcome};
pub use calls::{Site, Ticket};
pub use children::{Replies, Request};
pub use ending::{Cause, Ending, Failure, Status};
pub use events::{Event, EventKind, Stream};
pub use flow::{Body, Handed, StepRequest, Turn};
pub use journal::{Journal, Usage};
pub use keys::execution_key;
pub use machine::{Effect, Machine, RunFrame};
pub use origins::{Origins, files_of};
pub use pauses::{Pause, PauseChange, ResumeRefusal, Verdict};
pub use precedent::{Earlier, ReuseRule, Treatment, VariablesSum};
pub use program::{Action, Behavior, Executor, Lane, Leased, Policy, Program, Role};
pub use restarts::{LEFT_OUT, OnDroppedAnswer};
pub use retry::Retry;
pub use reuse::{Backtest, FileCheck, Halt, Live, Reuse, Rules};
pub use seats::SeatUse;
pub use time::{Moment, Now};
pub use workers::Worker;

/// The types of whoever makes the calls. The machine looks inside the first two only.
pub trait Host: Sized + 'static {
    type Leaf: Leaf;
    type Program: Deref<Target = Program<Self::Leaf>>;
    /// An exception.
    type Cause;
    /// A call that has begun, and goes on elsewhere or later.
    type Routine;
    /// What a suspended call can be cancelled through.
    type Task;
    /// What hands child frames' outcomes to a call that awaits them.
    type Waiter;
}
