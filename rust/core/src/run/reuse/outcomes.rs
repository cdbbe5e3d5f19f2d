//! Indexes the outcomes of an earlier run's calls, so that a backtest finds an equal call wherever it stood.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Reuse;
use crate::journal::{FlowFact, Saved};
use crate::route::Mark;
use crate::run::children::FAILED;
use crate::run::execution_key;
use crate::run::precedent::VariablesSum;
use crate::tape::decode;
use crate::value::Leaf;

/// Equal calls have the same graph (none for a flow's step), node and variables.
pub(super) type CallKind = (Option<String>, String, u128);

pub(super) enum Outcome {
    Record(Source),
    /// The key of a call that failed its frame, and the message.
    Failure(String, String),
}

/// A record of the original.
pub(super) struct Source {
    pub key: String,
    pub saved: Arc<Saved>,
    pub position: usize,
}

impl<L: Leaf> Reuse<L> {
    pub(super) fn index_calls(&mut self) -> FxHashMap<CallKind, VecDeque<Outcome>> {
        let (earlier, digester) = (&mut self.earlier, &mut self.digester);
        let mut calls = FxHashMap::<CallKind, VecDeque<Outcome>>::default();
        let children = earlier.log.as_mut().map(|log| log.frame_keys("")).unwrap_or_default();
        for frame in std::iter::once(String::new()).chain(children) {
            let Some(mut retrace) = earlier.retrace(&frame, |input| input) else { continue };
            let (saved, mut arguments) = (retrace.saved.clone(), FxHashMap::default());
            let (mut graph, mut failure) = (Some(String::new()), None);
            if let Some(log) = &mut earlier.log {
                graph = log.graph_of(&frame).map(str::to_owned).or(graph);
                failure = log.find_memo(&frame, FAILED).map(|memo| log.value_of(memo, &earlier.shelf));
                for (_, fact) in log.flow_facts(&frame) {
                    let FlowFact::Call { step, index, arguments: tape, .. } = fact else { continue };
                    let mut sum = VariablesSum::default();
                    for (name, value) in decode(tape, &earlier.shelf).entries() {
                        sum.add(&name.as_text(), value, digester);
                    }
                    arguments.insert((step.to_owned(), index), sum.0);
                }
            }
            let mut counts = vec![0; saved.nodes.len()];
            loop {
                let mut sum = VariablesSum::default();
                let Some(traced) = retrace.step(|name, value| sum.add(name, &value, digester)) else { break };
                let record = &saved.records[traced.record];
                let (id, count) = (saved.nodes[record.node].clone(), &mut counts[record.node]);
                let call = Mark::call_in(&record.route);
                let key = execution_key(&frame, &id, call.map_or(*count, |index| index as usize));
                *count += 1;
                let kind = match call {
                    Some(index) => arguments.get(&(id.clone(), index)).map(|&sum| (None, id, sum)),
                    None => traced.has_variables.then(|| (graph.clone(), id, sum.0)),
                };
                let source = Source { key, saved: saved.clone(), position: traced.record };
                if let Some(kind) = kind {
                    calls.entry(kind).or_default().push_back(Outcome::Record(source));
                }
            }
            let Some(failure) = failure else { continue };
            for (id, index, variables) in retrace.due() {
                let mut sum = VariablesSum::default();
                variables.iter().for_each(|(name, value)| sum.add(name, value, digester));
                let outcome = Outcome::Failure(execution_key(&frame, &id, index), failure.to_lossy_string());
                calls.entry((graph.clone(), id, sum.0)).or_default().push_back(outcome);
            }
        }
        calls
    }
}
