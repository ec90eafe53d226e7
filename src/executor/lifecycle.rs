//! An executor's work, from taking the run's lock to recording its end.

use std::io;
use std::time::Duration;

use super::logs::{self, Stream};
use super::terminator::Terminator;
use super::{Entry, MainExit, Record, RecordFile, RunFolder, Spec, crash_point};
use crate::model::termination::Termination;
use crate::model::{ContainmentKind, Identity, StopPolicy};
use crate::os::{self, Exit, Pinned, Waker};

/// While output flows it is copied this often, rather than at every write.
const COPY_EVERY: Duration = Duration::from_millis(50);
/// How often to check whether the last, exiting processes are gone.
const EXITING_EVERY: Duration = Duration::from_millis(10);
/// How often to retry after a failure, and to poll on kernels that cannot announce output.
const RETRY_EVERY: Duration = Duration::from_millis(500);

/// Does whatever is left to do for the run in `folder`, unless another executor is doing it.
pub fn run(folder: &RunFolder) -> io::Result<()> {
    let me = os::become_executor()?;
    let waker = Waker::new(folder.path())?;
    let spec = folder.read_spec()?;
    let _hold = spec.containment.hold()?;
    let file = RecordFile::open(folder)?;
    crash_point("executor-born");
    file.append(&Entry::Executor(me))?;
    if !file.lock()? {
        return Ok(());
    }
    crash_point("executor-locked");
    let mut record = file.read()?;
    if record.ended {
        return Ok(());
    }
    let streams = logs::open(folder, &spec);
    let first = record.main.is_none();
    if first && record.main_exit.is_none() {
        let failure = match record.stop {
            true => Some(MainExit::Cancelled),
            false => start(folder, &spec, &file).err().map(MainExit::Unstartable),
        };
        crash_point("executor-spawned");
        record = file.read()?;
        record.main_exit = failure;
        if let Some(main_exit) = &record.main_exit {
            let _ = file.append(&Entry::MainExit(main_exit.clone()));
        }
    }
    let main = match (&record.main, &record.main_exit) {
        (Some(main), None) => Pinned::open(main)?,
        _ => None,
    };
    crash_point("executor-pinned");
    if record.has_started() {
        let _ = file.append(&Entry::Supervising(me));
    }
    crash_point("executor-supervising");
    os::settle();
    let root = if first { Some(me) } else { record.main };
    Executor { spec, file, waker, streams, first, root, main, record }.supervise();
    Ok(())
}

/// Copies the last output of a run that has no processes, as after a reboot.
pub(crate) fn flush_logs(folder: &RunFolder) {
    if let Ok(spec) = folder.read_spec() {
        logs::open(folder, &spec).iter_mut().for_each(Stream::flush);
    }
}

fn start(folder: &RunFolder, spec: &Spec, file: &RecordFile) -> Result<(), String> {
    let launch = &spec.launch;
    for template in &spec.templates {
        let (contents, owner) = (template.contents.as_bytes(), launch.account.as_ref());
        os::write_beneath(&spec.alloc_folder, &template.path, contents, template.mode, owner)
            .map_err(|error| format!("cannot write {}: {error}", template.path.display()))?;
    }
    if !launch.directory.is_dir() {
        return Err(format!("cannot work in {}: no such folder", launch.directory.display()));
    }
    let outputs = logs::outputs(folder, spec).map_err(|e| format!("cannot open the logs: {e}"))?;
    let contained = spec.containment.prepare(spec.memory_limit);
    contained.map_err(|error| format!("cannot contain the run: {error}"))?;
    crash_point("executor-prepared");
    let spawned = launch.spawn(&spec.containment, outputs, |main| file.append(&Entry::Main(main)));
    spawned.map_err(|error| format!("cannot run {}: {error}", launch.program.display()))
}

struct Executor {
    spec: Spec,
    file: RecordFile,
    waker: Waker,
    streams: Vec<Stream>,
    /// This executor started the run, so every process of it is a descendant.
    first: bool,
    /// The process whose descendants belong to the run.
    root: Option<Identity>,
    /// `None` once it has ended.
    main: Option<Pinned>,
    record: Record,
}

