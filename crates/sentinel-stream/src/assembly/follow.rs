//! The assembler's rules for packets that may not be the stream's.

use super::candidate::{Candidate, Claim, Held};
use super::window::{Reach, Window};
use super::{Arrival, Assembler, FEW, NEAR, Notice, QUORUM, Run, Verdict};
use crate::format::Kind;
use crate::wire::{Flow, Reject};

const MAX_CANDIDATES: usize = 16;
const AFTER_SILENCE: Claim = Claim::Return { after_silence: true };
const WITHOUT_SILENCE: Claim = Claim::Return { after_silence: false };

impl Assembler {
    /// The number of the open image that a packet belongs to, or else what becomes of it.
    pub(super) fn judge(&mut self, packet: &Arrival) -> Result<u64, Verdict> {
        let piece = &packet.piece;
        let is_silent = self.is_silent(packet.time);
        if let Err(cause) = self.admit(packet, is_silent) {
            return Err(self.window.refuse(cause));
        }
        let run = self.run.filter(|run| run.epoch == piece.epoch);
        let number = run.and_then(|run| self.number(&run, piece.image, is_silent));
        let reach = number.map_or(Reach::Behind, |number| self.window.reach(number));
        let Some(run) = run else {
            return Err(self.hold(packet, Claim::NewEpoch, true));
        };
        let had = |window: &Window| number.and_then(|number| window.had(number, piece));

        // The source's own clock tells a new image under an old id from a duplicate.
        let is_newer_leader = piece.kind != Kind::Pixels && piece.time > run.source_time;
        let renews = piece.kind == Kind::WrongLeader && reach == Reach::Behind
            || is_newer_leader
                && had(&self.window).map_or(reach == Reach::Behind, |had| {
                    had && number < Some(self.window.believed())
                });
        if renews || self.is_being_renewed(packet) {
            return Err(self.hold(packet, Claim::Renewal, had(&self.window) != Some(false)));
        }

        let had = had(&self.window);
        if !piece.is_resent
            && let Some(claim) = self.claim_to_return(packet, number, had, is_silent)
        {
            // The rest of an image that was given up is merely late.
            return Err(self.hold(packet, claim, had != Some(false)));
        }
        match (number, reach) {
            (Some(number), Reach::Open) => {
                // While ids that went back are in doubt, these may be of the same new run.
                let index = self.agreeing(packet, AFTER_SILENCE);
                if let Some(index) = index.filter(|&i| self.candidates[i].has_support()) {
                    self.candidates[index].delays_the_stream = true;
                    return Err(self.hold(packet, AFTER_SILENCE, false));
                }
                self.flows.add(packet.flow);
                Ok(number)
            }
            (_, Reach::Ahead) => Err(self.hold(packet, Claim::Jump, true)),
            _ => Err(self.window.refuse_behind(number, piece)),
        }
    }

    /// Whether a packet under an old id may be of a new run.
    fn claim_to_return(
        &mut self,
        packet: &Arrival,
        number: Option<u64>,
        had: Option<bool>,
        is_silent: bool,
    ) -> Option<Claim> {
        let quick = self.agreeing(packet, WITHOUT_SILENCE).map(|index| &mut self.candidates[index]);
        let is_behind = number.is_none_or(|number| self.window.reach(number) == Reach::Behind);
        if is_silent && is_behind {
            quick.into_iter().for_each(|candidate| candidate.claim = AFTER_SILENCE);
            return Some(AFTER_SILENCE);
        }
        let (Some(number), Some(run)) = (number, self.run) else {
            return Some(WITHOUT_SILENCE);
        };
        let is_passed = is_behind || number.saturating_add(1) < self.window.believed();
        let is_old = had.unwrap_or(is_behind);
        let may_return = match quick {
            // A new run's packets must not fill the holes in the old one's images.
            Some(candidate) if candidate.is_unbroken(FEW as usize) => is_passed || is_old,
            Some(_) => is_passed && is_old,
            None => {
                is_passed
                    && (self.window.is_long_past(number) || is_old && number < run.first + FEW)
            }
        };
        may_return.then_some(WITHOUT_SILENCE)
    }

