//! Tasks that Nomad's built-in `raw_exec` started before this driver took its name.
//!
//! Refusing one would make Nomad start a second copy. So an executor of ours adopts it. Nomad's own
//! stays its parent and tells its exit status, and its logmon writes its logs until it ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::grpc::{self, failure};
use super::proto::{BuiltInExited, BuiltInStatus, TaskConfig};
use super::run::{Found, Run};
use super::tasks::{Tasks, blocking, run_key};
use crate::executor::{Entry, RecordFile};
use crate::model::path::undeleted;
use crate::model::{CgroupPath, Identity, Pid, Process, RunId, Signal, digest};
use crate::os::{self, Descriptors, Exit, HoldingsReader, Pinned};

/// That of the built-in driver's handles.
pub(super) const HANDLE_VERSION: i32 = 1;
/// A helper of Nomad's that takes longer to answer is frozen.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// The built-in driver's part of a handle.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Handle {
    pid: Pid,
    reattach_config: ExecutorAddress,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExecutorAddress {
    addr: PathBuf,
    pid: Pid,
}

/// What is alive of such a task. Saved PIDs may have been reused, so each needs proof.
struct Alive {
    main: Option<Process>,
    executor: Option<Pinned>,
}

pub(super) async fn recover(
    tasks: &Tasks,
    config: &TaskConfig,
    state: &[u8],
) -> Result<(), Status> {
    let handle: Handle = rmp_serde::from_slice(state)
        .map_err(|error| failure(format!("cannot read the built-in driver's handle: {error}")))?;
    let (key, socket) =
        (run_key(config, RunId(digest(&config.id)))?, handle.reattach_config.addr.clone());
    let task = config.clone();
    let Alive { main, executor } = blocking(move || find_alive(&handle, &task)).await??;
    let run = match tasks.find(config, &key.task, None).await? {
        Some(run) if run.key == key => run,
        // Nomad has restarted the task since, and did not save the new handle.
        Some(run) if main.is_none() || !run.has_ended() => {
            tasks.claim(&run, &config.id);
            return Ok(());
        }
        _ if main.is_none() && executor.is_none() => {
            return Err(failure("no process of the task is left"));
        }
        _ => {
            let mut spec = tasks.launcher.for_found_run(config, &key, None);
            spec.logs = None;
            if let Some(cgroup) = main.as_ref().and_then(cgroup_of_nomad_1_6) {
                spec.containment = spec.containment.in_task_cgroup(&cgroup, true, None);
            }
            let (folder, main) = (tasks.store.run(&key), main.map(|it| it.identity));
            let origin = tasks.origin(config, None);
            // Without these files the run is still supervised, and the next plugin adopts it again.
            let _ = folder.write(&tasks.store.origin(&key), &origin).and_then(|()| {
                RecordFile::open(&folder)?.append(&main.map_or(Entry::Ended, Entry::Main))?;
                folder.write(&folder.spec(), &spec)
            });
            tasks.insert((key, origin, spec), Some(Found { main, ..Found::default() })).await?
        }
    };
    run.state.send_modify(|state| state.awaits_exit = true);
    tasks.claim(&run, &config.id);
    tokio::spawn(see_out(run, executor, socket));
    Ok(())
}

fn find_alive(handle: &Handle, config: &TaskConfig) -> io::Result<Alive> {
    let folder = os::real_path(Path::new(&config.alloc_folder))?.join(&config.name);
    let log = folder.join("executor.out");
    let executor = inspect(handle.reattach_config.pid)?.filter(|(process, files)| {
        is_helper(process, "executor") && files.iter().any(|file| Path::new(undeleted(file)) == log)
    });
    let main = inspect(handle.pid)?.map(|(process, _)| process).filter(|process| match &executor {
        Some((executor, _)) => process.parent == executor.pid(),
        // An executor leads a session, and starts the main process in it.
        None => {
            let mut names = process
                .cgroups
                .iter()
                .map(String::as_str)
                .chain(process.task_variable("NOMAD_ALLOC_ID"));
            process.session == handle.reattach_config.pid
                && names.any(|it| it.contains(&config.alloc_id))
        }
    });
    let executor =
        executor.map(|(process, _)| Pinned::open(&process.identity)).transpose()?.flatten();
    Ok(Alive { main, executor })
}

