//! What happened in a run, as bytes: facts for stores and child frames, and checkpoints.
//!
//! A fact is one list on a tape, `[kind, number, key, ...]`. `number` is the record counter when it
//! happened; `key` names a frame ("" is the run itself, `each[0]/3` a child) or an execution
//! (`each[0]/3/record[1]`). Both formats are described in `docs/reference/formats.md`.

mod checkpoint;
mod events;
mod fact;
mod log;
mod rewind;
mod saved;

pub use checkpoint::{CheckpointError, FORMAT, write_checkpoint, write_executions};
pub use events::{DRAFT_MEMO, EventReader, is_progress, large_values, write_event};
pub use fact::{Fact, FlowFact, Shortfall, Usage, fingerprint, history_facts};
pub use log::{Log, Memo, SavedFrame, Spending, under};
pub use saved::{Restorer, Saved, SavedRecord};