    /// The same for a held packet, whose candidate may have proved an image.
    pub(super) fn judge_held(&mut self, held: Held, proven: Option<u64>) -> Result<u64, Verdict> {
        let Arrival { flow, piece, .. } = &held.packet;
        let run = self.run.filter(|run| run.epoch == piece.epoch).ok_or(Reject::WrongEpoch);
        let run = self.admit(&held.packet, true).and(run);
        let run = run.map_err(|cause| self.window.refuse(cause))?;
        let number = self.number(&run, piece.image, proven.is_none());
        let Some(number) = number.filter(|number| self.window.reach(*number) != Reach::Behind)
        else {
            return Err(self.window.refuse_behind(number, piece));
        };
        let current = proven.map(|proven| proven.max(self.window.believed()).max(run.number));
        let is_near =
            |current| number <= current + NEAR || self.window.is_within_reach(number, current);
        if self.window.reach(number) == Reach::Open || current.is_some_and(is_near) {
            self.flows.add(*flow);
            Ok(number)
        } else if current.is_some_and(|current| number < current + self.rules.window as u64) {
            // Reordering explains it, though there is no room for it yet.
            self.add_to_candidate(held, Claim::Jump, true);
            Err(Verdict::Hold(held.cell))
        } else {
            Err(self.window.refuse(Reject::Stray))
        }
    }

    /// Whether a flow is not the followed or chosen one. The user is told of a second stream.
    pub(super) fn is_other_source(&mut self, flow: &Flow) -> bool {
        if self.flows.contains(flow) {
            return false;
        }
        let conflict = self.flows.conflict(flow);
        if let Some(followed) = conflict {
            self.notices.give(Notice::OtherSource { followed, other: *flow });
        }
        conflict.is_some() || !self.rules.choice.allows(flow)
    }

    /// Follows or dismisses the candidates whose time has come.
    pub(super) fn review(&mut self, now: u64) {
        if self.candidates.is_empty() || self.follow_proven(self.is_silent(now)) {
            return;
        }
        while let Some(index) = self.candidates.iter().position(|one| self.is_over(one, now)) {
            self.dismiss(index);
        }
    }

    /// Whether the stream has outlived a candidate, caught up with it, or waited for it long enough.
    fn is_over(&self, candidate: &Candidate, now: u64) -> bool {
        let is_jump_with_all = |holds: &dyn Fn(&Run, u64) -> bool| {
            self.run.filter(|_| candidate.claim == Claim::Jump).is_some_and(|run| {
                let mut numbers = candidate.ids().map(|id| self.number(&run, id, false));
                numbers.all(|number| number.is_some_and(|number| holds(&run, number)))
            })
        };
        let is_reached = is_jump_with_all(&|_, number| self.window.reach(number) != Reach::Ahead);
        // Reordering explains these, though incomplete images leave no room for them yet.
        let may_be_early =
            is_jump_with_all(&|run, number| number < run.number + self.rules.window as u64);
        is_reached
            || candidate.against >= QUORUM && !may_be_early
            || (candidate.delays_the_stream || candidate.claim == WITHOUT_SILENCE)
                && now.saturating_sub(candidate.supported_at) > self.timeout
    }

    /// Follows the first candidate that has proved itself, once the stream has had time to
    /// contradict it. Returns whether there was one.
    pub(super) fn follow_proven(&mut self, is_silent: bool) -> bool {
        let is_full = self.free_cells.is_empty();
        let is_gone = is_silent
            || self.candidates.iter().any(|one| one.is_proven(is_full) && self.has_caught_up(one));
        let index = self.candidates.iter().position(|candidate| {
            let is_plain = candidate.claim == Claim::Renewal || self.is_short_jump(candidate);
            candidate.is_proven(is_full) && (is_gone || is_full || is_plain)
        });
        index.inspect(|&index| self.follow(index)).is_some()
    }

    /// At the end of the stream, follows one candidate or dismisses all.
    pub(super) fn judge_all(&mut self) {
        let is_restart = |candidate: &Candidate| {
            candidate.is_proven(false)
                && self.other_epochs.get(candidate.epoch).overlapped_from().is_none()
        };
        // If nothing has been followed, even a few packets are the best there is.
        let only = self.largest().filter(|_| self.run.is_none());
        match self.candidates.iter().position(is_restart).or(only) {
            Some(index) => self.follow(index),
            None => (0..self.candidates.len()).for_each(|_| self.dismiss(0)),
        }
    }

    /// Rejects a packet of a stream that is not to be followed.
    fn admit(&mut self, packet: &Arrival, is_silent: bool) -> Result<(), Reject> {
        let (epoch, id) = (packet.piece.epoch, packet.piece.image);
        if self.is_other_source(&packet.flow) {
            return Err(Reject::OtherSource);
        }
        if self.run.is_some_and(|run| run.epoch == epoch) {
            return Ok(());
        }
        if let Some(run) = self.run.filter(|_| self.layout.has_lasting_epoch) {
            self.notices.give(Notice::OtherEpoch { followed: run.epoch, other: epoch });
            return Err(Reject::WrongEpoch);
        }
        let other = self.other_epochs.get(epoch);
        let is_straggler = other.ended_at.is_some_and(|last| self.distance(last, id) <= 0);
        let is_chosen = self.rules.choice.epoch.is_none_or(|chosen| chosen == epoch);
        if other.is_rival || is_straggler && !is_silent || !is_chosen {
            return Err(Reject::WrongEpoch);
        }
        Ok(())
    }

