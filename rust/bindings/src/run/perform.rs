//! Calls an executor, and turns what comes back into an outcome. No lock is held here.

use loopledger_core::run::{AttemptFailure, Outcome, Replies, Ticket};
use loopledger_core::value::Value;
use pyo3::intern;
use pyo3::prelude::*;

use super::children::Children;
use super::failures::failure;
use super::scope::Scope;
use super::work::{Bench, Routine, Work};
use super::{PythonHost, Run, files, guard};
use crate::callee::{Callee, CalleeSpec};
use crate::program::{Program, keywords};
use crate::raw::{Obj, Sent};
use crate::values::{ALTERED, Builder, Classes, Freezer, Refusal, int, none};

pub enum Performed {
    CameTo(Outcome<PythonHost>),
    /// The rest is left to the task lane.
    Awaits(Routine),
    /// No call was made, because its variables failed the frame.
    NotCalled,
}

/// Does the work as far as it goes without an event loop.
#[inline(always)]
pub fn perform<'py>(
    run: &Bound<'py, Run>,
    scope: &mut Scope<'_>,
    bench: &mut Bench,
    ticket: Ticket,
    work: Work<'py>,
) -> PyResult<Performed> {
    files::enter_call(ticket);
    match work {
        Work::Call { program, node, callee } => {
            let callee = callee.get().spec(run.py());
            match call(run, program.get(), node, callee, bench) {
                Ok(object) if !object.is_plain_dict() && (object.is_awaitable() || object.is_generator()) => {
                    let routine = Routine {
                        may_suspend: callee.may_suspend(&object),
                        object,
                        arguments: if bench.arguments.is_empty() {
                            Vec::new()
                        } else {
                            std::mem::take(&mut bench.arguments)
                        },
                        snapshot: callee.snapshot.clone(),
                        variables: None,
                        asker: None,
                    };
                    resume(run, scope, ticket, routine, None)
                }
                returned => {
                    let outcome = digest(run, ticket, returned, &bench.arguments, callee.snapshot.as_ref());
                    bench.arguments.clear();
                    outcome.map(Performed::CameTo)
                }
            }
        }
        Work::Continue(parked) => resume(run, scope, ticket, *parked.0, parked.1),
        Work::Resolve(number) => resolve(run, scope, bench, ticket, number),
    }
}

/// Calls the executor. The arguments stay on the bench to be checked, unless all of them are immutable.
#[inline(always)]
fn call(
    run: &Bound<'_, Run>,
    program: &Program,
    node: usize,
    callee: &CalleeSpec,
    bench: &mut Bench,
) -> PyResult<Obj> {
    let py = run.py();
    if callee.wants_context || !bench.unbuilt.is_empty() || files::are_watched(program) {
        return build_and_call(run, program, node, callee, bench).inspect_err(|_| {
            bench.unbuilt.clear();
            bench.context = None;
        });
    }
    let returned =
        callee.function.call_with_keywords(py, &program.callings(py)[node].keywords[0], &bench.arguments);
    bench.arguments.clear();
    returned
}

#[inline(never)]
fn build_and_call(
    run: &Bound<'_, Run>,
    program: &Program,
    node: usize,
    callee: &CalleeSpec,
    bench: &mut Bench,
) -> PyResult<Obj> {
    let (py, this) = (run.py(), run.get());
    let (behavior, builder) = (&program.core(py).behaviors[node], this.builder(py, bench.counter));
    if behavior.spreads_input {
        return call_with_input(&builder, program, &this.classes, callee, bench);
    }
    for (place, value) in &bench.unbuilt {
        bench.arguments[*place] = callee.argument(&behavior.names[*place], value, &builder, &this.classes)?;
    }
    let built = bench.unbuilt.iter().map(|(at, value)| (&behavior.names[*at], value, &bench.arguments[*at]));
    files::begin_call(&builder, program, &bench.arguments, built)?;
    bench.unbuilt.clear();
    call_with_context(py, callee, &program.callings(py)[node].keywords, bench)
}

#[inline(never)]
fn call_with_input(
    builder: &Builder<'_, '_>,
    program: &Program,
    classes: &Py<Classes>,
    callee: &CalleeSpec,
    bench: &mut Bench,
) -> PyResult<Obj> {
    let input = bench.unbuilt.pop().map_or(Value::Null, |(_, input)| input);
    for (name, value) in input.entries() {
        bench.arguments.push(callee.argument(name, value, builder, classes)?);
    }
    let built = input.entries().iter().rev().zip(bench.arguments.iter().rev());
    let built = built.map(|((name, value), argument)| (name, value, argument));
    files::begin_call(builder, program, &bench.arguments, built)?;
    let names: Vec<_> = input.entries().iter().map(|(name, _)| name.clone()).collect();
    call_with_context(builder.py, callee, &keywords(builder.py, &names, None)?, bench)
}

#[inline(always)]
fn call_with_context(
    py: Python<'_>,
    callee: &CalleeSpec,
    names: &[Obj; 2],
    bench: &mut Bench,
) -> PyResult<Obj> {
    if let Some(context) = bench.context.take() {
        let place = if callee.context_is_first { 0 } else { bench.arguments.len() };
        bench.arguments.insert(place, Bound::new(py, context)?.into());
    }
    let variant = usize::from(callee.wants_context && !callee.context_is_first);
    callee.function.call_with_keywords(py, &names[variant], &bench.arguments)
}