/// A live process with its holdings, and the files that it has open.
fn inspect(pid: Pid) -> io::Result<Option<(Process, Vec<String>)>> {
    let Some(mut process) = os::process(pid)? else { return Ok(None) };
    os::describe(&mut process)?;
    let files = HoldingsReader::default().read(&mut process, Descriptors::Open)?;
    Ok(process.is_alive().then(|| (process, files.into_iter().map(|(_, path)| path).collect())))
}

fn is_helper(process: &Process, kind: &str) -> bool {
    process.user == os::current_user() && process.subcommand() == Some(kind)
}

/// On cgroups v1 that version makes a cgroup with a random name for each run.
fn cgroup_of_nomad_1_6(main: &Process) -> Option<PathBuf> {
    let Some(CgroupPath::V1(path)) = &main.main_cgroup else { return None };
    let name = path.strip_prefix("/nomad/").filter(|name| uuid::Uuid::try_parse(name).is_ok())?;
    Some(Path::new("/sys/fs/cgroup/freezer/nomad").join(name))
}

/// Learns the exit status, and then ends the two helpers, which the agent no longer knows of.
async fn see_out(run: Arc<Run>, executor: Option<Pinned>, socket: PathBuf) {
    if let Some(executor) = executor {
        let wait = grpc::call(&socket, "/hashicorp.nomad.plugins.executor.proto.Executor/Wait");
        let give_up = async {
            run.ended().await;
            sleep(ANSWER_WITHIN).await;
        };
        let reply: Option<BuiltInExited> =
            tokio::select! { reply = wait => reply.ok(), () = give_up => None };
        match reply.and_then(|it| it.process) {
            Some(BuiltInStatus { signal: 0, code }) => run.note_exit(Exit::Code(code)),
            Some(BuiltInStatus { signal, .. }) => run.note_exit(Exit::Signal(signal)),
            None => run.ended().await,
        }
        let _ = (executor.signal(Signal::Kill), std::fs::remove_file(&socket));
    }
    run.ended().await;
    let (folder, task) = (run.spec.alloc_folder.clone(), run.key.task.name.clone());
    for (logmon, socket) in
        blocking(move || logmons(&folder, &task)).await.flatten().unwrap_or_default()
    {
        // This has it write the last output, which a kill alone could lose.
        let stop = grpc::call::<()>(&socket, "/hashicorp.nomad.client.logmon.proto.LogMon/Stop");
        let _ = timeout(ANSWER_WITHIN, stop).await;
        let _ = Pinned::open(&logmon).map(|it| it.map(|logmon| logmon.signal(Signal::Kill)));
        let _ = std::fs::remove_file(socket);
    }
    run.state.send_modify(|state| state.awaits_exit = false);
}

/// The logmons that have a log of this task open, and their sockets.
fn logmons(alloc_folder: &Path, task: &str) -> io::Result<Vec<(Identity, PathBuf)>> {
    let stem = os::real_path(alloc_folder)?.join(format!("alloc/logs/{task}.stdout."));
    let is_log = |file: &String| {
        let index = undeleted(file).strip_prefix(&*stem.to_string_lossy());
        index.is_some_and(|index| index.parse::<u64>().is_ok())
    };
    let mut found = Vec::new();
    for mut process in os::process_table()?.into_iter().filter(|it| it.threads > 1) {
        os::describe(&mut process)?;
        if is_helper(&process, "logmon")
            && let Some((logmon, files)) = inspect(process.pid())?
            && files.iter().any(is_log)
        {
            let socket = logmon.holdings.iter().flat_map(|it| &it.sockets).find(|it| it.listening);
            found.push((
                logmon.identity,
                socket.map(|it| it.path.clone().into()).unwrap_or_default(),
            ));
        }
    }
    Ok(found)
}
