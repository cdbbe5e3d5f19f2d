//! Flows: frames whose calls are asked for by a function, the *body*, and not by a plan.
//!
//! A flow's frame has one node, and the body is that node's call. Each call that the body asks for runs in a
//! small frame beneath it, which holds the step's program and has the arguments as its input. So it is retried,
//! timed out, seated and paused as any call is. Its record goes to the flow's ledger, beside the schedule.
//!
//! | the body | method |
//! |---|---|
//! | starts | [`Machine::begin_flow`] |
//! | calls a step, or stops waiting for one | [`Machine::ask`], [`Machine::cancel_ask`] |
//! | is idle | [`Machine::take_result`]; if there is none, it waits as `waiting` describes |
//! | has returned or raised | [`Machine::end_flow`] |

mod calls;
mod replay;
mod results;
mod script;
mod waiting;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use slab::Slab;

pub use calls::StepRequest;
pub(super) use calls::StepSite;
pub(super) use replay::Replays;
pub use results::Handed;
pub(super) use results::{as_outputs, result_key, returned};
pub use waiting::Turn;

use super::{Host, Machine, Ticket};
use crate::value::Value;
use calls::{OpenCall, State};
use script::{Script, Spares};

/// How many flows may be under way within each other.
const MAX_DEPTH: usize = 100;

/// Names a flow for as long as its body's attempt is current.
#[derive(Clone, Copy)]
pub struct Body {
    pub ticket: Ticket,
    /// The group of the frames in which its calls run.
    group: usize,
}

pub(super) struct Flow<H: Host> {
    frame: usize,
    /// The calls that were asked for and whose results have not been handed over, by the ids that the body has.
    open: Slab<OpenCall<H>>,
    /// How many calls the body has asked for since it started.
    asked: u64,
    /// The ledger's node for each step's name.
    nodes: FxHashMap<Box<str>, usize>,
    /// In the order of their records.
    results: VecDeque<Handed<H>>,
    /// The ids of the calls that have an earlier record, by its number. Their results come in that order.
    offered: BTreeMap<u64, usize>,
    /// What the journal has that the body has not come to yet.
    script: Option<Box<Script>>,
    spares: Spares,
    /// Its own calls in the journal, and the group of the outermost flow, which counts those beneath it too.
    steps: u64,
    max_steps: u64,
    outermost: usize,
    /// The body has been told that there is no result, and none has come since.
    is_idle: bool,
    has_ended: bool,
    /// Once the body has raised: the numbers of the failures' records that made it do so.
    fatal_failures: Option<Vec<u64>>,
    /// That of a call which is over. The next call takes it, which is much quicker than making one.
    pub(super) unused_frame: Option<usize>,
    /// The text `result`.
    result_key: Value<H::Leaf>,
}

impl<H: Host> Machine<H> {
    /// Makes a current attempt the body of a flow.
    pub fn begin_flow(&mut self, ticket: Ticket, max_steps: u64) -> Body {
        let frame = self.calls[ticket.slot].frame;
        let above = self.ancestors(frame).filter(|&group| self.groups[group].flow.is_some());
        let (depth, outermost) = above.fold((0, None), |(depth, _), group| (depth + 1, Some(group)));
        let (group, key) = (self.groups.vacant_key(), self.frames[frame].key());
        let counted = self.journal.log_to_recall().map(|log| log.count_calls(key, outermost.is_none()));
        let flow = Flow {
            frame,
            open: Slab::new(),
            asked: 0,
            nodes: FxHashMap::default(),
            results: VecDeque::new(),
            offered: BTreeMap::new(),
            script: None,
            spares: Spares::default(),
            steps: counted.unwrap_or(0),
            max_steps,
            outermost: outermost.unwrap_or(group),
            is_idle: false,
            has_ended: false,
            fatal_failures: None,
            unused_frame: None,
            result_key: result_key(),
        };
        self.open_flow_group(ticket, Box::new(flow));
        self.read_script(group);
        self.find_earlier_calls(frame);
        if depth >= MAX_DEPTH {
            let name = self.name_of_flow(group);
            self.fail_everything(&format!(
                "flows call each other more than {MAX_DEPTH} deep, at {name}. Make the recursion end, or write \
                 it as a loop"
            ));
        }
        Body { ticket, group }
    }

    /// The body has returned, or has raised because of the failures with these record numbers.
    ///
    /// After it has raised, the calls under way go on until they have their records, so that a resume does not
    /// repeat them. The body waits for that until [`Self::is_drained`].
    pub fn end_flow(&mut self, body: Body, fatal_failures: Option<Vec<u64>>) {
        self.end_script(body.group);
        let flow = self.flow(body.group);
        (flow.has_ended, flow.fatal_failures) = (true, fatal_failures);
        if flow.fatal_failures.is_some() {
            let started = flow.open.iter().filter_map(|(_, call)| match call.state {
                State::Started { frame, .. } => Some(frame),
                _ => None,
            });
            let mut frames: Vec<_> = started.collect();
            frames.sort_unstable();
            self.fail_frames(&frames, "its flow has failed");
        }
    }

    /// Whether the calls of a flow that has raised are all over. If not, the body is woken when they are.
    pub fn is_drained(&mut self, body: Body) -> bool {
        self.queue_ready_nodes();
        if !self.is_current(body.ticket) {
            return true;
        }
        let (is_drained, flow) = (self.groups[body.group].open == 0, self.flow(body.group));
        flow.is_idle = !is_drained;
        if is_drained {
            let unseen = flow.results.iter().filter(|result| result.has_failed).map(|result| result.number);
            let numbers: Vec<_> = flow.fatal_failures.take().into_iter().flatten().chain(unseen).collect();
            let frame = flow.frame;
            let key = self.frames[frame].key();
            self.replays.fatal_failures.extend(numbers.into_iter().map(|number| (key.to_owned(), number)));
        }
        is_drained
    }

    /// False once the body has ended or was given up. What its tasks ask for as they are put away is never made.
    #[inline]
    pub fn takes_calls(&mut self, body: Body) -> bool {
        self.is_current(body.ticket) && !self.flow(body.group).has_ended
    }

    /// Whether the body will get no more results, since it was given up or its frame has failed.
    pub fn is_stopped(&self, body: Body) -> bool {
        !self.is_current(body.ticket) || self.frames[self.calls[body.ticket.slot].frame].failure.is_some()
    }

    /// Fails the run for a mistake in a flow's code, which no `except` must hide.
    pub fn fail_for_mistake(&mut self, message: &str) {
        self.fail_everything(message);
    }

    /// Whether a current attempt's result is to be given as it was returned, and not as a record's outputs.
    pub fn wants_plain_result(&self, ticket: Ticket) -> bool {
        self.is_current(ticket) && {
            let site = self.site(ticket);
            site.frame.step().is_some() || site.frame.program.is_flow()
        }
    }

    #[inline(always)]
    fn flow(&mut self, group: usize) -> &mut Flow<H> {
        self.groups[group].flow.as_mut().expect("the group is a flow's")
    }

    /// The groups that a frame is beneath, innermost first.
    fn ancestors(&self, frame: usize) -> impl Iterator<Item = usize> {
        let group_of = |frame: usize| Some(self.frames[frame].child.as_ref()?.group);
        std::iter::successors(group_of(frame), move |&group| {
            group_of(self.calls[self.groups[group].parent.slot].frame)
        })
    }

    /// Such as "the flow `research()`".
    fn name_of_flow(&mut self, group: usize) -> String {
        let frame = self.flow(group).frame;
        format!("the flow `{}`", self.frames[frame].program.plan.nodes[0].id)
    }
}
