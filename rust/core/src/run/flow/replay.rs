//! Takes a flow that starts again through its journal, and refuses to go on if it does something else.
//!
//! No step is called while any flow replays. What the bodies ask for is *held* until all have caught up.

use std::time::Duration;

use super::calls::State;
use super::script::{Asked, CallName, Entry, Script};
use super::{Flow, Handed};
use crate::journal::{Fact, FlowFact};
use crate::json::{Dialect, Printer};
use crate::run::calls::Phase;
use crate::run::{Action, Host, Machine, OnDroppedAnswer, ResumeRefusal, Role, Ticket, Verdict};
use crate::tape::decode;
use crate::value::Value;

/// How many new calls a refusal names, and how many characters of each one's arguments.
const CALLS_SHOWN: usize = 3;
const CHARACTERS_SHOWN: usize = 200;

/// A timer waits no longer than this for the answers that came before it, so that it still ends a step that hangs.
const LONGEST_IN_BACKLOG: Duration = Duration::from_secs(5);

/// What the flows of a run share.
pub struct Replays<L> {
    pub is_holding: bool,
    /// A flow may leave the entries behind that were journaled before the record counter had passed this.
    upgrades_until: Option<u64>,
    /// The failures that have ended a flow: its frame's key, and the record's number.
    pub fatal_failures: Vec<(String, u64)>,
    /// What happened while the run was at rest, with the times. The flows get it in that order.
    backlog: Vec<(i64, Missed<L>)>,
}

impl<L> Default for Replays<L> {
    fn default() -> Self {
        Replays { is_holding: false, upgrades_until: None, fatal_failures: Vec::new(), backlog: Vec::new() }
    }
}

enum Missed<L> {
    Answer(String, Verdict<L>),
    Timer(Ticket),
}

impl<H: Host> Machine<H> {
    /// Lets a flow go on although it no longer makes a call that was journaled at or before this record counter.
    pub fn upgrade_flows(&mut self, until: u64) {
        self.replays.upgrades_until = Some(until);
    }

    /// Journals that the failures which ended the flows beneath `prefix` are withheld from their next replay,
    /// so that their steps are tried again. After a crash they are not, and the flow fails as it would have.
    #[cold]
    pub(in crate::run) fn withhold_failures(&mut self, prefix: &str) {
        let beneath = self.replays.fatal_failures.extract_if(.., |(frame, _)| frame.starts_with(prefix));
        for (frame, number) in beneath {
            self.journal.note(&Fact::Flow(FlowFact::Withheld(number)), &frame);
        }
    }

    /// Whether the call is a flow's body that is doing what it has done before.
    pub(in crate::run) fn is_replaying(&mut self, slot: usize) -> bool {
        let group = self.calls[slot].holdings.as_ref().and_then(|holdings| holdings.flow);
        group.is_some_and(|group| {
            self.flow(group).script.as_mut().is_some_and(|script| script.next().is_some())
        })
    }

    pub(super) fn read_script(&mut self, group: usize) {
        let index = self.flow(group).frame;
        let (frame, Some(log)) = (&mut self.frames[index], self.journal.log_to_recall()) else { return };
        let key = frame.child.as_ref().map_or("", |child| &child.key);
        if let Some(script) = Script::read(log, key, &mut frame.frame, &frame.program.plan) {
            self.flow(group).script = Some(script);
            self.replays.is_holding = true;
            self.pass_asks(group);
        }
    }

    /// Looks for a call that the body has just asked for in its script.
    pub(super) fn match_ask(&mut self, group: usize, id: usize) {
        let Some(Flow { script: Some(script), open, .. }) = self.groups[group].flow.as_deref_mut() else {
            return;
        };
        if let State::Held(request) = &open[id].state {
            script.unmatched.push((open[id].name.node, self.journal.shelf.digest(&request.arguments)), id);
        }
        self.pass_asks(group);
    }

    /// Passes the script's next entries, as far as they are calls that the body has asked for.
    fn pass_asks(&mut self, group: usize) {
        let Flow { script: Some(script), open, .. } = self.flow(group) else { return };
        while let Some(Entry::Ask(asked)) = script.next()
            && let Some(id) = script.unmatched.pop((asked.name.node, asked.arguments))
        {
            (open[id].name, open[id].asked_at) = (asked.name, Some(asked.number));
            script.matched.insert(asked.name, id);
            script.passed += 1;
        }
    }

