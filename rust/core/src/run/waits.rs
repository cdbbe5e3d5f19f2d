//! Nodes that sleep. The journal remembers until when, so a resume sleeps only for what is left.

use std::time::Duration;

use super::calls::Phase;
use super::{EventKind, Host, Lane, Machine};
use crate::value::{Leaf, Value, View};

/// The name of a wait's memo: when it began, and when it ends.
const WAITING: &str = "waiting";
/// To put a run away and take it up again takes about as long.
const NOT_WORTH_A_PAUSE_MS: i64 = 20;
/// The year 5000, in seconds. A later time was probably given in milliseconds.
const LATEST: f64 = 9.5e10;

impl<H: Host> Machine<H> {
    /// A run that only waits is to end as `Paused`. Its host resumes it at [`Ending::wakes_at`](super::Ending).
    pub fn pause_for_waits(&mut self) {
        self.timers.pauses_for_waits = true;
    }

    /// `bound` has one entry: `seconds` or `until`.
    pub(super) fn wait(&mut self, index: usize, node: usize, bound: &Value<H::Leaf>) {
        let ticket = self.add_call(index, node, Lane::Any, None);
        let recalled =
            self.recall(ticket, WAITING).and_then(|memo| memo.item(0)?.as_int().zip(memo.item(1)?.as_int()));
        let times =
            recalled.map_or_else(|| Ok((self.now.epoch_ms, self.end_of_wait(bound)?)), Ok::<_, String>);
        let (since, until) = match times {
            Ok(times) => times,
            Err(cause) => {
                self.remove_call(ticket.slot);
                let id = &self.frames[index].program.plan.nodes[node].id;
                return self.fail_node(index, node, format!("node `{id}` failed: {cause}"));
            }
        };
        if recalled.is_none() {
            self.remember(ticket, WAITING, &Value::list(vec![Value::Int(since), Value::Int(until)]));
        }
        self.announce_once(EventKind::Started, index, node, None, recalled.is_none());
        self.calls[ticket.slot].started_at = Some(since);
        let left = until - self.now.epoch_ms;
        if left <= 0 {
            if self.frames[index].step().is_some() && self.put_timer_in_backlog(ticket, until) {
                return;
            }
            return self.end_wait(ticket.slot);
        }
        // A flow's timer does not keep its run going while a question is open.
        let may_pause = self.timers.pauses_for_waits || self.frames[index].step().is_some();
        // A backtest ends its waits as soon as nothing else is left to do.
        let is_paused = (may_pause && left > NOT_WORTH_A_PAUSE_MS) || self.backtest().is_some();
        self.set_phase(ticket.slot, if is_paused { Phase::Paused } else { Phase::Sleeping });
        self.calls[ticket.slot].holdings().sleeps_until = Some(until);
        self.set_due(ticket.slot, self.now.moment_of(until));
    }

    pub(super) fn end_wait(&mut self, slot: usize) {
        let call = self.remove_call(slot);
        let since = call.started_at.unwrap_or(self.now.epoch_ms);
        self.record((call.frame, call.node), since, Value::map(Vec::new()), false, &[], 1);
    }

    /// When the first of the waits ends.
    pub(super) fn wakes_at(&self) -> Option<i64> {
        self.calls.iter().filter_map(|(_, call)| call.holdings.as_ref()?.sleeps_until).min()
    }

    fn end_of_wait(&self, bound: &Value<H::Leaf>) -> Result<i64, String> {
        if let Some(seconds) = bound.get(&Value::key(b"seconds")) {
            let seconds =
                number(seconds).filter(|seconds| (0.0..LATEST).contains(seconds)).ok_or_else(|| {
                    format!("`seconds` must be a number from 0 to {LATEST:e}, not {}", described(seconds))
                })?;
            return Ok(self.now.epoch_ms_after(Duration::from_secs_f64(seconds)));
        }
        let until = bound.get(&Value::key(b"until")).cloned().unwrap_or(Value::Null);
        let written = || String::from_utf8_lossy(&until.as_text()).parse::<jiff::Timestamp>().ok();
        let counted = number(&until).filter(|seconds| (0.0..LATEST).contains(seconds));
        let ms = counted.map(|seconds| (seconds * 1000.0).ceil() as i64);
        ms.or_else(|| written().map(jiff::Timestamp::as_millisecond)).ok_or_else(|| {
            format!(
                "`until` must be a time with its offset, such as \"2030-01-31T09:00:00+01:00\", or seconds since \
                 1970, not {}",
                described(&until)
            )
        })
    }
}

fn number<L: Leaf>(value: &Value<L>) -> Option<f64> {
    match value.view() {
        View::Int(number) => Some(number as f64),
        View::Float(number) => Some(number),
        _ => None,
    }
}

fn described<L: Leaf>(value: &Value<L>) -> String {
    match (number(value), value.view()) {
        (Some(number), _) => number.to_string(),
        (_, View::Text(text)) => format!("the text \"{:.60}\"", String::from_utf8_lossy(&text)),
        _ => value.kind_name().to_owned(),
    }
}
