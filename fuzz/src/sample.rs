//! A small workflow with each kind of edge and binding, and a driver that journals it.

use loopledger_core::condition::Condition;
use loopledger_core::frame::Frame;
use loopledger_core::journal::{Fact, Log, write_checkpoint};
use loopledger_core::json;
use loopledger_core::ledger::{Ledger, Retention, Stamp};
use loopledger_core::path::Path;
use loopledger_core::plain::{Plain, PlainLeaf};
use loopledger_core::plan::{Binding, Edge, Node, Plan};
use loopledger_core::tape::{Destination, Shelf, Writer};

pub const IDS: [&str; 7] = ["start", "think", "left", "right", "merge", "mend", "done"];
/// Far more steps than the workflow's limits allow.
const MAX_STEPS: usize = 10_000;

pub fn retention(window_only: bool) -> Retention {
    Retention { window_only, spill: |_| None }
}

pub fn shelf() -> Shelf<PlainLeaf> {
    Shelf::new(retention(false).spill)
}

/// Appends a fact to a journal, after the large values that it needs.
pub fn note(
    journal: &mut Vec<u8>,
    shelf: &Shelf<PlainLeaf>,
    fact: &Fact<'_, PlainLeaf>,
    number: u64,
    key: &str,
) {
    let mut own = Vec::new();
    fact.write(&mut own, number, key, &mut Writer(Destination::Store(shelf, journal)));
    journal.append(&mut own);
}

pub fn value(text: &str) -> Plain {
    json::load(text.as_bytes()).expect("valid JSON")
}

pub fn find(id: &str) -> Option<usize> {
    IDS.iter().position(|known| *known == id)
}

pub fn plan() -> Plan<PlainLeaf> {
    let mut nodes = IDS.map(|id| Node::new(id.to_owned()));
    let [start, think, left, right, merge, mend, done] = std::array::from_fn(|index| index);
    let read = |paths: &[&str]| {
        let sources = paths.iter().map(|path| Path::parse(path).expect("a valid path"));
        (paths[0].to_owned(), Binding::read(sources.collect(), None))
    };
    nodes[think].bindings = vec![read(&["merge.n", "start.n"]), read(&["think[*].n"])];
    nodes[merge].bindings = vec![read(&["left.n", "right.n", "think.n"]), read(&["think[-2:].items[0]"])];
    nodes[done].bindings = vec![read(&["think[*]"]), read(&["mend[0].n"]), read(&["input.n"])];
    (nodes[done].is_response, nodes[done].binds_outputs) = (true, true);

    let edge = |source, target, change: &dyn Fn(&mut Edge<PlainLeaf>)| {
        let mut edge = Edge::new(source, target);
        change(&mut edge);
        edge
    };
    let when = |text: &str| Some(Condition::parse(text).expect("a valid condition"));
    let edges = vec![
        Edge::new(start, think),
        edge(think, left, &|edge| edge.condition = when("think.n != 1")),
        edge(think, right, &|edge| edge.is_default = true),
        edge(left, left, &|edge| edge.max_iterations = Some(1)),
        Edge::new(left, merge),
        Edge::new(right, merge),
        edge(right, mend, &|edge| edge.on_error = true),
        Edge::new(mend, merge),
        edge(merge, think, &|edge| edge.condition = when("merge.n < 2")),
        edge(merge, done, &|edge| edge.is_default = true),
    ];
    Plan::new(nodes.into(), edges, 5).expect("a valid plan")
}

/// One of each kind of value that JSON lacks.
const EXACT: &str = concat!(
    r#""nan":{"$":["nan"]},"keys":{"$":["map",1,2]},"pair":{"$":["object","tuple",[1,2]]},"#,
    r#""set":{"$":["set","set",[1]]},"grid":{"$":["array",["uint8",1,3],{"$":["bytes","AQID"]}]}"#
);

pub fn outputs(n: usize) -> Plain {
    value(&format!(
        r#" {{"n":{n},"text":"é\n","items":[{n}.5,{{"a key":null}}],"big":1{n}{:020},"ok":true,{EXACT},"chat":[{}]}}"#,
        0,
        vec![format!("\"{}\"", "long ".repeat(200)); 5 + n].join(",")
    ))
}

/// Runs the frame for this many steps at most, or until it ends or fails. Gives the steps' facts.
pub fn drive(
    plan: &Plan<PlainLeaf>,
    frame: &mut Frame<PlainLeaf>,
    counter: &mut u64,
    steps: usize,
    key: &str,
) -> Vec<u8> {
    let mut facts = Vec::new();
    for step in 0..steps {
        assert!(step < MAX_STEPS, "the run does not end");
        let Some(node) = frame.next_ready(plan) else { break };
        if frame.bind(plan, node, |_| ()).is_err() {
            break;
        }
        if !frame.is_undecided(node) {
            let stamp = Stamp { number: *counter, started_at: 1_000, finished_at: 1_007 };
            frame.write(node, stamp, outputs(frame.ledger.history(node).len()), IDS[node] == "right");
            *counter += 1;
        }
        let left = frame.leave(plan, node, false);
        let last = frame.ledger.history(node).len() - 1;
        let entry = frame.ledger.entries(node, last).next().expect("the record just written");
        note(
            &mut facts,
            &frame.ledger.shelf,
            &Fact::Record { node: IDS[node], entry: &entry },
            entry.stamp.number,
            key,
        );
        if left.is_err() {
            break;
        }
    }
    facts
}

pub fn checkpoint(ledger: &Ledger<PlainLeaf>, counter: u64, others: &[u8]) -> Vec<u8> {
    write_checkpoint(&value(r#"{"workflow":"sample"}"#), ledger, IDS.into_iter(), counter, Some(&log(others)))
}

pub fn log(facts: &[u8]) -> Log {
    let mut log = Log::new(retention(false).spill);
    log.append(|out| out.extend_from_slice(facts));
    log
}

/// The same four records of `think` and one of `left`: first as live values, then packed but for the last.
pub fn twin_ledgers() -> [Ledger<PlainLeaf>; 2] {
    [false, true].map(|packed| {
        let mut ledger = Ledger::new(outputs(9), IDS.len(), retention(false), shelf());
        for (number, id) in (0..).zip(["think", "think", "left", "think", "think"]) {
            let node = find(id).expect("a sample node");
            let stamp = Stamp { number, started_at: 0, finished_at: 0 };
            let outputs = if number == 1 { value(r#"{"_error":true}"#) } else { outputs(number as usize) };
            if packed && id == "think" && number < 4 {
                let mut tape = Vec::new();
                Writer(Destination::Shelf(&ledger.shelf)).outputs(&mut tape, &outputs);
                ledger.restore(node, stamp, &Default::default(), &tape);
            } else {
                ledger.write(node, stamp, Default::default(), outputs);
            }
        }
        ledger
    })
}
