//! Snapshots as files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::attribute::{attribute, is_agent, is_engines_helper, is_helper, reading};
use crate::model::{
    Container, EngineAnswer, Observation, Problem, Process, ProcessTree, Snapshot, redact_text,
};
use crate::os;

const FORMAT: u32 = 1;
const GZIP: &[u8] = &[0x1f, 0x8b];
/// Two observations at a hundred thousand processes take a quarter of this.
const SIZE_LIMIT: u64 = 256 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Header {
    opsctl_snapshot: u32,
}

/// Stored format: the whole of a snapshot file.
#[derive(Serialize, Deserialize)]
struct Stored {
    opsctl_snapshot: u32,
    /// Set by hand on a snapshot that is no longer what was seen, to say what was changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    edited: Option<String>,
    earlier: Option<Observation>,
    latest: Observation,
}

/// Replaces `path` in one step, with a file that only its owner can read.
pub fn save(path: &Path, snapshot: Snapshot) -> Result<(), Problem> {
    write_private(path, encode(snapshot))
}

pub(crate) fn encode(Snapshot { earlier, latest }: Snapshot) -> io::Result<Vec<u8>> {
    let stored = Stored {
        opsctl_snapshot: FORMAT,
        edited: None,
        earlier: earlier.map(without_private_details),
        latest: without_private_details(latest),
    };
    Ok(serde_json::to_vec(&stored)?)
}

pub(super) fn write_private(path: &Path, content: io::Result<Vec<u8>>) -> Result<(), Problem> {
    content.and_then(|it| os::replace_file(path, &it, os::Readers::Owner)).map_err(|error| {
        Problem::new(
            format!("cannot write {}: {error}", path.display()),
            "choose a writable folder with free space",
        )
    })
}

/// A snapshot gets sent to other people, so it keeps the command lines of this agent's processes only.
fn without_private_details(mut observation: Observation) -> Observation {
    let attribution = attribute(&observation, &ProcessTree::new(&observation.processes));
    let unproven = attribution.unproven.iter().map(|(_, pid)| *pid);
    let ours: HashSet<_> =
        attribution.pids().chain(attribution.disputed.iter().copied()).chain(unproven).collect();
    // A shim's command line can have the name and the paths of anybody's container.
    let is_agents_helper = |it: &Process| is_helper(it) && !is_engines_helper(it);
    for process in observation
        .processes
        .iter_mut()
        .filter(|it| !ours.contains(&it.pid()) && !is_agents_helper(it))
    {
        let is_agent = is_agent(process);
        process.command.truncate(if is_agent { 2 } else { 0 });
        // Another agent's tasks are known by their logs.
        process.outputs.retain(|output| reading::allocation_folder_of(&output.path).is_some());
        // The directory of a task's process can show that the task is another agent's.
        let may_be_task = process.cgroups.iter().any(|path| reading::may_be_task_cgroup(path));
        if let Some(holdings) = process.holdings.as_mut().filter(|_| !is_agent) {
            (holdings.program, holdings.sockets) = Default::default();
            holdings.directory.take_if(|_| !may_be_task);
        }
    }
    // A script in an argument can have secrets in any form.
    let tasks = observation.processes.iter_mut().filter(|it| !is_helper(it));
    tasks.flat_map(|it| &mut it.command).for_each(|word| *word = redact_text(word));
    observation.redact_events();
    for engine in &mut observation.engines {
        if let EngineAnswer::Listed(containers) = &mut engine.answer {
            // Only a task's mounts are kept in `binds`, and Podman's driver sets no label.
            let is_unrelated = |it: &&mut Container| it.label.is_none() && it.binds.is_empty();
            for unrelated in containers.iter_mut().filter(is_unrelated) {
                (unrelated.name, unrelated.image) = Default::default();
            }
        }
    }
    let users: HashSet<_> = observation.processes.iter().map(|process| process.user).collect();
    observation.host.users.retain(|user, _| users.contains(user));
    observation
}

/// Takes a snapshot file, or a bundle.
pub fn load(path: &Path) -> Result<Snapshot, Problem> {
    let problem =
        |what: String, hint: &str| Problem::new(format!("{}: {what}", path.display()), hint);
    let remake = "use a file that `opsctl doctor --save` or `--bundle` wrote, copied whole";
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| match file.metadata()?.len() {
        size if size > SIZE_LIMIT => Ok(size),
        _ => file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).map(|size| size as u64),
    });
    if size.map_err(|error| problem(error.to_string(), "check the path"))? > SIZE_LIMIT {
        return Err(problem(format!("a snapshot is at most {} MiB", SIZE_LIMIT >> 20), remake));
    }
    if bytes.starts_with(GZIP) {
        let unusable = |error| {
            problem(format!("this is not an opsctl snapshot, nor a whole bundle ({error})"), remake)
        };
        bytes = super::bundle::snapshot_in(&bytes, SIZE_LIMIT).map_err(unusable)?;
    }
    let text = crate::model::encoding::decode(&bytes).map_err(|_| {
        problem("this is not an opsctl snapshot (it is not text)".to_owned(), remake)
    })?;
    let malformed = |error: serde_json::Error| match error.is_eof() {
        true => problem("the snapshot is cut short".to_owned(), remake),
        false => problem(format!("this is not an opsctl snapshot ({error})"), remake),
    };
    match serde_json::from_str::<Header>(&text).map_err(malformed)?.opsctl_snapshot {
        FORMAT => {}
        other => {
            return Err(problem(
                format!("its format is {other}, and this opsctl reads {FORMAT}"),
                "upgrade opsctl",
            ));
        }
    }
    let Stored { earlier, latest, .. } = serde_json::from_str(&text).map_err(malformed)?;
    Ok(Snapshot { earlier, latest })
}
