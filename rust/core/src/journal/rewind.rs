//! A saved run as it was at an earlier record.

use super::Saved;
use super::fact::{Body, facts_in};
use crate::route::Mark;

impl Saved {
    /// The key of the execution that wrote the record with this number.
    fn execution_key(&self, number: u64) -> Option<String> {
        if let Ok(index) = self.records.binary_search_by_key(&number, |record| record.stamp.number) {
            let node = self.records[index].node;
            let earlier = self.records[..index].iter().filter(|record| record.node == node).count();
            let earlier = Mark::call_in(&self.records[index].route).map_or(earlier, |call| call as usize);
            return Some(format!("{}[{earlier}]", self.nodes[node]));
        }
        let (frame, node, call) = facts_in(&self.others).find_map(|fact| match fact.body {
            Body::Record { node, route, .. } if fact.number == number => {
                Some((fact.key, node, Mark::call_in(&route)))
            }
            _ => None,
        })?;
        let before = facts_in(&self.others).filter(|fact| fact.key == frame && fact.number <= number);
        let count = before.fold(0, |count, fact| match fact.body {
            Body::Open { .. } => 0,
            Body::Record { node: other, .. } if other == node && fact.number < number => count + 1,
            _ => count,
        });
        let count = call.unwrap_or(count);
        Some(format!("{}/{}[{count}]", String::from_utf8_lossy(frame), String::from_utf8_lossy(node)))
    }

    fn without_records_from(&self, number: u64) -> Saved {
        let mut earlier = self.clone();
        (earlier.counter, earlier.others) = (number, Vec::new());
        earlier.records.retain(|record| record.stamp.number < number);
        earlier
    }

    /// The run just before the execution that wrote this record, with nothing that it had done so far.
    /// It is another run, which has spent nothing and had no failure yet.
    pub fn before(&self, number: u64) -> Option<Saved> {
        let execution = self.execution_key(number)?;
        let (mut rewound, mut input_is_rewound) = (self.without_records_from(number), false);
        let facts = facts_in(&self.others);
        for fact in facts.filter(|fact| !matches!(fact.body, Body::Usage { .. } | Body::Failure { .. })) {
            let is_within = matches!(fact.key.strip_prefix(execution.as_bytes()), Some([] | [b'/', ..]));
            let is_later = match fact.body {
                Body::Record { .. } | Body::Shortfall { .. } => fact.number >= number,
                _ => fact.number > number,
            };
            if !is_later && !is_within {
                rewound.others.extend_from_slice(&self.others[fact.extent]);
            } else if let Body::Input { previous, .. } = fact.body
                && !std::mem::replace(&mut input_is_rewound, true)
            {
                rewound.input = self.others[previous].to_vec();
            }
        }
        Some(rewound)
    }

    /// With the edges of these records still to be decided, as they were before a later graph decided them.
    pub fn with_undecided(mut self, numbers: &[u64]) -> Saved {
        for record in self.records.iter_mut().filter(|record| numbers.contains(&record.stamp.number)) {
            record.route.retain(|mark| *mark == Mark::FAILED || mark.is_about_origin());
            record.route.insert(0, Mark::UNDECIDED);
        }
        self
    }

    /// The run without what any call did once it had this many records. Its input and its spending stay.
    pub fn trusted_until(&self, number: u64) -> Saved {
        let mut trusted = self.without_records_from(number);
        for fact in facts_in(&self.others) {
            if fact.number < number || matches!(fact.body, Body::Usage { .. } | Body::Input { .. }) {
                trusted.others.extend_from_slice(&self.others[fact.extent]);
            }
        }
        trusted
    }
}