    /// Takes the next entry for a body that is idle. That may end the replay, or the run.
    pub(super) fn replay_result(&mut self, group: usize) -> Option<Handed<H>> {
        let Flow { script: Some(script), frame, .. } = self.flow(group) else { return None };
        let frame = *frame;
        match script.next() {
            Some(Entry::Hand(record)) => {
                script.passed += 1;
                let id = script.matched.remove(&record.name);
                self.pass_asks(group);
                return self.read_result(frame, id?, record);
            }
            Some(Entry::Ask(asked)) => self.depart(group, asked),
            None => self.finish_replay(group),
        }
        None
    }

    /// The body has ended. Results that it was never handed don't count against it.
    pub(super) fn end_script(&mut self, group: usize) {
        if let Some(asked) = self.flow(group).script.as_ref().and_then(|script| script.next_ask()) {
            self.depart(group, asked);
        }
    }

    /// Journals the calls that are new, and opens the flows that were under way beneath this one.
    fn finish_replay(&mut self, group: usize) {
        let flow = self.flow(group);
        flow.spares = flow.script.take().map(|script| script.into_spares()).unwrap_or_default();
        for id in self.held_calls(group) {
            if self.flow(group).open[id].asked_at.is_none() {
                self.journal_ask(group, id);
            }
            if !self.flow(group).open[id].is_cancelled && self.may_open_now(group, id) {
                self.launch(group, id);
            }
        }
    }

    /// Their ids, in the order in which the body asked for them.
    fn held_calls(&mut self, group: usize) -> Vec<usize> {
        let open = &self.flow(group).open;
        let held = open.iter().filter(|(_, call)| matches!(call.state, State::Held(_)));
        let mut ids: Vec<_> = held.map(|(id, _)| id).collect();
        ids.sort_unstable_by_key(|&id| open[id].order);
        ids
    }

    /// Starts all calls that are held, unless a flow has yet to catch up. `idle` is the slot of a body that has.
    pub(in crate::run) fn release_calls(&mut self, idle: Option<usize>) -> bool {
        let may_replay = |(slot, call): (usize, &crate::run::calls::Call<H>)| {
            call.phase.is_about_to_go_on()
                && self.frames[call.frame].program.behaviors[call.node].role != Role::Node
                && Some(slot) != idle
        };
        if !self.replays.is_holding || !self.changed_frames.is_empty() || self.calls.iter().any(may_replay) {
            return false;
        }
        self.replays.is_holding = false;
        let flows = self.groups.iter().filter(|(_, group)| group.flow.is_some()).map(|(index, _)| index);
        let flows: Vec<_> = flows.collect();
        let is_catching_up = !self.replays.backlog.is_empty();
        if !is_catching_up && flows.iter().any(|&group| self.holds_timer(group)) {
            let offers = self.take_early_offers().map(|(at, id, offer)| (at, Missed::Answer(id, offer)));
            self.replays.backlog = offers.collect();
        }
        for group in flows {
            if self.flow(group).script.is_some() {
                continue; // its frame has failed
            }
            for id in self.held_calls(group) {
                if self.flow(group).open[id].is_cancelled {
                    let call = self.flow(group).open.remove(id);
                    self.discard(call);
                } else {
                    self.launch(group, id);
                }
                if self.ending.is_some() {
                    return true; // an answer was refused
                }
            }
        }
        if is_catching_up {
            self.deliver_first_missed();
        }
        // The next thing is delivered when the flows have acted on this one.
        self.replays.is_holding |= !self.replays.backlog.is_empty();
        true
    }

    fn holds_timer(&mut self, group: usize) -> bool {
        self.flow(group).open.iter().any(|(_, call)| {
            matches!(&call.state, State::Held(request) if matches!(request.program.behaviors[0].action, Action::Wait))
        })
    }

    /// Keeps a timer that is overdue until the answers from before it have been delivered, if there are any.
    pub(in crate::run) fn put_timer_in_backlog(&mut self, ticket: Ticket, until: i64) -> bool {
        let is_behind = !self.replays.backlog.is_empty();
        if is_behind {
            self.replays.backlog.push((until, Missed::Timer(ticket)));
            self.set_phase(ticket.slot, Phase::Paused);
            self.calls[ticket.slot].holdings().sleeps_until = Some(until);
            self.set_due(ticket.slot, self.now.steady + LONGEST_IN_BACKLOG);
        }
        is_behind
    }

