//! An executor's work, from taking the run's lock to recording its end.

use std::time::Duration;
use std::{fs, io};

use super::logs::{self, LogCopier};
use super::terminator::Terminator;
use super::{Entry, MainExit, Members, Record, RecordFile, RunFolder, Spec, crash_point};
use crate::model::termination::Termination;
use crate::model::{ContainmentKind, Identity};
use crate::os::{self, Exit, Pinned, Waker};

/// How often to check whether the last, exiting processes are gone.
const EXITING_EVERY: Duration = Duration::from_millis(10);
/// How often to retry after a failure, and to poll on kernels that cannot announce output.
const RETRY_EVERY: Duration = Duration::from_millis(500);

/// Does whatever is left to do for the run in `folder`, unless another executor is doing it.
pub fn run(folder: &RunFolder) -> io::Result<()> {
    let me = os::become_executor()?;
    let waker = Waker::new()?;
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
    let is_first = record.main.is_none() && record.main_exit.is_none();
    let mut adopted =
        (!is_first).then(|| Members::of(folder, &spec.containment, record.main, &record));
    let holders = adopted.as_mut().map(|members| members.holders(folder)).unwrap_or_default();
    let mut logs = LogCopier::new(folder, &spec, holders);
    if is_first {
        if !folder.permit().try_exists()? {
            return Err(io::Error::other("its record has lost the main process"));
        }
        let failure = match record.stop {
            true => Some(MainExit::Cancelled),
            false => start(folder, &spec, &file, &mut logs)?.err().map(MainExit::Unstartable),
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
    let folder = folder.clone();
    Executor { me, folder, spec, file, waker, logs, adopted, main, record }.supervise();
    Ok(())
}

/// The inner error is the task's failure. After the outer one the agent tries again: the host is
/// short of something, and the command has not run.
fn start(
    folder: &RunFolder,
    spec: &Spec,
    file: &RecordFile,
    logs: &mut LogCopier,
) -> io::Result<Result<(), String>> {
    let Err((action, error)) = try_start(folder, spec, file, logs) else { return Ok(Ok(())) };
    let why = format!("cannot {action}: {error}");
    match os::is_shortage(&error) && file.read()?.main.is_none() {
        true => Err(io::Error::other(why)),
        false => Ok(Err(why)),
    }
}

fn try_start(
    folder: &RunFolder,
    spec: &Spec,
    file: &RecordFile,
    logs: &mut LogCopier,
) -> Result<(), (String, io::Error)> {
    let launch = spec.completed_launch().map_err(|it| ("read its variables".to_owned(), it))?;
    for template in &spec.templates {
        let (contents, owner) = (template.contents.as_bytes(), launch.account.as_ref());
        os::write_beneath(&spec.alloc_folder, &template.path, contents, template.mode, owner)
            .map_err(|error| (format!("write {}", template.path.display()), error))?;
    }
    // Messages quote the spec, because the completed launch can hold secrets.
    if !launch.directory.is_dir() {
        return Err((
            format!("work in {}", spec.launch.directory.display()),
            io::Error::other("no such folder"),
        ));
    }
    let outputs =
        logs::create_outputs(folder, spec).map_err(|e| ("open the logs".to_owned(), e))?;
    // From now on this executor has the pipes open, so they keep the output of a task that exits.
    logs.copy();
    let contained = spec.containment.prepare(spec.memory_limit);
    contained.map_err(|error| ("contain the run".to_owned(), error))?;
    crash_point("executor-prepared");
    let announce = |main| {
        crash_point("executor-forked");
        // In this order, a failed write leaves the permit for the next try.
        file.append(&Entry::Main(main))?;
        fs::remove_file(folder.permit())
    };
    let spawned = launch.spawn(&spec.containment, outputs, announce);
    spawned.map_err(|error| (format!("run {}", spec.launch.program.display()), error))
}

struct Executor {
    me: Identity,
    folder: RunFolder,
    spec: Spec,
    file: RecordFile,
    waker: Waker,
    logs: LogCopier,
    /// `None`: this executor started the run, so every process of it is a descendant.
    adopted: Option<Members>,
    /// `None` once it has ended.
    main: Option<Pinned>,
    record: Record,
}

impl Executor {
    fn is_first(&self) -> bool {
        self.adopted.is_none()
    }

    fn supervise(mut self) {
        let mut terminator = None;
        loop {
            self.take_orders();
            let is_childless = self.reap_children();
            let may_be_over = self.main.is_none() && is_childless;
            if may_be_over && self.is_first() && !self.record.has_exec && self.is_unpopulated() {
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
            self.copy_output_and_wait(next_scan);
        }
    }

    fn take_orders(&mut self) {
        let Ok(Record { stop, stop_policy, signals, has_exec, .. }) = self.file.read() else {
            return;
        };
        if let Some(main) = &self.main {
            for signal in signals.iter().skip(self.record.signals.len()) {
                let _ = self.spec.containment.signal_main(main, *signal);
            }
        }
        // A record that has been cut takes no stop back.
        (self.record.stop, self.record.signals) = (stop || self.record.stop, signals);
        self.record.stop_policy = stop_policy;
        self.record.has_exec |= has_exec;
    }

    /// Notes the exit of the main process, and returns whether no child is left.
    fn reap_children(&mut self) -> bool {
        // Checked before reaping, so that a child's status comes from `wait`.
        let exited = self.main.as_ref().filter(|main| main.has_exited().unwrap_or(false));
        let seen =
            exited.map(|main| if self.is_first() { Exit::Unknown } else { os::exit_of(main) });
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
            Exit::Code(1..) if !self.record.stop && self.spec.containment.saw_oom_kill() => {
                let _ = self.file.append(&Entry::OomKill);
                MainExit::Exited(exit)
            }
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
        let stop = self.record.stop_policy.unwrap_or(self.spec.stop_policy());
        let root = if self.is_first() { Some(self.me) } else { self.record.main };
        Terminator::new(Termination::new(stop, self.record.main.as_ref()), root)
    }

    fn members(&mut self) -> io::Result<Vec<Identity>> {
        match (&mut self.adopted, self.spec.containment.kind()) {
            (Some(members), _) => members.scan(),
            // This spares a pass over all of `/proc`.
            (None, ContainmentKind::Subreaper) if !self.record.has_exec => os::trees(&[self.me]),
            (None, _) => self.spec.containment.members(&[self.me]),
        }
    }

    /// For an executor without children. If it is the run's first, and so the ancestor of every
    /// process, a cgroup that the task has made unreadable does not keep the run from ending.
    fn is_unpopulated(&self) -> bool {
        match self.spec.containment.is_populated() {
            Ok(is_populated) => !is_populated,
            Err(_) => self.is_first() && self.spec.containment.kind() == ContainmentKind::Cgroup,
        }
    }

    /// Returns when the run needs attention, at the latest after `timeout`.
    fn copy_output_and_wait(&mut self, timeout: Option<Duration>) {
        let mut pause = self.logs.copy().pause();
        if let (None, Some(logs)) = (pause, &self.spec.logs) {
            let spools = self.logs.has_spools().then(|| self.folder.path());
            let is_watching = self.waker.watch(spools, &logs.folder);
            // Copy once more, for what happened just before the watch began.
            pause = self.logs.copy().pause().or((!is_watching).then_some(RETRY_EVERY));
        }
        let pipes: Vec<_> = self.logs.pipes().filter(|_| pause.is_none()).collect();
        self.waker.wait(self.main.as_ref(), &pipes, timeout.into_iter().chain(pause).min());
    }

    fn finish(mut self) {
        crash_point("executor-emptied");
        self.logs.flush();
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
