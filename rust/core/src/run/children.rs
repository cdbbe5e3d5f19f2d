//! Child frames. A call opens a group of them, and goes on when the group has ended.

use std::fmt::Write;
use std::time::Duration;

use super::calls::Phase;
use super::flow::{Flow, StepSite, returned};
use super::{Cause, Effect, Failure, Host, Machine, Role, RunFrame, Ticket};
use crate::frame::Frame;
use crate::journal::{Fact, Shortfall};
use crate::value::Value;

/// The name under which a child's failure is remembered, once its parent may have acted on it.
pub(super) const FAILED: &str = "failed";

/// A child with its input.
pub type Launch<H> = (<H as Host>::Program, Value<<H as Host>::Leaf>);

pub struct Request<H: Host> {
    pub children: Vec<Launch<H>>,
    pub concurrency: usize,
    pub fail_fast: bool,
    /// The journal keeps that a child failed, but not why, unless the cause is `Told`.
    pub is_discreet: bool,
}

/// For each child: its output or its failure, or nothing if it never started.
pub type Replies<H> = Vec<Option<Result<Value<<H as Host>::Leaf>, Box<Failure<H>>>>>;

pub(super) struct Child {
    pub key: String,
    pub group: usize,
    pub item: usize,
    /// Of its program's name and its input.
    pub fingerprint: u64,
    /// The record counter when it was first opened.
    pub opened_at: u64,
    /// It took the place of a frame that had another input, so answers given to that one don't apply.
    pub replaces_another: bool,
    pub step: Option<StepSite>,
}

pub(super) struct Group<H: Host> {
    pub parent: Ticket,
    /// Tells this group from the call's others, and gives its first child's number.
    pub first_number: usize,
    parent_key: String,
    unopened: std::iter::Enumerate<std::vec::IntoIter<Launch<H>>>,
    pub open: usize,
    concurrency: usize,
    fail_fast: bool,
    is_discreet: bool,
    has_failed: bool,
    replies: Replies<H>,
    shortfall: Option<Box<Shortfall>>,
    /// `None` if the parent is parked, and is to be resumed with the replies.
    waiter: Option<H::Waiter>,
    /// If the parent is a flow's body. The group then lasts as long as that, and has a frame for each call.
    pub flow: Option<Box<Flow<H>>>,
}

impl<H: Host> Machine<H> {
    /// Returns the group's first number.
    pub(super) fn open_group(
        &mut self,
        parent: Ticket,
        request: Request<H>,
        waiter: Option<H::Waiter>,
    ) -> usize {
        self.set_phase(parent.slot, if waiter.is_some() { Phase::Awaiting } else { Phase::Parked });
        let parent_key = self.execution_key(parent);
        let holdings = self.calls[parent.slot].holdings();
        let first_number = holdings.children_opened;
        holdings.children_opened += request.children.len();
        holdings.open_groups += 1;
        if self.reuse.is_some() {
            self.pair_children(parent, first_number, &request.children);
        }
        let group = self.groups.insert(Group {
            parent,
            first_number,
            parent_key,
            replies: request.children.iter().map(|_| None).collect(),
            unopened: request.children.into_iter().enumerate(),
            open: 0,
            concurrency: request.concurrency,
            fail_fast: request.fail_fast,
            is_discreet: request.is_discreet,
            has_failed: false,
            shortfall: None,
            waiter,
            flow: None,
        });
        self.fill(group);
        first_number
    }

    pub(super) fn open_flow_group(&mut self, parent: Ticket, flow: Box<Flow<H>>) {
        let group = self.groups.insert(Group {
            parent,
            first_number: usize::MAX,
            parent_key: String::new(),
            replies: Vec::new(),
            unopened: Vec::new().into_iter().enumerate(),
            open: 0,
            concurrency: 0,
            fail_fast: false,
            is_discreet: false,
            has_failed: false,
            shortfall: None,
            waiter: None,
            flow: Some(flow),
        });
        let holdings = self.calls[parent.slot].holdings();
        (holdings.open_groups, holdings.flow) = (holdings.open_groups + 1, Some(group));
    }

    /// Closes the group of a flow whose body is over.
    pub(super) fn close_flow_group(&mut self, group: usize) {
        if self.groups[group].open > 0 {
            self.close_frames_of(&[group]);
        } else if let Some(unused) = self.groups[group].flow.as_ref().and_then(|flow| flow.unused_frame) {
            self.remove_frame(unused);
        }
        let group = self.groups.remove(group);
        self.discard(group);
    }

