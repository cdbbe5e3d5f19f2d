//! What a saved run's outputs rest on, beside its input and its nodes' versions.

use std::collections::BTreeSet;

use super::marks::FILE;
use super::reuse::has_failure_to_retry;
use crate::archive::Spill;
use crate::journal::{Log, Saved};
use crate::route::Mark;
use crate::value::Leaf;

#[derive(Default)]
pub struct Origins {
    /// The graph and the id of each node that has a record.
    pub nodes: BTreeSet<(String, String)>,
    /// Those of them that used `ctx.read` or `ctx.deps`.
    pub peeking_nodes: BTreeSet<(String, String)>,
    /// A step has failed that a run which reuses this one would call again.
    pub has_failure: bool,
}

/// Each file that a step has read: the step's key, the path and the digest.
pub fn files_of<L: Leaf>(saved: &Saved, spill: Spill) -> Vec<(String, String, String)> {
    let Some(mut log) = Log::of(saved, spill) else { return Vec::new() };
    let (memos, shelf) = (log.all_memos(), saved.shelf::<L>(spill));
    let file = |(step, name, memo): (String, String, _)| {
        Some((step, name.strip_prefix(FILE)?.to_owned(), log.value_of(memo, &shelf).to_lossy_string()))
    };
    memos.into_iter().filter_map(file).collect()
}

impl Origins {
    pub fn of(saved: &Saved, spill: Spill) -> Self {
        let mut origins = Origins::default();
        origins.has_failure = origins.add_frame("", saved);
        let Some(mut log) = Log::of(saved, spill) else { return origins };
        let mut failed_frames = log.frame_keys("");
        failed_frames.retain(|key| {
            let frame = log.frame(key).and_then(|frame| Some((frame.graph?, frame.saved.ok()?)));
            frame.is_some_and(|(graph, saved)| origins.add_frame(&graph, &saved))
        });
        origins.has_failure |=
            has_failure_to_retry(&log.all_memos(), failed_frames.iter().map(String::as_str));
        origins
    }

    /// Returns whether the frame has a failed record.
    fn add_frame(&mut self, graph: &str, saved: &Saved) -> bool {
        let node = |id: &str| (graph.to_owned(), id.to_owned());
        let ran: BTreeSet<_> =
            saved.records.iter().map(|record| (record.node, record.route.contains(&Mark::PEEKED))).collect();
        for (number, has_peeked) in ran {
            self.nodes.insert(node(&saved.nodes[number]));
            self.peeking_nodes.extend(has_peeked.then(|| node(&saved.nodes[number])));
        }
        saved.records.iter().any(|record| record.route.contains(&Mark::FAILED))
    }
}
