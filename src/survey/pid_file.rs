//! Reads a PID file, and checks its claim against the process table.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::model::{Observation, Pid, encoding};
use crate::os;

/// `postmaster.pid`, the longest kind, holds two paths.
const MAX_BYTES: u64 = 16 << 10;

/// Some file systems round the time of a write down to a whole second.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// A file that names a process. Whoever can write the file can name any process.
#[derive(Clone, Copy, Debug)]
pub struct PidFile {
    pub pid: Pid,
    written: SystemTime,
}

/// Public format: `pid_file.status` in `explain --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PidFileStatus {
    /// The process is alive, and was there when the file was last written.
    Current,
    /// There is no such process, or it is a zombie.
    Ended,
    /// The process started after the file was last written.
    Reused,
}

impl PidFile {
    /// `None`: it is not a small plain file that begins with a PID.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        // Opening a device can have effects. The files in `/proc` that block have a size of 0.
        let found = path.metadata()?;
        if !found.is_file() || !(1..=MAX_BYTES).contains(&found.len()) {
            return Ok(None);
        }
        let (file, mut bytes) = (os::open_without_waiting(path)?, Vec::new());
        (&file).take(MAX_BYTES).read_to_end(&mut bytes)?;
        let written = file.metadata()?.modified()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let pid = encoding::decode(&bytes).ok().and_then(|text| parse(&name, &text));
        Ok(pid.map(|pid| Self { pid, written }))
    }

    /// How long ago it was last written.
    pub fn age(&self) -> Duration {
        self.written.elapsed().unwrap_or_default()
    }

    /// The error says why it cannot be told. `path` is absolute and free of links.
    pub fn status(&self, path: &Path, observation: &Observation) -> Result<PidFileStatus, String> {
        if is_of_isolated_task(path, observation) {
            return Err(
                "it is in the folder of an isolated task, whose PIDs may not be the host's".into(),
            );
        }
        let Some(process) = observation.processes.iter().find(|it| it.pid() == self.pid) else {
            return match observation.processes.is_empty() || os::table_is_filtered() {
                true => Err("not all processes can be seen from here".into()),
                false => Ok(PidFileStatus::Ended),
            };
        };
        // The observation's clock was read too long ago to compare with the file's age.
        let host = os::host().map_err(|error| format!("cannot read the clock: {error}"))?;
        Ok(if !process.is_alive() {
            PidFileStatus::Ended
        } else if self.age() > host.since(process.started()) + CLOCK_SLACK {
            PidFileStatus::Reused
        } else {
            PidFileStatus::Current
        })
    }
}

fn is_of_isolated_task(path: &Path, observation: &Observation) -> bool {
    let mut inside = observation.alloc_dirs.iter().filter_map(|it| path.strip_prefix(it).ok());
    inside.any(|path| {
        let owner = observation.listed().iter().find(|it| path.starts_with(it.id.as_str()));
        let Some(owner) = owner else { return false };
        let folder = Path::new(owner.id.as_str());
        let task = owner.tasks.iter().find(|task| path.starts_with(folder.join(&task.name)));
        // Any of the allocation's tasks may have written a file in the folder that they share.
        let writers = task.map_or(&*owner.tasks, std::slice::from_ref);
        writers.iter().any(|task| !matches!(&*task.driver, "raw_exec" | "opsctl"))
    })
}

/// Any list of numbers begins with one, so further lines need a second sign of a PID file: its name,
/// or a path on the second line, as PostgreSQL writes.
fn parse(name: &str, text: &str) -> Option<Pid> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let pid = lines.next()?.parse().ok().filter(|pid| *pid > 0)?;
    let is_named = name.contains("pid") || name.contains("lock");
    lines.next().is_none_or(|second| is_named || second.starts_with('/')).then_some(Pid(pid))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::Stage;

    #[test]
    fn a_pid_is_read_as_programs_and_people_save_it() {
        for text in ["412", "412\n", "412\r\n", "       412\n", "\n412 \n\n", "412\n/data\n17\n"] {
            assert_eq!(parse("state", text), Some(Pid(412)), "{text:?}");
        }
        assert_eq!(parse("postmaster.pid", "412\r\nC:/data\r\n"), Some(Pid(412)));
        for text in ["", "0", "-1", "4.12", "412 apples", "99999999999", "412\n413\n"] {
            assert_eq!(parse("state", text), None, "{text:?}");
        }
    }

    #[test]
    fn a_pid_from_a_container_is_not_looked_up_on_the_host() {
        let mut stage = Stage::new();
        stage.run(20);
        stage.0.alloc_dirs = vec!["/data/alloc".into()];
        let folder = Path::new("/data/alloc").join(stage.allocation().id.as_str());
        let (file, path) =
            (PidFile { pid: Pid(7), written: SystemTime::now() }, folder.join("alloc/app.pid"));
        assert!(!is_of_isolated_task(&path, &stage.0));
        stage.allocation().tasks[0].driver = "docker".into();
        assert!(file.status(&path, &stage.0).unwrap_err().contains("isolated"));
        assert!(!is_of_isolated_task(Path::new("/run/app.pid"), &stage.0));
    }
}
