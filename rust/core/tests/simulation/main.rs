//! Seeded simulations of the machine on a fake clock. Each random workflow is run calmly, and then with random
//! delays, answers, deadlines, cancellations and crashes, and once more in that way reusing the second run. The records must be the same; `process` checks as it goes that no
//! finished call is repeated, no instance is shared, keys stay the same, and the run ends.
//!
//! `LOOPLEDGER_SIMULATIONS=1000000 cargo test --release --test simulation` runs more; `=17..18` runs one seed.

mod process;
mod workflows;

use std::ops::Range;

use fastrand::Rng;
use loopledger_core::plain::Plain;
use loopledger_core::route::Mark;
use loopledger_core::run::{Action, Status};
use process::{Process, World};
use workflows::{Graph, WAIT_MS};

/// Far more than crashes, deadlines and waits can cause.
const MAX_RESUMES_WITHOUT_A_RECORD: u32 = 50;
/// Far more than the workflows' limits allow.
const MAX_RECORDS: u64 = 100_000;

struct Finished {
    status: Status,
    /// Why it is `Partial`, if it is.
    shortfall: Option<String>,
    /// Of the run's own frame, by node.
    records: Vec<Vec<Option<Plain>>>,
    world: World,
}

fn run_to_its_end(graph: &Graph, mut rng: Option<&mut Rng>, earlier: Option<World>) -> Finished {
    let mut world = World::default();
    world.earlier = earlier.map(Box::new);
    world.mishaps = rng.as_mut().map_or(0, |rng| rng.u32(..4));
    let (mut most_records, mut fruitless_resumes) = (0, 0);
    loop {
        let mut process = Process::new(graph, &mut world, rng.as_deref_mut());
        let ending = if process.run() { process.machine.ending.as_ref() } else { None };
        if let Some(status @ (Status::Success | Status::Partial | Status::Error)) =
            ending.map(|ending| ending.status)
        {
            let ledger = &process.machine.root().frame.ledger;
            let waits =
                graph.behaviors.iter().enumerate().filter(|(_, each)| matches!(each.action, Action::Wait));
            let entries = waits.flat_map(|(node, _)| ledger.entries(node, 0));
            for entry in entries.filter(|entry| !entry.route.contains(&Mark::REUSED)) {
                assert!(entry.stamp.finished_at - entry.stamp.started_at >= WAIT_MS, "a wait was cut short");
            }
            let of_node =
                |node| ledger.entries(node, 0).map(|entry| entry.outputs.value(&ledger.shelf)).collect();
            let records = (0..graph.plan.nodes.len()).map(of_node).collect();
            let failure = ending.and_then(|ending| ending.failure.as_ref());
            let shortfall = failure.filter(|_| status == Status::Partial).map(|why| why.message.clone());
            return Finished { status, shortfall, records, world };
        }
        let records = process.machine.journal.counter;
        fruitless_resumes = if records > most_records { 0 } else { fruitless_resumes + 1 };
        most_records = most_records.max(records);
        assert!(fruitless_resumes < MAX_RESUMES_WITHOUT_A_RECORD, "resuming gets the run no further");
        assert!(records < MAX_RECORDS, "resuming never ends the run");
    }
}

fn simulate(seed: u64) -> Status {
    let mut rng = Rng::with_seed(seed);
    let graph = Graph::random(&mut rng, 0);
    let (calm, rough) = (run_to_its_end(&graph, None, None), run_to_its_end(&graph, Some(&mut rng), None));
    assert_eq!((calm.status, &calm.shortfall), (rough.status, &rough.shortfall));
    // How far its other branches had got when a frame failed does depend on timing.
    if calm.status != Status::Error {
        assert_eq!(calm.records, rough.records);
    }
    for (key, outputs) in &rough.world.finished {
        assert!(calm.world.finished.get(key).is_none_or(|expected| expected == outputs), "`{key}` differs");
    }
    let reusing = run_to_its_end(&graph, Some(&mut rng), Some(rough.world));
    assert_eq!((calm.status, &calm.shortfall), (reusing.status, &reusing.shortfall));
    assert!(calm.status == Status::Error || calm.records == reusing.records, "the reusing run differs");
    calm.status
}

fn seeds() -> Range<u64> {
    let wanted = std::env::var("LOOPLEDGER_SIMULATIONS").unwrap_or("3000".to_owned());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().expect("a number")..end.parse().expect("a number")
}

#[test]
fn whatever_the_order_of_events_a_run_ends_with_the_same_records() {
    let simulate =
        |seed| std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("with the seed {seed}"));
    let statuses: Vec<_> = seeds().map(simulate).collect();
    for status in [Status::Success, Status::Partial, Status::Error] {
        let count = statuses.iter().filter(|&&each| each == status).count();
        assert!(count >= statuses.len() / 20, "only {count} runs end as {status:?}, so they test little");
    }
}
