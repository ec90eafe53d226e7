//! Reads the process table again, without the rows that cannot have changed.
//!
//! A process has to run in order to exec, start a session or a thread, change its user, stop or
//! exit, and its CPU clock shows even the shortest run. Others can change only its parent, its
//! process group and its memory use. The first two are checked, and the last is not shown: no row
//! is kept of a process that has been inspected.

use std::collections::{HashMap, HashSet};
use std::io;

use crate::model::{Observation, Pid, Process, ProcessState};
use crate::os::{self, Activity};

/// The rows of the sleeping processes, each with its activity from just before the row was read.
#[derive(Default)]
pub(super) struct IdleRows(HashMap<Pid, (Process, Activity)>);

impl IdleRows {
    pub(super) fn read_table(&mut self) -> io::Result<Vec<Process>> {
        let mut earlier = std::mem::take(&mut self.0);
        let (mut unchanged, mut activities) = (Vec::with_capacity(earlier.len()), HashMap::new());
        let mut table = os::processes_besides(|pid, entry| {
            let Some(now) = os::activity(pid) else { return false };
            // A process that reuses a PID has another entry.
            let known = earlier.remove(&pid);
            match known.filter(|(row, then)| row.entry == Some(entry) && *then == now) {
                Some(known) => unchanged.push(known),
                None => return activities.insert(pid, now).is_some(),
            }
            true
        })?;
        let read = table.iter().filter(|it| it.state == ProcessState::Sleeping && it.threads == 1);
        let read = read.filter_map(|it| Some((it.clone(), *activities.get(&it.pid())?)));
        let mut kept: HashMap<_, _> = read.map(|it| (it.0.pid(), it)).collect();

        let all = table.iter().chain(unchanged.iter().map(|(row, _)| row));
        let starts: HashMap<_, _> =
            all.filter(|it| it.is_alive()).map(|it| (it.pid(), it.started())).collect();
        table.reserve(unchanged.len());
        kept.reserve(unchanged.len());
        for (row, activity) in unchanged {
            if starts.get(&row.parent).is_some_and(|parents| *parents <= row.started()) {
                table.push(row.clone());
                kept.insert(row.pid(), (row, activity));
            } else {
                table.extend(os::process(row.pid())?);
            }
        }
        table.sort_by_cached_key(Process::pid);
        self.0 = kept;
        Ok(table)
    }

    /// Drops the rows that the next observation must read afresh.
    pub(super) fn keep_only_unrelated(&mut self, observation: &Observation) {
        // The parent of a new process could be replaced within the tick in which that one started.
        let is_new = |it: &Process| observation.host.since(it.started()).as_secs() == 0;
        let others = observation.processes.iter().filter(|it| it.holdings.is_none() && !is_new(it));
        let others: HashSet<_> = others.map(Process::pid).collect();
        self.0.retain(|pid, _| others.contains(pid));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    use super::*;

    /// Reads tables until one shows the process as wanted, and then marks the row that is kept.
    fn row_when(rows: &mut IdleRows, pid: Pid, is_wanted: impl Fn(&Process) -> bool) -> Process {
        let start = Instant::now();
        loop {
            let row = rows.read_table().unwrap().into_iter().find(|it| it.pid() == pid).unwrap();
            if let Some((kept, _)) = rows.0.get_mut(&pid) {
                kept.memory_bytes = 1;
            }
            if is_wanted(&row) {
                return row;
            }
            assert!(start.elapsed() < Duration::from_mins(1), "{row:?}");
        }
    }

    #[test]
    fn a_row_is_kept_until_its_process_runs_or_loses_its_parent() {
        if !os::PLATFORM.is_linux() {
            return assert_eq!(os::activity(Pid(std::process::id())), None);
        }
        // Both end with this test, whatever happens, because their input closes.
        let script = "$| = 1; if (fork) { wait; exit } print qq($$\\n); <STDIN>; POSIX::setsid(); exec 'cat'";
        let mut command = Command::new("perl");
        command.args(["-MPOSIX", "-e", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut parent = command.spawn().unwrap();
        let (mut input, output) = (parent.stdin.take().unwrap(), parent.stdout.take().unwrap());
        let pid = BufReader::new(output).lines().next().unwrap().unwrap().parse().unwrap();
        let (mut rows, is_kept) = (IdleRows::default(), |it: &Process| it.memory_bytes == 1);
        assert!(!row_when(&mut rows, pid, is_kept).leads_session());

        input.write_all(b"\n").unwrap();
        assert!(row_when(&mut rows, pid, |it| it.name == "cat" && is_kept(it)).leads_session());

        parent.kill().unwrap();
        parent.wait().unwrap();
        let row = row_when(&mut rows, pid, |_| true);
        assert!(!is_kept(&row) && row.parent != Pid(parent.id()));
    }
}
