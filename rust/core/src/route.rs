//! What became of a node's edges when it finished. Kept with the record, so replay evaluates nothing.
//!
//! An edge is named by its rank: its place among the node's edges sorted by target id, then ordinal.
//! That does not depend on where things stand in the file.

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Taken,
    /// Stopped by its own `max_iterations`.
    Limited,
    LimitedByDefault,
}

/// One item of a route. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub u32);

impl Mark {
    /// A condition failed, so the edges are still to be evaluated.
    pub const UNDECIDED: Mark = Mark(0);
    /// The record stands beside the schedule: `start` showing a changed input, or a flow's call.
    pub const ASIDE: Mark = Mark(1);
    /// The record is that of a failure.
    pub const FAILED: Mark = Mark(2);
    const FIRST_EDGE: u32 = 3;
    /// The outputs were taken over from an earlier run. This mark and those below come after the edges.
    pub const REUSED: Mark = Mark(1 << 30);
    /// The step looked beyond its variables, with `ctx.read` or `ctx.deps`.
    pub const PEEKED: Mark = Mark(Self::REUSED.0 + 1);
    /// The step went on from work that was done for other variables, or by another version.
    pub const MIXED: Mark = Mark(Self::REUSED.0 + 2);

    /// A flow or its step returned something that is no mapping of names, which is the field `result`.
    pub const WRAPPED: Mark = Mark(Self::REUSED.0 + 3);
    /// A flow or its step returned null.
    pub const NOTHING: Mark = Mark(Self::REUSED.0 + 4);
    const NO_ATTEMPT: u32 = Self::REUSED.0 + (1 << 29);
    const FIRST_CALL: u32 = 1 << 31;

    /// Says how many attempts a step took. A record without it took one.
    pub fn attempts(count: u32) -> Mark {
        Mark(Self::NO_ATTEMPT.saturating_add(count).min(Self::FIRST_CALL - 1))
    }

    /// How many attempts were made for a record with this route. A reused one took none.
    pub fn attempts_in(route: &[Mark]) -> u32 {
        let noted = route.iter().find(|mark| (Self::NO_ATTEMPT..Self::FIRST_CALL).contains(&mark.0));
        if route.contains(&Self::REUSED) { 0 } else { noted.map_or(1, |mark| mark.0 - Self::NO_ATTEMPT) }
    }

    /// Says which of a step's calls a flow's record is of. It is the second of its route, after [`Self::ASIDE`].
    pub fn call(index: u32) -> Mark {
        Mark(Self::FIRST_CALL | index)
    }

    /// The index of the flow's call that a record with this route is of.
    #[inline]
    pub fn call_in(route: &[Mark]) -> Option<u32> {
        let [Mark::ASIDE, Mark(mark), ..] = route else { return None };
        mark.checked_sub(Self::FIRST_CALL)
    }

    pub fn edge(rank: u32, fate: Fate) -> Mark {
        Mark(Self::FIRST_EDGE + rank * 3 + fate as u32)
    }

    /// Whether it tells how the outputs came about, and so stays when the edges are decided again.
    pub fn is_about_origin(self) -> bool {
        self.0 >= Self::REUSED.0
    }

    #[inline(always)]
    pub fn as_edge(self) -> Option<(usize, Fate)> {
        let code = self.0.wrapping_sub(Self::FIRST_EDGE) as usize;
        if code >= (Self::REUSED.0 - Self::FIRST_EDGE) as usize {
            return None;
        }
        Some((code / 3, [Fate::Taken, Fate::Limited, Fate::LimitedByDefault][code % 3]))
    }
}

pub type Route = SmallVec<[Mark; 4]>;
