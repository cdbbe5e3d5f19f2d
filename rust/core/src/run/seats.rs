//! Stateful executors. Each instance has a seat, which one call holds at a time.

use std::collections::VecDeque;

use super::calls::Phase;
use super::{Effect, Executor, Host, Lane, Machine, Moment, Ticket};
use crate::value::Value;

/// What an instance has done in a run.
#[derive(Clone)]
pub struct SeatUse<L> {
    pub seat: usize,
    pub first_record: u64,
    pub last_record: u64,
    /// Its state after the last record.
    pub snapshot: Option<Value<L>>,
}

struct Seat<L> {
    /// The token of the attempt that has it.
    holder: Option<u64>,
    /// Set while the holder is a call that was given up: until when others wait for it.
    patience: Option<Moment>,
    waiting: VecDeque<Ticket>,
    used: Option<SeatUse<L>>,
    is_unsaved: bool,
}

pub(super) struct Seats<L> {
    seats: Vec<Seat<L>>,
    /// By the number of a leased executor, once its instance has been made.
    lanes: Vec<Option<Lane>>,
    /// The host has released all other instances, and waits to be told of these.
    are_watched: bool,
}

impl<L> Default for Seats<L> {
    fn default() -> Self {
        Seats { seats: Vec::new(), lanes: Vec::new(), are_watched: false }
    }
}

impl<L> Seats<L> {
    fn seat(&mut self, seat: usize) -> &mut Seat<L> {
        if self.seats.len() <= seat {
            let free = || Seat {
                holder: None,
                patience: None,
                waiting: VecDeque::new(),
                used: None,
                is_unsaved: false,
            };
            self.seats.resize_with(seat + 1, free);
        }
        &mut self.seats[seat]
    }

    #[inline(always)]
    pub fn lane_of(&self, executor: Executor) -> Lane {
        executor.leased.and_then(|leased| *self.lanes.get(leased.number)?).unwrap_or(executor.lane)
    }

    pub fn restore(&mut self, used: SeatUse<L>) {
        let seat = used.seat;
        self.seat(seat).used = Some(used);
    }

    /// The records from this number on no longer count, nor do snapshots that were taken after them.
    pub fn forget_from(&mut self, number: u64) {
        for seat in &mut self.seats {
            seat.used.take_if(|used| used.first_record >= number);
            seat.used
                .iter_mut()
                .filter(|used| used.last_record >= number)
                .for_each(|used| used.snapshot = None);
        }
    }

    pub fn note_use(&mut self, number: usize, record: u64, snapshot: Option<Value<L>>) {
        let seat = self.seat(number);
        let earlier = seat.used.take();
        seat.is_unsaved |= snapshot.is_some() || earlier.as_ref().is_none_or(|used| used.snapshot.is_some());
        let first_record = earlier.map_or(record, |used| used.first_record);
        seat.used = Some(SeatUse { seat: number, first_record, last_record: record, snapshot });
    }
}

impl<H: Host> Machine<H> {
    /// Where a leased executor is to be called, now that its instance is known.
    pub fn set_lane(&mut self, number: usize, lane: Lane) {
        let lanes = &mut self.seats.lanes;
        lanes.resize(lanes.len().max(number + 1), None);
        lanes[number] = Some(lane);
    }

    /// Each used seat, or only those that changed since they were last asked for in this way.
    pub fn seat_uses(&mut self, only_unsaved: bool) -> Vec<SeatUse<H::Leaf>> {
        let wanted = |seat: &mut Seat<H::Leaf>| !only_unsaved || std::mem::take(&mut seat.is_unsaved);
        self.seats.seats.iter_mut().filter_map(|seat| wanted(seat).then(|| seat.used.clone())?).collect()
    }

    pub fn has_abandoned_attempts(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// The seats that abandoned attempts still hold. From now on each gives an [`Effect::SeatFreed`].
    pub fn watch_held_seats(&mut self) -> Vec<usize> {
        self.seats.are_watched = true;
        (0..self.seats.seats.len()).filter(|&seat| self.seats.seats[seat].holder.is_some()).collect()
    }

    /// False if the call must wait for its instance.
    #[inline(always)]
    pub(super) fn take_seat(&mut self, ticket: Ticket) -> bool {
        self.calls[ticket.slot].seat.is_none_or(|seat| self.contend(seat, ticket))
    }

    fn contend(&mut self, seat: usize, ticket: Ticket) -> bool {
        let seat = self.seats.seat(seat);
        if *seat.holder.get_or_insert(ticket.token) == ticket.token {
            return true;
        }
        seat.waiting.push_back(ticket);
        let patience = seat.patience;
        self.wait_for_seat(ticket.slot, patience);
        false
    }

    fn wait_for_seat(&mut self, slot: usize, patience: Option<Moment>) {
        self.set_phase(slot, if patience.is_some() { Phase::Stuck } else { Phase::Queued });
        self.calls[slot].due = None;
        if let Some(patience) = patience {
            self.set_due(slot, patience);
        }
    }

    /// With a time: the seat's holder was given up, but is still running.
    pub(super) fn set_patience(&mut self, seat: usize, patience: Option<Moment>) {
        self.seats.seat(seat).patience = patience;
        for ticket in self.seats.seat(seat).waiting.clone() {
            if self.is_current(ticket) {
                self.wait_for_seat(ticket.slot, patience);
            }
        }
    }

    /// Passes the seat on, if this attempt has it.
    pub(super) fn vacate(&mut self, seat: usize, token: u64) {
        if self.seats.seat(seat).holder.take_if(|holder| *holder == token).is_none() {
            return;
        }
        if self.seats.seat(seat).patience.is_some() {
            self.set_patience(seat, None);
        }
        while let Some(ticket) = self.seats.seat(seat).waiting.pop_front() {
            if self.is_current(ticket) {
                self.seats.seat(seat).holder = Some(ticket.token);
                return self.make_ready(ticket.slot);
            }
        }
        self.effects.extend(self.seats.are_watched.then_some(Effect::SeatFreed(seat)));
    }
}
