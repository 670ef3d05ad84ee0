//! Whether what a schedule follows can ever let it run.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::plan::in_step;
use crate::schedule::Schedule;
use crate::text::quoted;
use crate::time::{Span, Time};
use crate::timing::Rule;

/// How many ticks are compared in search of one that several schedules share. It is few enough to
/// notice daily schedules in two zones that have drifted apart for the summer.
const TICKS_COMPARED: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// Each of these has the position of the name in `after`.
    Unknown(usize),
    Dropped(usize),
    Cycle,
    NoCommonTick,
}

/// Some cycle that can be reached from `starts`, as names that each follow the next. It takes time
/// in proportion to the size of the graph.
pub fn find_cycle<'a>(
    starts: impl IntoIterator<Item = &'a str>,
    upstream: impl Fn(&str) -> &'a [Arc<str>],
) -> Option<Vec<&'a str>> {
    // True while the name is on the path, and false once all above it has been searched.
    let mut seen = HashMap::<&str, bool>::default();
    for start in starts {
        let mut path = Vec::from_iter((!seen.contains_key(start)).then_some((start, 0)));
        while let Some((name, next)) = path.last_mut() {
            let parent = upstream(name).get(*next).map(|parent| &**parent);
            seen.insert(*name, parent.is_some());
            *next += 1;
            match parent.map(|parent| (parent, seen.get(parent))) {
                None => drop(path.pop()),
                Some((parent, None)) => path.push((parent, 0)),
                Some((_, Some(false))) => {}
                Some((parent, Some(true))) => {
                    let names = path.into_iter().map(|(name, _)| name);
                    return Some(names.skip_while(|name| *name != parent).collect());
                }
            }
        }
    }
    None
}

pub fn refuse_cycle(cycle: &[&str]) -> String {
    let names = Vec::from_iter(cycle.iter().chain(&cycle[..1]).take(12).map(|name| quoted(name)));
    format!("schedule {}: it is part of a cycle: {}", names[0], names.join(" after "))
}

/// `find` gives each schedule upstream of it, and whether a deploy has left that one out.
pub fn fault<'a>(
    schedule: &'a Schedule,
    find: impl Fn(&str) -> Option<(&'a Schedule, bool)>,
    now: Time,
) -> Option<Fault> {
    let upstream = |schedule: &'a Schedule| schedule.definition.timing.rule.upstream();
    for (position, name) in upstream(schedule).iter().enumerate() {
        match find(name) {
            None => return Some(Fault::Unknown(position)),
            Some((_, true)) => return Some(Fault::Dropped(position)),
            Some(_) => {}
        }
    }
    let (mut seen, mut roots, mut open) = (BTreeSet::new(), Vec::new(), vec![schedule]);
    while let Some(next) = open.pop() {
        roots.extend(upstream(next).is_empty().then_some(next));
        let unseen = upstream(next).iter().filter(|name| seen.insert(&***name));
        open.extend(unseen.filter_map(|name| Some(find(name)?.0)));
    }
    if seen.contains(&*schedule.name) {
        return Some(Fault::Cycle);
    }
    (upstream(schedule).len() > 1 && roots.len() > 1 && !coincide(&roots, now))
        .then_some(Fault::NoCommonTick)
}

/// Schedules that have all come to their end are no fault.
fn coincide(roots: &[&Schedule], now: Time) -> bool {
    let first_from = |root: &Schedule, from: Time| {
        let before = from - Span::MICROSECOND;
        match root.definition.timing.rule {
            Rule::Every(interval) => {
                let phase = root.state.plan?.tick.0.rem_euclid(interval.0);
                Some(in_step(Time(phase), interval, before))
            }
            Rule::Once(at) => Some(at).filter(|at| *at >= from),
            _ => root.definition.timing.after(before),
        }
    };
    let has_ended = |root: &&Schedule| {
        matches!(root.definition.timing.rule, Rule::Once(_) | Rule::Civil(_))
            && first_from(root, now).is_none()
    };
    let mut from = now;
    for _ in 0..TICKS_COMPARED {
        let ticks = roots.iter().map(|root| first_from(root, from));
        let Some(ticks) = ticks.collect::<Option<BTreeSet<Time>>>() else { break };
        match ticks.last() {
            Some(last) if ticks.len() > 1 => from = *last,
            _ => return true,
        }
    }
    roots.iter().all(has_ended)
}

impl Fault {
    /// What is wrong and what to do, to follow the schedule's name.
    pub fn detail(self, schedule: &Schedule) -> String {
        let name = |position: usize| quoted(&schedule.definition.timing.rule.upstream()[position]);
        match self {
            Fault::Unknown(at) => {
                format!("runs after {}, but no schedule has that name; correct `after`", name(at))
            }
            Fault::Dropped(at) => {
                format!("runs after {}, which no process declares now; correct `after`", name(at))
            }
            Fault::Cycle => "is part of a cycle, and so never runs; correct `after`".into(),
            Fault::NoCommonTick => {
                "runs after schedules whose coming ticks never coincide; give them \
                                    the same timing, or have them follow one schedule"
                    .into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_wherever_it_is() {
        for (links, expected) in [
            ("ab bc", None),
            ("ab ac bd cd", None),
            ("ab ba", Some("ab")),
            ("ab bc cd db", Some("bcd")),
        ] {
            let mut graph = HashMap::<&str, Vec<Arc<str>>>::default();
            links.split(' ').for_each(|it| graph.entry(&it[..1]).or_default().push(it[1..].into()));
            let cycle = find_cycle(["a"], |name| graph.get(name).map_or(&[], Vec::as_slice));
            assert_eq!(cycle.map(|names| names.concat()).as_deref(), expected, "{links}");
        }
    }
}
