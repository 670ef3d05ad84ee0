//! A child process and all that it has started, wherever that has moved to.
//!
//! The child leads a session. On Linux the tree is that session, every orphan whose environment has
//! the child's mark, and all that descends from either. Elsewhere it is the child's process group.

use std::collections::BTreeSet;

use super::process::Stat;

/// The environment variable that holds the mark.
pub const MARK: &str = "ZENZIP_TREE";

pub struct ProcessTree {
    leader: u32,
    /// When the leader started, or 0 if that is unknown. No member is older.
    birth: u64,
    mark: Vec<u8>,
    /// As last seen. A member stays one when its parent dies.
    members: Vec<Stat>,
}

impl ProcessTree {
    pub fn new(leader: u32, mark: &str) -> ProcessTree {
        let birth = Stat::of(leader).map_or(0, |it| it.birth);
        ProcessTree { leader, birth, mark: format!("{MARK}={mark}").into(), members: Vec::new() }
    }

    /// Sends each member one SIGTERM, and lets those that are stopped act on it.
    pub fn terminate(&mut self) {
        if self.survey() {
            self.signal(libc::SIGTERM);
            self.signal(libc::SIGCONT);
        }
    }

    /// A member may fork meanwhile, so repeat it while the tree is alive.
    pub fn kill(&mut self) {
        if self.survey() {
            self.signal(libc::SIGKILL);
        }
    }

    pub fn is_alive(&mut self) -> bool {
        let lives = |old: &Stat| Stat::of(old.pid).is_some_and(|it| it.is(old) && !it.has_exited);
        self.members.iter().any(lives) || self.survey()
    }

    fn signal(&self, number: libc::c_int) {
        let (in_group, others): (Vec<&Stat>, Vec<&Stat>) =
            self.members.iter().partition(|it| it.group == self.leader);
        // SAFETY: these only send signals.
        unsafe {
            if !in_group.is_empty() || others.is_empty() {
                libc::killpg(self.leader as libc::pid_t, number);
            }
            others.iter().for_each(|it| _ = libc::kill(it.pid as libc::pid_t, number));
        }
    }

    /// Finds the living members, and returns whether there are any.
    fn survey(&mut self) -> bool {
        let Some(mut others) = Stat::all() else {
            // SAFETY: signal 0 only asks whether the group exists.
            return unsafe { libc::killpg(self.leader as libc::pid_t, 0) } == 0;
        };
        others.retain(|it| it.birth >= self.birth && it.pid != std::process::id());
        let recent = BTreeSet::from_iter(others.iter().map(|it| it.pid));
        let is_orphan = |it: &Stat| {
            it.parent == 1 || !(recent.contains(&it.parent) || it.parent == std::process::id())
        };
        let is_reused = others.iter().any(|it| it.pid == self.leader && it.birth != self.birth);
        let is_root = |it: &mut Stat| {
            (it.session == self.leader && !is_reused)
                || self.members.iter().any(|old| it.is(old))
                || (is_orphan(it) && self.is_marked(it.pid))
        };
        let mut found = Vec::from_iter(others.extract_if(.., is_root));
        let mut parents = BTreeSet::from_iter(found.iter().map(|it| it.pid));
        while !parents.is_empty() {
            let children = Vec::from_iter(others.extract_if(.., |it| parents.contains(&it.parent)));
            parents = children.iter().map(|it| it.pid).collect();
            found.extend(children);
        }
        for orphan in found.iter().filter(|it| it.has_exited && it.pid != self.leader) {
            // SAFETY: it collects that one process, and only if this process has adopted it.
            unsafe {
                libc::waitpid(orphan.pid as libc::pid_t, std::ptr::null_mut(), libc::WNOHANG)
            };
        }
        found.retain(|it| !it.has_exited);
        self.members = found;
        !self.members.is_empty()
    }

    fn is_marked(&self, pid: u32) -> bool {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == self.mark)
    }
}