    /// Opens as many of the group's frames as may run, or ends the group.
    fn fill(&mut self, index: usize) {
        let already_changed = self.changed_frames.len();
        loop {
            let group = &mut self.groups[index];
            let may_open = group.open < group.concurrency && !group.has_failed && !self.must_fail;
            let Some((item, child)) = may_open.then(|| group.unopened.next()).flatten() else {
                break;
            };
            self.open_child(index, item, child);
        }
        // Frames are taken from the end, and the first item should start first.
        self.changed_frames[already_changed..].reverse();
        if self.groups[index].open == 0 {
            self.end_group(index);
        }
    }

    pub(super) fn fingerprint_child(&self, (program, input): &Launch<H>) -> u64 {
        self.journal.fingerprint(&program.name, input.entries().iter().flat_map(|(key, value)| [key, value]))
    }

    fn open_child(&mut self, group: usize, item: usize, child: Launch<H>) {
        let (fingerprint, (program, input)) = (self.fingerprint_child(&child), child);
        let number = self.groups[group].first_number + item;
        let mut key = String::with_capacity(self.groups[group].parent_key.len() + 8);
        _ = write!(key, "{}/{number}", self.groups[group].parent_key);
        let mut frame = Frame::new(&program.plan, input, program.retention, self.journal.shelf.clone());
        let earlier = self.journal.log_to_recall().and_then(|log| log.frame(&key));
        let replaces_another = earlier.as_ref().is_some_and(|earlier| earlier.fingerprint != fingerprint);
        let (mut failure, mut shortfall, mut opened_at) = (None, None, self.journal.counter);
        if let Some(earlier) = earlier.filter(|_| !replaces_another) {
            opened_at = earlier.opened_at;
            let saved = earlier.saved.map_err(|cause| cause.to_string());
            if let (Ok(saved), Some(log)) = (&saved, &mut self.journal.log) {
                let beneath = log.shortfalls_of(saved.records.iter().map(|record| record.stamp.number));
                beneath.into_values().for_each(|each| each.join(&mut shortfall));
            }
            let stages = self.journal.stages_of(&program.name);
            if let Err(cause) = saved.and_then(|saved| frame.replay(&program.plan, &saved, stages)) {
                self.fail_everything(&format!("the saved run is damaged in `{key}`: {cause}"));
                failure = Some(cause);
            } else if let Some(message) = self.journal.recall(&key, FAILED, fingerprint) {
                failure = Some(message.to_lossy_string());
            }
        } else if let Some(pause) = replaces_another.then(|| self.answer_at_stake(&key)).flatten() {
            failure = Some(self.keep_answer(&pause, self.groups[group].parent));
        } else {
            let input = &self.without_secrets(&frame.ledger.input);
            self.journal.note(&Fact::Open { fingerprint, graph: &program.name, input }, &key);
        }
        self.groups[group].open += 1;
        let child = Some(Child { key, group, item, fingerprint, opened_at, replaces_another, step: None });
        let failure = failure.map(Failure::from_outside);
        let index = self.frames.insert(RunFrame { program, frame, calls: 0, failure, shortfall, child });
        self.changed_frames.push(index);
        if self.reuse.is_some() {
            self.find_precedent(index, Some((self.groups[group].parent, number)));
        }
    }

    /// Ends a child frame that has no calls left.
    #[inline(never)]
    pub(super) fn close_child(&mut self, index: usize) {
        if self.frames[index].step().is_some() {
            return self.close_step(index);
        }
        let RunFrame { program, frame, failure, shortfall, child, .. } = self.frames.remove(index);
        let Some(child) = child else { return };
        let group = &mut self.groups[child.group];
        group.open -= 1;
        match failure {
            None => {
                let own = frame
                    .shortfall(&program.plan, program.notation)
                    .map(|why| Shortfall { child: child.key, why });
                if let Some(shortfall) = own.or(shortfall.map(|beneath| *beneath)) {
                    shortfall.join(&mut group.shortfall);
                }
                let mut output = frame.output(&program.plan);
                // A flow that called this one gets what it returned.
                if program.is_flow()
                    && self.frames[self.calls[group.parent.slot].frame].program.behaviors[0].role
                        == Role::Opener
                    && let Some(entry) = frame.ledger.history(0).latest_entry()
                {
                    output = returned(output, &entry.route);
                }
                group.replies[child.item] = Some(Ok(output));
            }
            // It did nothing wrong: it was stopped because another failed.
            Some(failure) if group.has_failed && failure.node.is_none() => {}
            Some(failure) => self.child_failed(&child, failure),
        }
        self.fill(child.group);
    }

