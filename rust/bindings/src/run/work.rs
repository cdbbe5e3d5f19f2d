//! Gathers what a worker needs for a call while the machine is locked, so that the call can be made without it.

use std::borrow::Cow;

use loopledger_core::run::{Action, Executor, Next, Replies, Ticket};
use loopledger_core::value::Value;
use pyo3::intern;
use pyo3::prelude::*;

use super::children::Asker;
use super::context::Context;
use super::{Engine, PythonHost, Run};
use crate::callee::{Callee, CalleeSpec};
use crate::program::Program;
use crate::raw::{Obj, Variables, thread_safe};
use crate::values::{PyValue, none, scalar};

/// A call that has begun, and goes on elsewhere or later.
pub struct Routine {
    /// A coroutine or a generator.
    pub object: Obj,
    /// The arguments that the call could change, which are checked when it ends.
    pub arguments: Vec<Obj>,
    pub snapshot: Option<Obj>,
    pub may_suspend: bool,
    /// Its context variables, once it has left the worker that began it.
    pub variables: Option<Variables>,
    /// Who is to get the outcomes of the children that the call waits for.
    pub asker: Option<Asker>,
}

thread_safe!(Routine { object, arguments, snapshot, may_suspend, variables, asker });

impl Routine {
    #[inline(always)]
    pub fn with_variables<T>(&self, py: Python<'_>, resume: impl FnOnce(&Obj) -> PyResult<T>) -> PyResult<T> {
        let _entered = self.variables.clone().map(|variables| variables.enter(py)).transpose()?;
        resume(&self.object)
    }

    /// Closes the coroutine or generator. Dropping it would too, but would warn that it was never awaited.
    pub fn close(&self, py: Python<'_>) {
        _ = self.with_variables(py, |object| object.call_method(intern!(py, "close"), &[]));
    }
}

/// A worker's room for the call that it is about to make. It is used again for the next.
#[derive(Default)]
pub struct Bench {
    pub arguments: Vec<Obj>,
    /// The variables that can't be built under the lock, with their places among the arguments; or the frame's
    /// input, if that is spread.
    pub unbuilt: Vec<(usize, PyValue)>,
    pub context: Option<Context>,
    /// How many records the run has.
    pub counter: u64,
}

thread_safe!((usize, PyValue));
thread_safe!(Bench { arguments, unbuilt, context, counter });

impl Bench {
    /// Empties the bench. This may be done under the lock: what it drops is held elsewhere too, or runs no code.
    #[cold]
    pub fn clear(&mut self) {
        (self.arguments, self.unbuilt, self.context) = Default::default();
    }

    /// Takes a frame's input as the arguments. Scalars for the callee's first parameters go by position.
    #[inline]
    fn spread(&mut self, py: Python<'_>, input: &PyValue, callee: &CalleeSpec) {
        let is_in_place = |((name, value), parameter): (&(PyValue, PyValue), &Obj)| {
            matches!(name, Value::Text(name) if name.is(parameter))
                && (matches!(value, Value::Int(_) | Value::Text(_))
                    || (matches!(value, Value::Float(_)) && callee.whole_numbers.is_empty()))
        };
        let entries = input.entries();
        if callee.takes_values_as_they_are()
            && !callee.wants_context
            && entries.len() <= callee.positional.len()
            && entries.iter().zip(&callee.positional).all(is_in_place)
        {
            self.arguments.extend(entries.iter().filter_map(|(_, value)| scalar(py, value)));
        } else {
            self.unbuilt.push((0, input.clone()));
        }
    }

    #[inline(always)]
    fn add(&mut self, py: Python<'_>, value: Cow<'_, PyValue>, as_it_is: bool, callee: &CalleeSpec) {
        let as_it_is = as_it_is && (!matches!(*value, Value::Float(_)) || callee.whole_numbers.is_empty());
        let argument = as_it_is.then(|| scalar(py, &value)).flatten().unwrap_or_else(|| {
            self.unbuilt.push((self.arguments.len(), value.into_owned()));
            none(py)
        });
        self.arguments.push(argument);
    }
}

pub enum Work<'py> {
    /// Calls an executor with the arguments on the bench.
    Call {
        program: Bound<'py, Program>,
        node: usize,
        callee: Bound<'py, Callee>,
    },
    /// This run has not used the executor yet: the lease must make it, or hand it over.
    Resolve(usize),
    Continue(Box<(Box<Routine>, Option<Replies<PythonHost>>)>),
}

impl Engine {
    /// Prepares the work for `next`. Returns `None` if that is no call, or its variables have failed its frame.
    #[inline(always)]
    pub fn work_for<'py>(
        &mut self,
        run: &Bound<'py, Run>,
        next: Next,
        bench: &mut Bench,
    ) -> Option<(Ticket, Work<'py>)> {
        match next {
            Next::Start(ticket) => Some((ticket, self.gather(run, ticket, bench)?)),
            Next::Continue(ticket) => {
                Some((ticket, Work::Continue(Box::new(self.machine.take_routine(ticket)?))))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn gather<'py>(
        &mut self,
        run: &Bound<'py, Run>,
        ticket: Ticket,
        bench: &mut Bench,
    ) -> Option<Work<'py>> {
        let (py, site) = (run.py(), self.machine.site(ticket));
        let (program, node) = (site.frame.program.object.bind(py), site.node);
        let behavior = &site.frame.program.behaviors[node];
        let callee = match (&program.get().callings(py)[node].callee, behavior.action) {
            (Some(callee), _) => callee,
            (None, Action::Call(Executor { leased: Some(leased), .. })) => {
                match self.callees.get(leased.number) {
                    Some(Some(callee)) => callee,
                    _ => return Some(Work::Resolve(leased.number)),
                }
            }
            _ => unreachable!("only executors' nodes are started"),
        };
        let (program, callee) = (program.clone(), callee.bind(py).clone());
        let spec = callee.get().spec(py);
        let as_it_is = spec.takes_values_as_they_are();
        if spec.wants_context {
            bench.context = Some(Context::new(run, ticket, &site, self.machine.distinction(ticket)));
        }
        if behavior.spreads_input {
            bench.spread(py, &site.frame.frame.ledger.input, spec);
        } else if !self.machine.bind(
            ticket,
            #[inline(always)]
            |value| bench.add(py, value, as_it_is, spec),
        ) {
            bench.clear();
            return None;
        }
        bench.counter = self.machine.journal.counter;
        Some(Work::Call { program, node, callee })
    }
}
