//! The workers that declare a schedule, and whose definition stands.
//!
//! They are in the order in which they declared it, and the store has the definition of the last.
//! When that one leaves, the one before it must declare the schedule again.

use crate::time::Time;
use crate::worker::{Executor, WorkerId};

/// One worker's place on one route.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Member {
    pub worker: WorkerId,
    pub executor: Executor,
    pub left_at: Option<Time>,
    /// It knows the schedules under other names, or as added ones, and so cannot run them.
    pub is_standby: bool,
    pub must_declare: bool,
    /// It left by being evicted.
    pub has_died: bool,
    /// Another process of its program has come, or stayed, without what is on this route.
    pub is_superseded: bool,
}

/// What a worker does to a declared schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Move {
    /// It has stored its own definition. If that `replaces` the name or the kind, the other workers
    /// can no longer run it.
    Declare {
        executor: Executor,
        replaces: bool,
    },
    /// It leaves the definition to the others, as when it is back after an eviction.
    Join {
        executor: Executor,
        is_standby: bool,
    },
    Retract,
}

impl Member {
    pub fn new(worker: WorkerId, executor: Executor) -> Member {
        Member {
            worker,
            executor,
            left_at: None,
            is_standby: false,
            must_declare: false,
            has_died: false,
            is_superseded: false,
        }
    }

    /// Whether it runs the route's schedules, or is about to. Its lease may have run out.
    pub fn serves(&self) -> bool {
        self.left_at.is_none() && (!self.is_standby || self.must_declare)
    }
}

/// `members` are those that have not left. Returns `None` if they stay as they are.
pub fn after(
    mut members: Vec<Member>,
    worker: WorkerId,
    how: Move,
    now: Time,
) -> Option<Vec<Member>> {
    let last = members.last().copied().filter(|last| last.worker == worker);
    members.retain(|member| member.worker != worker);
    members.iter_mut().for_each(|member| member.is_superseded = false);
    match how {
        Move::Declare { executor, replaces } => {
            if !replaces && last.is_some_and(|it| it.executor == executor && !it.is_standby) {
                return None;
            }
            for other in &mut members {
                (other.is_standby, other.must_declare) = (other.is_standby || replaces, false);
            }
            members.push(Member::new(worker, executor));
        }
        Move::Join { executor, is_standby } => {
            let must_declare = members.is_empty();
            members.insert(0, Member { is_standby, must_declare, ..Member::new(worker, executor) });
        }
        Move::Retract => {
            members.last_mut().into_iter().for_each(|heir| heir.must_declare |= last.is_some());
            let own = Member::new(worker, Executor::Thread);
            members.push(Member { left_at: Some(now), is_superseded: true, ..own });
        }
    }
    Some(members)
}

/// The worker that must declare again if `leaver` goes.
pub fn heir(members: &[Member], leaver: WorkerId) -> Option<WorkerId> {
    match members {
        [.., heir, last] if last.worker == leaver => Some(heir.worker),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{Executor::Thread, *};

    /// Such as "1s 2!": worker 1 is on standby, and worker 2 must declare. "x" has left.
    fn shown(members: &[Member]) -> String {
        let one = |it: &Member| {
            let marks = [(it.is_standby, "s"), (it.must_declare, "!"), (it.left_at.is_some(), "x")];
            marks.iter().filter(|mark| mark.0).fold(it.worker.to_string(), |all, it| all + it.1)
        };
        Vec::from_iter(members.iter().map(one)).join(" ")
    }

    #[test]
    fn the_last_to_declare_sets_the_schedule_and_hands_it_on() {
        let declare = |replaces| Move::Declare { executor: Thread, replaces };
        let members = vec![Member::new(1, Thread), Member::new(2, Thread)];
        for (worker, how, expected) in [
            (3, declare(false), Some("1 2 3")),
            (1, declare(false), Some("2 1")),
            (2, declare(false), None),
            (3, declare(true), Some("1s 2s 3")),
            (3, Move::Join { executor: Thread, is_standby: false }, Some("3 1 2")),
            (2, Move::Retract, Some("1! 2x")),
            (1, Move::Retract, Some("2 1x")),
        ] {
            let new = after(members.clone(), worker, how, Time(0));
            assert_eq!(new.as_deref().map(shown).as_deref(), expected, "{worker} {how:?}");
        }
        assert_eq!([1, 2].map(|leaver| heir(&members, leaver)), [None, Some(1)]);
    }
}
