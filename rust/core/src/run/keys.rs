//! The names of executions: within their run, and among all runs.

use super::{Host, Machine, Site, Ticket};
use crate::journal::fingerprint;

pub fn execution_key(frame: &str, node: &str, index: usize) -> String {
    [frame, if frame.is_empty() { "" } else { "/" }, node, "[", itoa::Buffer::new().format(index), "]"]
        .concat()
}

/// The answers that a run has taken. One checkpoint can be answered twice, and each answer leads to other work.
#[derive(Clone, Default)]
pub(super) struct Answers {
    /// Each one's record number, and a hash of it and all before it.
    running_hashes: Vec<(u64, u64)>,
}

impl Answers {
    pub fn add(&mut self, number: u64, hash: u64) {
        self.running_hashes.push((number, self.before(u64::MAX).wrapping_add(hash)));
    }

    fn before(&self, number: u64) -> u64 {
        let count = self.running_hashes.partition_point(|&(answered, _)| answered < number);
        self.running_hashes[..count].last().map_or(0, |&(_, hash)| hash)
    }
}

impl<H: Host> Machine<H> {
    /// Names a current attempt's execution within its run.
    pub fn execution_key(&self, ticket: Ticket) -> String {
        let site = self.site(ticket);
        site.frame.execution_key(site.node)
    }

    /// What tells a current attempt's execution from others with the same run id and key: the workflow,
    /// the answers that came before it, and its frame's input. It is the same on every attempt and resume.
    ///
    /// A run that was begun in format 1 has no key scope, and was told apart by the frame's input alone.
    pub fn distinction(&self, ticket: Ticket) -> Option<u64> {
        let site = self.site(ticket);
        let mut input = site.frame.child.as_ref().map(|child| child.fingerprint);
        if site.frame.step().is_some() {
            let arguments = self.journal.shelf.digest(&site.frame.frame.ledger.input);
            input = input.map(|above| fingerprint(&arguments.0.to_le_bytes(), above));
        }
        let Some(workflow) = self.journal.key_scope else { return input };
        let answers =
            if self.journal.answers.running_hashes.is_empty() { 0 } else { self.answers_before(&site) };
        let parts = [answers, input.unwrap_or(0)];
        Some(fingerprint(parts.map(u64::to_le_bytes).as_flattened(), workflow))
    }

    fn answers_before(&self, site: &Site<'_, H>) -> u64 {
        // Nothing that a node follows or reads can run again before the node has its record. Later answers
        // are to pauses beside it, and must not change the key of a call that is then tried again.
        let ledger = &site.frame.frame.ledger;
        let sources = site.frame.program.plan.sources_of(site.node);
        let ends = sources
            .filter_map(|source| ledger.history(source).latest_entry())
            .map(|entry| entry.stamp.number + 1);
        let horizon = ends.chain(site.frame.child.as_ref().map(|child| child.opened_at)).max().unwrap_or(0);
        self.journal.answers.before(horizon)
    }
}