    fn child_failed(&mut self, child: &Child, failure: Box<Failure<H>>) {
        let is_backtest = self.backtest().is_some();
        let group = &mut self.groups[child.group];
        if !group.fail_fast && !self.must_fail && failure.node.is_some() {
            let text = match &failure.cause {
                _ if !group.is_discreet => &failure.message,
                Some(Cause::Told(_, text)) => text,
                // The original's journal had this text.
                None if is_backtest => &failure.message,
                _ => "",
            };
            let value = &Value::text(text.as_bytes());
            self.journal
                .note(&Fact::Memo { name: FAILED, fingerprint: child.fingerprint, value }, &child.key);
        }
        group.replies[child.item] = Some(Err(failure));
        if group.fail_fast && !std::mem::replace(&mut group.has_failed, true) {
            self.fail_frames(&self.frames_of(&[child.group]), "another child failed");
        }
    }

    /// `groups` is in ascending order, and so is the result.
    fn frames_of(&self, groups: &[usize]) -> Vec<usize> {
        let belongs = |child: &Child| groups.binary_search(&child.group).is_ok();
        let frames = self.frames.iter().filter(|(_, frame)| frame.child.as_ref().is_some_and(belongs));
        frames.map(|(index, _)| index).collect()
    }

    fn end_group(&mut self, index: usize) {
        let Group { parent, replies, shortfall, waiter, .. } = self.groups.remove(index);
        if let Some(shortfall) = shortfall {
            shortfall.join(&mut self.calls[parent.slot].holdings().shortfall);
        }
        self.leave_group(parent.slot);
        if self.must_fail {
            // The parent must not take children that were cut short for ones that failed.
            self.discard((replies, waiter));
            self.abandon(parent.slot, Duration::ZERO);
            self.remove_call(parent.slot);
        } else if let Some(waiter) = waiter {
            self.calls[parent.slot].holdings().awaits_commit = true;
            self.effects.push(Effect::Deliver(waiter, replies));
        } else {
            self.calls[parent.slot].holdings().replies = Some(replies);
            self.make_ready(parent.slot);
        }
    }

    /// Drops these groups with all that runs beneath them, and says whether there were any.
    /// This recurses as deep as frames nest, which loading limits.
    pub(super) fn close_groups(&mut self, test: impl Fn(&Group<H>) -> bool) -> bool {
        let closing: Vec<_> =
            self.groups.iter().filter(|(_, group)| test(group)).map(|(index, _)| index).collect();
        self.close_frames_of(&closing);
        for &index in &closing {
            let group = self.groups.remove(index);
            self.discard(group);
        }
        !closing.is_empty()
    }

    /// `groups` is in ascending order.
    fn close_frames_of(&mut self, groups: &[usize]) {
        let frames = self.frames_of(groups);
        self.drop_calls_in(&frames);
        frames.into_iter().for_each(|index| self.remove_frame(index));
    }

    #[inline(never)]
    pub(super) fn remove_frame(&mut self, index: usize) {
        let frame = self.frames.remove(index);
        self.discard(frame);
    }

    /// `frames` is in ascending order.
    fn drop_calls_in(&mut self, frames: &[usize]) {
        let slots = self.calls_where(|call| frames.binary_search(&call.frame).is_ok());
        // All their groups in one pass, and not one pass for each call.
        let open_groups = |&slot: &usize| {
            self.calls[slot].holdings.as_mut().map_or(0, |holdings| std::mem::take(&mut holdings.open_groups))
        };
        if slots.iter().map(open_groups).sum::<usize>() > 0 {
            self.close_groups(|group| slots.binary_search(&group.parent.slot).is_ok());
        }
        for slot in slots {
            self.abandon(slot, Duration::ZERO);
            self.remove_call(slot);
        }
    }

    /// Ends a failed frame that only paused children keep open. False if there is none.
    pub(super) fn close_failed_children(&mut self) -> bool {
        let failed = self.frames.iter().filter(|(_, frame)| frame.failure.is_some());
        let Some(index) = failed.map(|(index, _)| index).next() else { return false };
        self.drop_calls_in(&[index]);
        self.mark_changed(index);
        true
    }

    pub(super) fn has_unpaused_descendant(&self, ancestor: usize) -> bool {
        let parent =
            |&frame: &usize| Some(self.groups[self.frames.get(frame)?.child.as_ref()?.group].parent.slot);
        let is_beneath = |frame: usize| {
            std::iter::successors(parent(&frame), |&slot| parent(&self.calls[slot].frame))
                .any(|slot| slot == ancestor)
        };
        let is_going = |phase: Phase| (phase.is_busy() && phase != Phase::Sleeping) || phase == Phase::Queued;
        let going = self.calls.iter().filter(|(_, call)| is_going(call.phase));
        going.map(|(_, call)| call.frame).chain(self.changed_frames.iter().copied()).any(is_beneath)
    }
}
