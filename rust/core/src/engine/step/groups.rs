//! The slots left in each group during one step, counted under the group's lock.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::policy::capacity::free_in_group;
use crate::repository::totals;
use crate::store::Txn;

/// How many groups to lock at once. The server's table of locks is small, and is shared.
pub const MOST_AT_ONCE: usize = 128;

pub struct Groups<'a> {
    limits: &'a BTreeMap<String, u32>,
    free: BTreeMap<String, usize>,
}

impl<'a> Groups<'a> {
    pub fn new(limits: &'a BTreeMap<String, u32>) -> Groups<'a> {
        Groups { limits, free: BTreeMap::new() }
    }

    /// Locks and counts the first of these that are not counted yet, in two round trips.
    pub fn count<'g>(
        &mut self,
        txn: &mut dyn Txn,
        groups: impl Iterator<Item = &'g str>,
    ) -> Result<()> {
        let mut new = Vec::new();
        for group in groups {
            if new.len() == MOST_AT_ONCE {
                break;
            } else if self.limits.contains_key(group) && !self.free.contains_key(group) {
                self.free.insert(group.into(), 0);
                new.push(group);
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let mut got =
            txn.try_locks(&Vec::from_iter(new.iter().map(|it| format!("group {it}"))))?.into_iter();
        new.retain(|_| got.next() == Some(true));
        for (group, running) in new.iter().zip(totals::running_in_groups(txn, &new)?) {
            self.free.insert(
                group.to_string(),
                free_in_group(self.limits.get(*group).copied(), running),
            );
        }
        Ok(())
    }

    /// A group that has not been counted has none.
    pub fn free(&self, group: &str) -> usize {
        if group.is_empty() { usize::MAX } else { self.free.get(group).copied().unwrap_or(0) }
    }

    pub fn take(&mut self, group: &str) {
        self.free.get_mut(group).into_iter().for_each(|free| *free -= 1);
    }
}