impl Executor {
    fn supervise(mut self) {
        let mut terminator = None;
        loop {
            self.take_orders();
            let is_childless = self.reap_children();
            let may_be_over = self.main.is_none() && is_childless;
            if may_be_over && self.first && self.is_unpopulated() {
                return self.finish();
            }
            let mut next_scan = None;
            if self.record.stop || self.main.is_none() {
                let terminator = terminator.get_or_insert_with(|| self.begin_termination());
                next_scan = terminator.advance(self.members(), || _ = self.spec.containment.kill());
                if next_scan.is_none() && may_be_over && self.is_unpopulated() {
                    return self.finish();
                }
                // A process that is exiting is no longer a member, but still holds its ports.
                next_scan.get_or_insert(EXITING_EVERY);
            }
            let timeout = next_scan.into_iter().chain(self.copy_output()).min();
            self.waker.wait(self.main.as_ref(), timeout);
        }
    }

    fn take_orders(&mut self) {
        let Ok(Record { stop, signals, .. }) = self.file.read() else { return };
        if let Some(main) = &self.main {
            for signal in signals.iter().skip(self.record.signals.len()) {
                let _ = self.spec.containment.signal_main(main, *signal);
            }
        }
        (self.record.stop, self.record.signals) = (stop, signals);
    }

    /// Notes the exit of the main process, and returns whether no child is left.
    fn reap_children(&mut self) -> bool {
        // Checked before reaping, so that a child's status comes from `wait`.
        let exited = self.main.as_ref().filter(|main| main.has_exited().unwrap_or(false));
        let seen = exited.map(|main| if self.first { Exit::Unknown } else { os::exit_of(main) });
        let reaped = os::reap_children(self.main.as_ref());
        if let Some(exit) = reaped.exit.or(seen) {
            self.note_exit(exit);
        }
        !reaped.has_children
    }

    fn note_exit(&mut self, exit: Exit) {
        crash_point("executor-reaped");
        let main_exit = match exit {
            Exit::Signal(9) if self.spec.containment.saw_oom_kill() => MainExit::OutOfMemory,
            _ => MainExit::Exited(exit),
        };
        let _ = self.file.append(&Entry::MainExit(main_exit.clone()));
        self.record.main_exit = Some(main_exit);
        self.main = None;
        crash_point("executor-noted-exit");
    }

    fn begin_termination(&self) -> Terminator {
        if self.main.is_some() {
            let _ = self.file.append(&Entry::Interrupted);
            crash_point("executor-interrupting");
        }
        let stop = StopPolicy { signal: self.spec.kill_signal, timeout: self.spec.kill_timeout };
        Terminator::new(Termination::new(stop, self.record.main.as_ref()), self.root)
    }

    fn members(&self) -> io::Result<Vec<Identity>> {
        match self.first && self.spec.containment.kind() == ContainmentKind::Subreaper {
            // This spares a pass over all of `/proc`.
            true => os::trees(self.root.as_slice()),
            false => self.spec.containment.members(self.root.as_ref()),
        }
    }

    /// For an executor without children. If it is the run's first, and so the ancestor of every
    /// process, a cgroup that the task has made unreadable does not keep the run from ending.
    fn is_unpopulated(&self) -> bool {
        match self.spec.containment.is_populated() {
            Ok(is_populated) => !is_populated,
            Err(_) => self.first && self.spec.containment.kind() == ContainmentKind::Cgroup,
        }
    }

    /// Returns how soon to copy again, or `None` if the waker will announce new output.
    fn copy_output(&mut self) -> Option<Duration> {
        let mut copy = || self.streams.iter_mut().filter_map(Stream::copy).min();
        let pause = |flow| match flow {
            logs::Flow::Behind => Duration::ZERO,
            logs::Flow::CaughtUp => COPY_EVERY,
            logs::Flow::Failed => RETRY_EVERY,
        };
        if let Some(flow) = copy() {
            return Some(pause(flow));
        }
        // Copy once more, for output that was written just before the watch began.
        let watching = self.waker.watch_folder();
        copy().map(pause).or((!watching).then_some(RETRY_EVERY))
    }

    fn finish(mut self) {
        crash_point("executor-emptied");
        self.streams.iter_mut().for_each(Stream::flush);
        self.spec.containment.remove();
        crash_point("executor-cleaned");
        // On a full disk only this process knows the exit status, so it stays until that is
        // written.
        while self.record_end().is_err() {
            std::thread::sleep(RETRY_EVERY);
        }
        crash_point("executor-ended");
    }

    fn record_end(&self) -> io::Result<()> {
        if let (None, Some(main_exit)) = (self.file.read()?.main_exit, &self.record.main_exit) {
            self.file.append(&Entry::MainExit(main_exit.clone()))?;
        }
        self.file.append(&Entry::Ended)?;
        if self.spec.sync_exit {
            let _ = self.file.sync();
        }
        Ok(())
    }
}