#[inline(never)]
fn resolve(
    run: &Bound<'_, Run>,
    scope: &mut Scope<'_>,
    bench: &mut Bench,
    ticket: Ticket,
    number: usize,
) -> PyResult<Performed> {
    let py = run.py();
    let lease = run.get().service(py, |services| &services.lease)?;
    let callee = match lease.call_method(intern!(py, "resolve"), &[int(py, number)]) {
        Ok(callee) => Callee::new(py, callee.bind(py).extract()?)?,
        Err(error) => return Ok(Performed::CameTo(failure(py, error))),
    };
    // What a factory sets would reach only the call that happens to come first.
    scope.renew(py)?;
    let mut engine = run.get().lock(py)?;
    if !engine.machine.is_current(ticket) {
        drop(engine);
        return Ok(Performed::CameTo(Outcome::Nothing));
    }
    engine.machine.set_lane(number, callee.get().spec(py).lane.into());
    let room = engine.callees.len().max(number + 1);
    engine.callees.resize_with(room, || None);
    engine.callees[number] = Some(callee);
    let work = engine.gather(run, ticket, bench);
    Run::unlock(run, engine)?;
    work.map_or(Ok(Performed::NotCalled), |work| perform(run, scope, bench, ticket, work))
}

#[inline(always)]
fn resume(
    run: &Bound<'_, Run>,
    scope: &mut Scope<'_>,
    ticket: Ticket,
    routine: Routine,
    replies: Option<Replies<PythonHost>>,
) -> PyResult<Performed> {
    if routine.object.is_generator() {
        resume_generator(run, scope, ticket, Box::new(routine), replies).map(Performed::CameTo)
    } else {
        Ok(Performed::Awaits(routine))
    }
}

/// Runs a generator to its next request for children, or to its end.
fn resume_generator(
    run: &Bound<'_, Run>,
    scope: &mut Scope<'_>,
    ticket: Ticket,
    mut routine: Box<Routine>,
    replies: Option<Replies<PythonHost>>,
) -> PyResult<Outcome<PythonHost>> {
    let py = run.py();
    let replies = routine
        .asker
        .take()
        .zip(replies)
        .map_or_else(|| Ok(none(py)), |(asker, replies)| asker.show(py, replies));
    let returned = match replies
        .and_then(|replies| routine.with_variables(py, |generator| generator.send(py, &replies)))
    {
        Ok(Sent::Returned(value)) => Ok(value),
        Ok(Sent::Yielded(yielded)) if yielded.bind(py).is_instance_of::<super::Body>() => {
            if routine.variables.is_none() {
                routine.variables = scope.hand_over(py)?;
            }
            return Ok(Outcome::NeedsResult(routine));
        }
        Ok(Sent::Yielded(yielded)) => match yielded.bind(py).cast::<Children>() {
            Ok(children) => match children.get().take_request(py) {
                Ok((request, asker)) => {
                    routine.asker = Some(asker);
                    if routine.variables.is_none() {
                        routine.variables = scope.hand_over(py)?;
                    }
                    return Ok(Outcome::NeedsChildren(routine, request));
                }
                Err(error) => Err(error),
            },
            Err(_) => {
                let message = "an executor may yield only `ctx.run(...)`. Return its outputs, and send progress \
                               with `ctx.emit(data)`";
                return Ok(Outcome::Failed(AttemptFailure::new(message.to_owned(), false)));
            }
        },
        Err(error) => Err(error),
    };
    digest(run, ticket, returned, &routine.arguments, routine.snapshot.as_ref())
}

/// Turns what a call returned or raised into its outcome, and checks that it left its arguments unchanged.
#[inline(always)]
pub fn digest(
    run: &Bound<'_, Run>,
    ticket: Ticket,
    returned: PyResult<Obj>,
    arguments: &[Obj],
    snapshot: Option<&Obj>,
) -> PyResult<Outcome<PythonHost>> {
    let (py, this) = (run.py(), run.get());
    files::finish_call(run, ticket, returned.is_err())?;
    let is_intact = arguments.is_empty() || guard::check_call(run, ticket, arguments)?;
    let mut freezer = Freezer::new(py, this.classes.get(), Some(&this.lender));
    let outcome = match returned {
        Err(error) => failure(py, error),
        Ok(_) if !is_intact => {
            Outcome::Failed(AttemptFailure::new(format!("a value that it was given {ALTERED}"), false))
        }
        Ok(value) => match freezer.outputs(&value, || this.wants_plain_result(py, ticket)) {
            Ok(outputs) => Outcome::Returned { outputs, snapshot: None },
            Err(refusal) => refused(py, *refusal, "its outputs"),
        },
    };
    Ok(match snapshot {
        None => outcome,
        Some(snapshot) => with_snapshot(&mut freezer, outcome, snapshot),
    })
}

#[inline(never)]
fn with_snapshot(
    freezer: &mut Freezer<'_, '_>,
    outcome: Outcome<PythonHost>,
    snapshot: &Obj,
) -> Outcome<PythonHost> {
    let py = snapshot.py();
    let taken = match snapshot.call(py, &[]) {
        Ok(data) => freezer.freeze(&data).map_err(|refusal| refused(py, *refusal, "its snapshot()")),
        Err(error) => Err(failure(py, error)),
    };
    match (outcome, taken) {
        (Outcome::Returned { outputs, .. }, Ok(data)) => Outcome::Returned { outputs, snapshot: Some(data) },
        (Outcome::Failed(failed), Ok(data)) => {
            Outcome::Failed(Box::new(AttemptFailure { snapshot: Some(data), ..*failed }))
        }
        (Outcome::Returned { .. }, Err(problem)) | (_, Err(problem @ Outcome::Interrupted(_))) => problem,
        (outcome, _) => outcome,
    }
}

#[cold]
fn refused(py: Python<'_>, mut refusal: Refusal, whole: &str) -> Outcome<PythonHost> {
    match refusal.interruption.take() {
        Some(interruption) => failure(py, interruption),
        None => Outcome::Failed(AttemptFailure::new(refusal.describe(whole), false)),
    }
}
