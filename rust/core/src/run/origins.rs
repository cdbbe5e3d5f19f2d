//! What a saved run's outputs rest on, beside its input and its nodes' versions.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::marks::FILE;
use super::reuse::has_failure_to_retry;
use crate::archive::Spill;
use crate::journal::{Log, Saved, SavedRecord};
use crate::route::Mark;
use crate::value::Leaf;

#[derive(Default)]
pub struct Origins {
    /// The graph and the id of each node that has a record, and how many of the run's starts came before that.
    pub nodes: BTreeSet<(String, String, usize)>,
    /// The nodes that used `ctx.read` or `ctx.deps`.
    pub peeking_nodes: BTreeSet<(String, String)>,
    /// A step has failed that a run which reuses this one would call again.
    pub has_failure: bool,
    pub has_files: bool,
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
    /// `starts` are the record counters at the run's starts.
    pub fn of(saved: &Saved, starts: &[u64], spill: Spill) -> Self {
        let mut origins = Origins::default();
        origins.has_failure = origins.add_frame("", saved, starts);
        let Some(mut log) = Log::of(saved, spill) else { return origins };
        let mut failed_frames = log.frame_keys("");
        failed_frames.retain(|key| {
            let frame = log.frame(key).and_then(|frame| Some((frame.graph?, frame.saved.ok()?)));
            frame.is_some_and(|(graph, saved)| origins.add_frame(&graph, &saved, starts))
        });
        let memos = log.all_memos();
        origins.has_failure |= has_failure_to_retry(&memos, failed_frames.iter().map(String::as_str));
        origins.has_files = memos.iter().any(|(_, name, _)| name.starts_with(FILE));
        origins
    }

    /// Returns whether the frame has a failed record.
    fn add_frame(&mut self, graph: &str, saved: &Saved, starts: &[u64]) -> bool {
        let about = |record: &SavedRecord| {
            let started = starts.partition_point(|&counter| counter <= record.stamp.number);
            (record.node, started, record.route.contains(&Mark::PEEKED))
        };
        for (node, started, has_peeked) in saved.records.iter().map(about).collect::<FxHashSet<_>>() {
            let id = &saved.nodes[node];
            self.nodes.insert((graph.to_owned(), id.clone(), started));
            self.peeking_nodes.extend(has_peeked.then(|| (graph.to_owned(), id.clone())));
        }
        saved.records.iter().any(|record| record.route.contains(&Mark::FAILED))
    }
}
