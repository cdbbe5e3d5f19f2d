//! Random workflows, whose executors act the same whenever and wherever they are called.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use loopledger_core::condition::Condition;
use loopledger_core::frame::{Lineages, Stage};
use loopledger_core::journal::Saved;
use loopledger_core::ledger::Retention;
use loopledger_core::path::Path;
use loopledger_core::plain::{Plain, PlainLeaf};
use loopledger_core::plan::{Binding, Edge, Node, Plan};
use loopledger_core::run::{
    Action, Behavior, Earlier, Executor, Lane, Leased, Policy, Program, Retry, Reuse, ReuseRule, Treatment,
};

pub const TIMEOUT: Duration = Duration::from_millis(100);
/// Of the pauses that have one. Nobody answers those.
const DEADLINE: Duration = Duration::from_millis(150);
pub const WAIT_MS: i64 = 125;
const DEEPEST: usize = 2;

#[derive(Clone, Default)]
pub struct Script {
    /// How many attempts go wrong before one succeeds.
    pub bad_attempts: u32,
    /// They do so by outlasting their timeout.
    pub hangs: bool,
    pub children: Option<Children>,
    /// Its version is another than in the run that is reused.
    pub is_edited: bool,
}

#[derive(Clone)]
pub struct Children {
    pub graph: Graph,
    pub count: usize,
    pub concurrency: usize,
    pub fail_fast: bool,
}

#[derive(Clone)]
pub struct Graph(Rc<Parts>);

struct Parts {
    program: Program<PlainLeaf>,
    scripts: Vec<Script>,
    /// The program's plan once more, for retracing.
    twin: Arc<Plan<PlainLeaf>>,
}

impl Deref for Graph {
    type Target = Program<PlainLeaf>;

    fn deref(&self) -> &Self::Target {
        &self.0.program
    }
}

impl Graph {
    pub fn script(&self, node: usize) -> &Script {
        &self.0.scripts[node]
    }

    pub fn random(rng: &mut Rng, depth: usize) -> Graph {
        let len = rng.usize(1..=7 - 2 * depth);
        let (mut behaviors, mut scripts): (Vec<_>, Vec<_>) =
            (0..len).map(|node| behavior(rng, node, depth)).unzip();
        let can_fail: Vec<_> =
            scripts.iter().map(|script| script.bad_attempts > 0 || script.children.is_some()).collect();
        // Some reads can never be satisfied, and are drawn again.
        let waits: Vec<_> = behaviors.iter().map(|each| matches!(each.action, Action::Wait)).collect();
        let draw = |rng: &mut Rng| {
            std::iter::repeat_with(|| plan(rng, &can_fail, &waits))
                .flatten()
                .next()
                .expect("the draws never end")
        };
        let (twin, plan) = (draw(&mut rng.clone()), draw(rng));
        let names = (0..len).map(|node| Plain::key(id(node).as_bytes())).collect();
        behaviors.push(Behavior { names, ..plain_behavior(len, Action::Output) });
        scripts.push(Script::default());
        let retention = Retention { window_only: false, spill: |_| None };
        let name = if depth == 0 { String::new() } else { format!("graph {}", rng.u32(..)) };
        let program = Program::new(name, plan, behaviors, retention);
        Graph(Rc::new(Parts { program, scripts, twin: twin.into() }))
    }

    /// Whether the node pauses or is edited, or has one beneath it that does or is.
    fn runs_again(&self, node: usize) -> bool {
        let beneath = self.script(node).children.iter().map(|children| &children.graph);
        matches!(self.behaviors[node].action, Action::Pause)
            || self.script(node).is_edited
            || beneath.into_iter().any(|graph| (0..graph.behaviors.len()).any(|node| graph.runs_again(node)))
    }

    fn with_descendants(&self) -> Vec<Graph> {
        let children = self.0.scripts.iter().flat_map(|script| &script.children);
        children.flat_map(|children| children.graph.with_descendants()).chain([self.clone()]).collect()
    }

    /// Of the run with this journal, in which every node had the version 0.
    pub fn reuse(&self, journal: &[u8]) -> Reuse<PlainLeaf> {
        let stages = |graph: &Graph| {
            let (plan, versions) = (graph.0.twin.clone(), vec![(0, 0); graph.behaviors.len()]);
            let stage =
                Stage { until: u64::MAX, plan, undecided: Vec::new(), versions, spreads_input: false };
            (graph.name.clone(), [stage].into())
        };
        let rules = |graph: &Graph| {
            let rule = |node| {
                let is_edited = graph.script(node).is_edited;
                let treatment =
                    if graph.runs_again(node) && !is_edited { Treatment::Opened } else { Treatment::Usual };
                ReuseRule { id: id(node), treatment, is_trusted: false, version: is_edited.into(), model: 0 }
            };
            (graph.name.clone(), (0..graph.behaviors.len()).map(rule).collect())
        };
        let graphs = self.with_descendants();
        let saved = Saved::from_journal(Arc::new(journal.to_vec())).expect("a journal that was written");
        let lineages: Lineages<_> = graphs.iter().map(stages).collect();
        let earlier = Earlier::new(saved.into(), lineages.into(), self.retention);
        Reuse::new(earlier, Arc::new(graphs.iter().map(rules).collect()), false)
    }
}

