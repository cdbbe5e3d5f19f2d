//! A plan, with what each of its nodes does.

use std::time::Duration;

use super::Retry;
use crate::frame::Notation;
use crate::ledger::Retention;
use crate::plan::Plan;
use crate::value::{Digest, Leaf, Value};

/// Where an executor is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Thread,
    Task,
    /// It doesn't block, so whoever is advancing the run calls it.
    Any,
}

/// An executor whose instance belongs to a run: its number, and that of the instance's seat.
#[derive(Clone, Copy)]
pub struct Leased {
    pub number: usize,
    pub seat: usize,
}

#[derive(Clone, Copy)]
pub struct Executor {
    pub lane: Lane,
    pub leased: Option<Leased>,
}

#[derive(Clone, Copy)]
pub enum Action {
    /// A `start` with no `output`.
    PassInput,
    /// `start` and `response`: the bindings are the outputs.
    Output,
    Pause,
    Wait,
    Call(Executor),
}

#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub retry: Retry,
    pub timeout: Option<Duration>,
    /// A failure becomes an error record.
    pub continues: bool,
}

/// What a node has to do with flows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Node,
    /// The only node of a flow's program.
    Body,
    /// A flow's step that runs another flow as its child.
    Opener,
}

pub struct Behavior<L> {
    pub id: Value<L>,
    pub action: Action,
    pub is_start: bool,
    /// Of its bindings.
    pub names: Vec<Value<L>>,
    /// The frame's input is the executor's keywords, in place of bindings.
    pub spreads_input: bool,
    pub policy: Policy,
    pub role: Role,
    /// Its executor is the library's own, and acts only through models and children. A backtest calls it unasked.
    pub is_inert: bool,
}

pub struct Program<L> {
    pub plan: Plan<L>,
    /// One for each of the plan's nodes.
    pub behaviors: Vec<Behavior<L>>,
    pub retention: Retention,
    /// Tells this program from the others of its workflow, in every process.
    pub name: String,
    /// Of the workflow's literals that hold a secret, which a child's noted input must not show.
    pub secrets: Vec<Digest>,
    pub notation: Notation,
}

impl<L: Leaf> Program<L> {
    pub fn new(name: String, plan: Plan<L>, mut behaviors: Vec<Behavior<L>>, retention: Retention) -> Self {
        for (behavior, node) in behaviors.iter_mut().zip(&plan.nodes) {
            behavior.policy.continues |= node.has_error_edges();
        }
        Program { plan, behaviors, retention, name, secrets: Vec::new(), notation: Notation::File }
    }

    pub fn is_flow(&self) -> bool {
        self.behaviors.first().is_some_and(|behavior| behavior.role == Role::Body)
    }
}
