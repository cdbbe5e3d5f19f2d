//! From a ready node to its record: the part of a step that needs no executor.

use super::machine::ROOT;
use super::{Action, EventKind, Executor, Host, Machine, Ticket};
use crate::journal::Fact;
use crate::ledger::Stamp;
use crate::route::Mark;
use crate::value::{Value, merged};

/// How many steps that call nothing are made in one go, before the host gets a turn.
const STEPS_AT_ONCE: usize = 256;

impl<H: Host> Machine<H> {
    /// Queues every node that has become ready, and runs those that the engine does itself.
    #[inline(always)]
    pub fn queue_ready_nodes(&mut self) {
        let mut steps_left = STEPS_AT_ONCE;
        while let Some(&index) = self.changed_frames.last() {
            let Some(frame) = self.frames.get_mut(index).filter(|_| self.ending.is_none()) else {
                self.changed_frames.pop();
                continue;
            };
            let program = &*frame.program;
            let next = if frame.failure.is_none() { frame.frame.next_ready(&program.plan) } else { None };
            match next {
                Some(node) if frame.frame.is_undecided(node) => self.decide_again(index, node),
                Some(node) if self.reuse.is_some() => self.reuse_or_start(index, node),
                Some(node) => match program.behaviors[node].action {
                    Action::Call(executor) => {
                        self.queue_call(index, node, executor);
                        continue;
                    }
                    _ => self.run_builtin(index, node),
                },
                None => {
                    self.changed_frames.pop();
                    if frame.calls > 0 || index == ROOT {
                        continue;
                    }
                    self.close_child(index);
                }
            }
            steps_left -= 1;
            if steps_left == 0 {
                return;
            }
        }
    }

    #[inline(always)]
    pub(super) fn queue_call(&mut self, frame: usize, node: usize, executor: Executor) -> Ticket {
        if self.reuse.is_some() && !self.may_start(frame, node) {
            return self.turn_away(frame, node);
        }
        let lane = self.seats.lane_of(executor);
        let ticket = self.add_call(frame, node, lane, executor.leased.map(|leased| leased.seat));
        self.ready[lane as usize].push_back(ticket);
        ticket
    }

    /// The bindings of a node that the engine does itself, by name.
    fn builtin_outputs(&mut self, frame: usize, node: usize) -> Result<Value<H::Leaf>, String> {
        let frame = &mut self.frames[frame];
        let (plan, behavior) = (&frame.program.plan, &frame.program.behaviors[node]);
        if matches!(behavior.action, Action::PassInput) || behavior.spreads_input {
            return Ok(frame.frame.ledger.input.clone());
        }
        let (mut names, mut entries) = (behavior.names.iter(), Vec::with_capacity(behavior.names.len()));
        let bound = frame.frame.bind(plan, node, |value| {
            entries.extend(names.next().map(|name| (name.clone(), value.into_owned())))
        });
        bound.map_err(|why| why.message(frame.program.notation))?;
        let outputs = Value::map(entries);
        // A node that outputs its own last record would grow without end.
        if outputs.measure().is_oversized() {
            return Err(format!(
                "the output of node `{}` is too large, or nests too deeply",
                plan.nodes[node].id
            ));
        }
        Ok(outputs)
    }

    #[inline(never)]
    pub(super) fn run_builtin(&mut self, frame: usize, node: usize) {
        let outputs = match self.builtin_outputs(frame, node) {
            Ok(outputs) => outputs,
            Err(message) => return self.fail_node(frame, node, message),
        };
        match self.frames[frame].program.behaviors[node].action {
            Action::Pause if !self.may_start(frame, node) => {
                self.turn_away(frame, node);
                return;
            }
            Action::Pause => return self.pause(frame, node, outputs),
            Action::Wait => return self.wait(frame, node, &outputs),
            _ => {}
        }
        self.announce(EventKind::Started, frame, node, 1, None);
        self.record((frame, node), self.now.epoch_ms, outputs, false, &[], 1);
    }

    /// For a record that is written now.
    #[inline(always)]
    pub(super) fn stamp(&self, started_at: i64) -> Stamp {
        Stamp { number: self.journal.counter, started_at, finished_at: self.now.epoch_ms.max(started_at) }
    }

    /// Writes a node's record and takes its edges.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        (index, node): (usize, usize),
        started_at: i64,
        outputs: Value<H::Leaf>,
        failed: bool,
        origin: &[Mark],
        attempt: u32,
    ) {
        let stamp = self.stamp(started_at);
        let frame = &mut self.frames[index];
        if frame.step().is_some() {
            return self.record_step(index, stamp, outputs, (failed, origin), attempt);
        }
        let left = frame.frame.write_and_leave(&frame.program.plan, node, stamp, outputs, failed);
        if !origin.is_empty() {
            frame.frame.note_origin(node, origin);
        }
        if attempt > 1 {
            frame.frame.note_origin(node, &[Mark::attempts(attempt)]);
        }
        self.publish_record(index, node, attempt);
        if let Err(message) = left {
            self.fail_node(index, node, message.into());
        }
    }

    /// Counts, journals and announces the record just written.
    #[inline(always)]
    pub(super) fn publish_record(&mut self, frame: usize, node: usize, attempt: u32) {
        if frame != ROOT || self.journal.is_stored() {
            self.note_record(frame, node);
        }
        self.journal.counter += 1;
        self.announce(EventKind::Finished, frame, node, attempt, None);
    }

    /// After a resume: the node has its record, but one of its conditions had failed.
    #[cold]
    fn decide_again(&mut self, index: usize, node: usize) {
        let frame = &mut self.frames[index];
        let marks = frame.frame.ledger.history_mut(node).latest_route().cloned().unwrap_or_default();
        match frame.frame.leave(&frame.program.plan, node, false) {
            Ok(()) => {
                frame.frame.note_origin(node, &marks);
                self.note_edges(index, node);
            }
            Err(message) => self.fail_node(index, node, message.into()),
        }
    }

    /// Merges changes into the run's input, and gives each `start` that has run a record that shows them.
    pub fn change_input(&mut self, changes: &Value<H::Leaf>) -> Result<(), String> {
        let ledger = &mut self.frames[ROOT].frame.ledger;
        let previous = ledger.input.clone();
        ledger.input = merged(previous.entries().iter().chain(changes.entries()));
        for node in 0..self.frames[ROOT].program.behaviors.len() {
            let root = &self.frames[ROOT];
            if root.program.behaviors[node].is_start && !root.frame.ledger.history(node).is_empty() {
                let (outputs, stamp) = (self.builtin_outputs(ROOT, node)?, self.stamp(self.now.epoch_ms));
                self.frames[ROOT].frame.write_aside(node, stamp, outputs);
                self.publish_record(ROOT, node, 1);
            }
        }
        self.journal
            .note(&Fact::Input { value: &self.frames[ROOT].frame.ledger.input, previous: &previous }, "");
        Ok(())
    }
}