fn id(node: usize) -> String {
    format!("n{node}")
}

fn plain_behavior(node: usize, action: Action) -> Behavior<PlainLeaf> {
    let id = Plain::text(id(node).as_bytes());
    Behavior {
        id,
        action,
        is_start: false,
        names: Vec::new(),
        spreads_input: false,
        policy: Policy::default(),
        role: loopledger_core::run::Role::Node,
        is_inert: false,
    }
}

fn behavior(rng: &mut Rng, node: usize, depth: usize) -> (Behavior<PlainLeaf>, Script) {
    match rng.u8(..16) {
        0 | 1 => return (plain_behavior(node, Action::Pause), Script::default()),
        2 => {
            let policy = Policy { timeout: Some(DEADLINE), continues: rng.bool(), ..Policy::default() };
            let script = Script { bad_attempts: u32::MAX, ..Script::default() };
            return (Behavior { policy, ..plain_behavior(node, Action::Pause) }, script);
        }
        3 => {
            let names = vec![Plain::key(b"seconds")];
            return (Behavior { names, ..plain_behavior(node, Action::Wait) }, Script::default());
        }
        _ => {}
    }
    let children = (depth < DEEPEST && rng.u8(..5) == 0).then(|| Children {
        graph: Graph::random(rng, depth + 1),
        count: rng.usize(0..4),
        concurrency: rng.usize(1..4),
        fail_fast: rng.bool(),
    });
    let seat = (children.is_none() && rng.u8(..4) == 0).then(|| rng.usize(..2));
    let lane = [Lane::Thread, Lane::Thread, Lane::Task, Lane::Task, Lane::Any][rng.usize(..5)];
    let executor = Executor { lane, leased: seat.map(|seat| Leased { number: seat, seat }) };
    let retry = Retry { times: rng.u32(..3), first_delay: Duration::from_millis(rng.u64(..3) * 20) };
    let bad_attempts = match rng.u8(..16) {
        0 => u32::MAX,
        1..5 => retry.times,
        _ => 0,
    };
    // Whether a parent's time runs out does depend on timing.
    let timeout = (children.is_none() && rng.u8(..3) == 0).then_some(TIMEOUT);
    let policy = Policy { retry, timeout, continues: rng.u8(..3) == 0 };
    let script = Script {
        bad_attempts,
        hangs: timeout.is_some() && rng.bool(),
        children,
        is_edited: rng.u8(..5) == 0,
    };
    (Behavior { policy, ..plain_behavior(node, Action::Call(executor)) }, script)
}

/// A forward skeleton with a few back edges and reads, and a response that reads every node.
fn plan(rng: &mut Rng, can_fail: &[bool], waits: &[bool]) -> Option<Plan<PlainLeaf>> {
    let len = can_fail.len();
    let read = |path: String| {
        let source = Path::parse(&path).expect("a valid path");
        (path, Binding::read(vec![source], Some(Plain::Null)))
    };
    let mut nodes: Vec<_> = (0..=len).map(|node| Node::new(id(node))).collect();
    for (node, &is_wait) in nodes.iter_mut().zip(waits) {
        if is_wait {
            node.bindings
                .push(("seconds".to_owned(), Binding::Literal(Plain::float(WAIT_MS as f64 / 1000.0))));
            continue;
        }
        node.bindings = (0..rng.usize(..3)).map(|_| read(format!("n{}.value", rng.usize(..len)))).collect();
        node.bindings.push(read("input.value".to_owned()));
    }
    nodes[len].bindings = (0..len).map(|node| read(format!("n{node}[*].value"))).collect();
    (nodes[len].is_response, nodes[len].binds_outputs) = (true, true);

    let mut pairs: Vec<_> = (1..len).map(|node| (rng.usize(..node), node)).collect();
    pairs.retain(|_| rng.u8(..5) > 0);
    pairs.extend((0..rng.usize(..4)).map(|_| (rng.usize(..len), rng.usize(..len))));
    pairs.push((rng.usize(..len), len));
    let edge = |(source, target)| {
        let mut edge = Edge::new(source, target);
        match rng.u8(..8) {
            0 | 1 => edge.condition = Condition::parse(&format!("n{source}.goes_on == true")).ok(),
            2 => edge.is_default = true,
            3 | 4 => edge.on_error = can_fail[source],
            _ => {}
        }
        edge.max_iterations = (rng.u8(..3) == 0).then(|| rng.u64(1..3));
        edge.limit_is_per_run = edge.max_iterations.is_some() && rng.bool();
        edge
    };
    let edges = pairs.into_iter().map(edge).collect();
    Plan::new(nodes, edges, 2).ok()
}