    /// How many images lie from one id to another, the shorter way round.
    fn distance(&self, from: u64, to: u64) -> i64 {
        let distance = to.cast_signed() - from.cast_signed();
        match self.layout.wrap.map(u64::cast_signed) {
            Some(wrap) if distance.abs() > wrap / 2 => {
                (distance % wrap + wrap + wrap / 2) % wrap - wrap / 2
            }
            _ if self.layout.step > 1 => {
                (to / self.layout.step).cast_signed() - (from / self.layout.step).cast_signed()
            }
            _ => distance,
        }
    }

    /// The number of an image of the followed run. `None` is before the run's start: after silence,
    /// that is also what a lower id means, unless it has only just wrapped.
    fn number(&self, run: &Run, id: u64, is_silent: bool) -> Option<u64> {
        let distance = self.distance(run.id, id);
        let has_gone_back = is_silent && id < run.id && distance > NEAR.cast_signed();
        run.number.checked_add_signed(distance).filter(|_| !has_gone_back)
    }

    fn is_short_jump(&self, candidate: &Candidate) -> bool {
        let reach = self.rules.window as u64 + NEAR;
        candidate.claim == Claim::Jump
            && self.run.is_some_and(|run| {
                self.distance(run.id, candidate.latest().piece.image).unsigned_abs() <= reach
            })
    }

    /// Whether ids that went back are within a window of the stream's, and may soon pass for it.
    fn has_caught_up(&self, candidate: &Candidate) -> bool {
        let latest =
            self.run.and_then(|run| self.number(&run, candidate.latest().piece.image, false));
        candidate.claim == WITHOUT_SILENCE
            && latest.is_some_and(|latest| !self.window.is_long_past(latest))
    }

    fn is_being_renewed(&self, packet: &Arrival) -> bool {
        let index = self.agreeing(packet, Claim::Renewal);
        index.is_some_and(|index| self.candidates[index].latest().piece.image == packet.piece.image)
    }

    fn largest(&self) -> Option<usize> {
        (0..self.candidates.len()).rev().max_by_key(|&index| self.candidates[index].held.len())
    }

    fn agreeing(&self, packet: &Arrival, claim: Claim) -> Option<usize> {
        let reach = NEAR.max(self.rules.window as u64);
        let agreeing = self.candidates.iter().enumerate().filter_map(|(index, candidate)| {
            let distance =
                self.distance(candidate.latest().piece.image, packet.piece.image).unsigned_abs();
            let agrees = (candidate.claim, candidate.epoch) == (claim, packet.piece.epoch)
                && candidate.flows.conflict(&packet.flow).is_none();
            (agrees && distance <= reach).then_some((distance, index))
        });
        agreeing.min().map(|(_, index)| index)
    }

    fn hold(&mut self, packet: &Arrival, claim: Claim, supports: bool) -> Verdict {
        let cell = self.free_cells.pop().expect("a full hold is emptied at once");
        self.add_to_candidate(Held { packet: *packet, cell }, claim, supports);
        if !self.follow_proven(self.is_silent(packet.time)) && self.free_cells.is_empty() {
            self.dismiss(self.largest().expect("there are candidates"));
        }
        Verdict::Hold(cell)
    }

    fn add_to_candidate(&mut self, held: Held, claim: Claim, supports: bool) {
        let packet = &held.packet;
        let mut index = self.agreeing(packet, claim);
        if let Some(stale) =
            index.take_if(|i| self.candidates[*i].is_stale_for(packet, self.timeout))
        {
            self.dismiss(stale);
        }
        let index = index.unwrap_or_else(|| {
            if self.candidates.len() == MAX_CANDIDATES {
                let smallest = (0..MAX_CANDIDATES).min_by_key(|&i| self.candidates[i].held.len());
                self.dismiss(smallest.expect("there are candidates"));
            }
            self.candidates.push(Candidate::new(claim, packet, self.turns));
            self.candidates.len() - 1
        });
        self.candidates[index].add(held, supports, self.turns, &self.layout);
        self.turns += 1;
    }

