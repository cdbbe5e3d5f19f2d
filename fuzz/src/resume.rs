//! Does with a saved run all that a resume, a result and a rewind would.

use loopledger_core::frame::{Frame, Notation};
use loopledger_core::journal::{Saved, write_executions};
use loopledger_core::json::{Dialect, Printer};
use loopledger_core::plain::PlainLeaf;
use loopledger_core::plan::Plan;
use loopledger_core::tape::Shelf;

use crate::sample::{self, IDS};

thread_local! {
    static PLAN: Plan<PlainLeaf> = sample::plan();
}

pub fn exercise(saved: &Saved) {
    PLAN.with(|plan| {
        saved.totals();
        resume(plan, saved, false);
        resume(plan, saved, true);
        if let Some(rewound) = saved.before(saved.counter / 2) {
            resume(plan, &rewound, false);
        }
        let mut log = sample::log(&saved.others);
        let shelf = saved.shelf(sample::retention(false).spill);
        for (_, _, memo) in log.memos_within("think[0]") {
            log.value_of(memo, &shelf);
        }
        log.spendings(&shelf, true);
        for key in log.frame_keys("") {
            if let Some(Ok(child)) = log.frame(&key).map(|frame| frame.saved) {
                replay(plan, &child, false, shelf.clone());
            }
        }
    });
}

fn replay(
    plan: &Plan<PlainLeaf>,
    saved: &Saved,
    window_only: bool,
    shelf: Shelf<PlainLeaf>,
) -> Option<Frame<PlainLeaf>> {
    let mut frame = Frame::new(plan, saved.input(&shelf), sample::retention(window_only), shelf);
    frame.replay(plan, saved, &[]).ok().map(|()| frame)
}

fn resume(plan: &Plan<PlainLeaf>, saved: &Saved, window_only: bool) {
    let spill = sample::retention(false).spill;
    let Some(mut frame) = replay(plan, saved, window_only, saved.shelf(spill)) else { return };
    report(plan, &frame);

    // What was accepted once is accepted again after it was saved, and stands at the same place.
    let text = sample::checkpoint(&frame.ledger, saved.counter, &saved.others);
    let (again, _) = Saved::from_checkpoint::<PlainLeaf>(&text).expect("a checkpoint that was just written");
    let twin =
        replay(plan, &again, window_only, again.shelf(spill)).expect("records that were just replayed");
    assert_eq!(frame.dead(plan), twin.dead(plan));
    assert_eq!(frame.output(plan), twin.output(plan));

    sample::drive(plan, &mut frame, &mut saved.counter.clone(), usize::MAX, "");
    report(plan, &frame);
}

fn report(plan: &Plan<PlainLeaf>, frame: &Frame<PlainLeaf>) {
    frame.shortfall(plan, Notation::File);
    frame.live_nodes(plan);
    let mut printer = Printer::new(Dialect::Strict, &frame.ledger.shelf);
    write_executions(&mut printer, &frame.ledger, IDS.into_iter(), false);
    assert!(std::str::from_utf8(&printer.out).is_ok(), "a result's JSON is UTF-8");
    for node in 0..IDS.len() {
        for entry in frame.ledger.entries(node, frame.ledger.history(node).dropped()) {
            entry.outputs.value(&frame.ledger.shelf).expect("outputs that were not dropped");
            assert!(frame.ledger.find(node, entry.stamp.number).is_some());
        }
    }
}