    fn deliver_first_missed(&mut self) {
        let backlog = &mut self.replays.backlog;
        match (0..backlog.len()).min_by_key(|&place| backlog[place].0).map(|place| backlog.remove(place).1) {
            Some(Missed::Answer(id, offer)) => _ = self.settle_pause(id, offer),
            Some(Missed::Timer(ticket)) if self.is_current(ticket) => self.end_wait(ticket.slot),
            _ => {}
        }
    }

    /// The body has not asked for a call that the journal has.
    #[cold]
    fn depart(&mut self, group: usize, asked: Asked) {
        if self.must_fail {
            return;
        }
        if self.replays.upgrades_until.is_some_and(|until| asked.number <= until) {
            let Flow { script: Some(script), frame, .. } = self.flow(group) else { return };
            let (kept, frame) = (script.passed, *frame);
            script.set_aside(kept);
            self.journal.note(&Fact::Flow(FlowFact::SetAside(kept as u64)), self.frames[frame].key());
            return self.finish_replay(group);
        }
        let message = self.explain_departure(group, asked.name);
        self.fail_everything(&message);
        if let Some(OnDroppedAnswer::Refuse) = self.on_dropped_answer {
            self.refuse_at_end(ResumeRefusal::OfChange(message));
        }
    }

    fn explain_departure(&mut self, group: usize, missed: CallName) -> String {
        let (name, held) = (self.name_of_flow(group), self.held_calls(group));
        let flow = self.flow(group);
        let (frame, withheld) = (flow.frame, flow.script.as_ref().and_then(|script| script.last_withheld()));
        let missed = self.describe_journaled(frame, missed);
        if let Some(failed) = withheld {
            return format!(
                "{name} can't try {} again: after that call had failed, the flow went on to call {missed}, which \
                 may have undone its earlier steps. Start a new run, or pass upgrade=True to go on all the same",
                self.describe_journaled(frame, failed)
            );
        }
        let open = &self.groups[group].flow.as_ref().expect("the group is a flow's").open;
        let new = held.iter().filter_map(|&id| match &open[id].state {
            State::Held(request) if open[id].asked_at.is_none() => {
                Some(format!("`{}` with {}", request.name(), self.describe_arguments(&request.arguments)))
            }
            _ => None,
        });
        let new: Vec<_> = new.take(CALLS_SHOWN).collect();
        let instead = if new.is_empty() {
            "does not".to_owned()
        } else {
            format!("calls {} instead", new.join(" and "))
        };
        format!(
            "{name} does not repeat what it did before: it had called {missed}, and now it {instead}. If its \
             code has changed, pass upgrade=True to keep the results that still match and go on. If it reads the \
             clock, a random number or anything else that changes, move that into a step"
        )
    }

    /// Such as "`pay[0]` with {"amount":3}".
    fn describe_journaled(&mut self, index: usize, name: CallName) -> String {
        let frame = &self.frames[index];
        let id = frame.frame.ids(&frame.program.plan).nth(name.node).unwrap_or_default();
        let facts = self.journal.log.iter_mut().flat_map(|log| log.flow_facts(frame.key()));
        let mut arguments = facts.filter_map(|(_, fact)| match fact {
            FlowFact::Call { step, index, arguments, .. } if (step, index) == (id, name.index) => {
                Some(arguments)
            }
            _ => None,
        });
        let found = arguments.next().map_or(Value::Null, |tape| decode(tape, &frame.frame.ledger.shelf));
        drop(arguments);
        let key = crate::run::execution_key(frame.key(), id, name.index as usize);
        format!("`{key}` with {}", self.describe_arguments(&found))
    }

    fn describe_arguments(&self, arguments: &Value<H::Leaf>) -> String {
        if arguments.entries().is_empty() {
            return "no arguments".to_owned();
        }
        let mut printer = Printer::new(Dialect::Strict, &self.journal.shelf);
        printer.whole(arguments);
        let text = String::from_utf8_lossy(&printer.out);
        let more = if text.chars().nth(CHARACTERS_SHOWN).is_some() { "..." } else { "" };
        format!("{text:.CHARACTERS_SHOWN$}{more}")
    }
}