    /// Gives a candidate's packets a last chance to fit the stream, or counts them at once if they
    /// cannot.
    fn dismiss(&mut self, index: usize) {
        let candidate = self.candidates.remove(index);
        if let Some(run) = self.run.filter(|run| run.epoch == candidate.epoch)
            && candidate.claim != Claim::NewEpoch
        {
            if candidate.claim == WITHOUT_SILENCE {
                // The window counts the others, as their packets come back to it.
                let numbers = candidate.whole.iter().map(|&id| self.number(&run, id, false));
                let old = numbers.filter(|one| one.is_none_or(|one| self.window.is_long_past(one)));
                self.window.counters.repeated += old.count() as u64;
            }
            return self.released.extend(candidate.held.into_iter().map(|held| (held, None)));
        }
        let Arrival { flow, time, .. } = *candidate.latest();
        let mut cause = Reject::Stray;
        if let Some(run) = self.run.filter(|run| run.epoch != candidate.epoch)
            && self.flows.conflict(&flow).is_none()
        {
            cause = Reject::WrongEpoch;
            let (other, lowest) = (self.other_epochs.entry(candidate.epoch), candidate.ids().min());
            other.overlaps(candidate.held.len(), lowest.unwrap_or(0), time, self.timeout);
            if other.overlapped_from().is_some() {
                self.notices
                    .give(Notice::OtherEpoch { followed: run.epoch, other: candidate.epoch });
            }
        }
        self.refuse_all(candidate, cause);
    }

    fn refuse_all(&mut self, candidate: Candidate, cause: Reject) {
        for Held { packet, cell } in candidate.held {
            self.refuse(Some(&packet.flow), cause);
            self.free_cells.push(cell);
        }
    }

    fn follow(&mut self, index: usize) {
        let (id, step) = (self.candidates[index].sure_id(), self.layout.step);
        let jumped = self.run.filter(|_| self.candidates[index].claim == Claim::Jump);
        let jumped = jumped.and_then(|run| self.number(&run, id, false));
        if !self.window.has_numbers_for(jumped.unwrap_or(id / step)) {
            return self.dismiss(index);
        }
        let candidate = self.candidates.remove(index);
        // The old run's repeats have ids that the new one will use.
        let is_repeat = |other: &Candidate| {
            jumped.is_none() && other.claim == WITHOUT_SILENCE && other.turns.1 < candidate.turns.0
        };
        while let Some(index) = self.candidates.iter().position(is_repeat) {
            let repeats = self.candidates.remove(index);
            self.window.counters.repeated += repeats.whole.len() as u64;
            self.refuse_all(repeats, Reject::Duplicate);
        }
        let proven = jumped.unwrap_or_else(|| self.start_run(&candidate, id));
        self.released.extend(candidate.held.iter().map(|&held| (held, Some(proven))));

        // What began after this one's last packet may be its next jump, or the next run.
        let has_lasting_epoch = self.layout.has_lasting_epoch;
        let is_over = |other: &Candidate| {
            other.turns.0 < candidate.turns.1
                || candidate.flows.conflict(&other.latest().flow).is_some()
                || has_lasting_epoch && other.epoch != candidate.epoch
        };
        while let Some(index) = self.candidates.iter().position(is_over) {
            self.dismiss(index);
        }
        let last_id = candidate.latest().piece.image;
        for index in 0..self.candidates.len() {
            let is_ahead = self.distance(last_id, self.candidates[index].sure_id()) > 0;
            let other = &mut self.candidates[index];
            other.against = 0;
            other.claim = match (other.epoch == candidate.epoch, is_ahead) {
                (false, _) => Claim::NewEpoch,
                (true, true) => Claim::Jump,
                (true, false) => WITHOUT_SILENCE,
            };
        }
    }

    /// Ends the followed run and starts a candidate's. Returns the number of its image `sure_id`.
    fn start_run(&mut self, candidate: &Candidate, sure_id: u64) -> u64 {
        let before = |id: &u64| self.distance(*id, sure_id);
        let near = candidate.ids().filter(|id| before(id) < NEAR.cast_signed());
        let id = near.max_by_key(before).unwrap_or(sure_id);
        let (number, lead) = (id / self.layout.step, before(&id).unsigned_abs());

        let known = self.other_epochs.remove(candidate.epoch);
        let mut sent_from = known.overlapped_from().map(|id| id / self.layout.step);
        if let Some(old) = self.run {
            self.window.end_run();
            self.window.counters.restarts += 1;
            if old.epoch == candidate.epoch {
                sent_from = None;
            } else {
                // An epoch that goes on where it left off never ended, so the one between was a
                // second source.
                let is_rival = known.ended_at.is_some_and(|last| self.distance(last, sure_id) >= 0);
                let other = self.other_epochs.entry(old.epoch);
                (other.ended_at, other.is_rival) = (Some(old.id), is_rival);
                if is_rival {
                    sent_from = None;
                    self.notices
                        .give(Notice::OtherEpoch { followed: candidate.epoch, other: old.epoch });
                }
            }
        }
        candidate.held.iter().for_each(|held| self.flows.add(held.packet.flow));
        self.window.start_run(candidate.epoch, number, sent_from);
        let heard = candidate.held[0].packet.time;
        let epoch = candidate.epoch;
        self.run = Some(Run { epoch, id, number, heard, source_time: None, first: number });
        number + lead
    }
}
