//! Reading how a process will take a signal.

use super::pinned::raw_signal;
use super::procfs::Folder;
use crate::model::termination::{Member, Wrapper};
use crate::model::{Identity, Pid, Signal};

/// These facts only decide the order of signals, so what cannot be read keeps its default.
pub(crate) fn member(identity: &Identity) -> Member {
    read(identity).unwrap_or_else(|| Member { identity: *identity, ..Member::default() })
}

fn read(identity: &Identity) -> Option<Member> {
    let folder = Folder::of(identity.pid).ok()?;
    let stat = Stat::read(&folder).filter(|stat| stat.number(22) == Some(identity.started.0))?;
    let (blocked, ignored, caught) = (stat.number(32)?, stat.number(33)?, stat.number(34)?);
    let parent: Pid = stat.field(4)?.parse().ok()?;
    let ignored_signals = signals(ignored);
    let link = |path| folder.link(path).ok().flatten();
    let parents_group = Folder::of(parent).ok().and_then(|it| Stat::read(&it)?.number(5));
    // A shell gives a background job `/dev/null` as its input, and has it ignore SIGQUIT. Many
    // servers undo the second. With job control it gives each job a process group instead.
    let is_foreground = parents_group == stat.number(5)
        && match shares_input(identity.pid, parent) {
            Some(true) => true,
            Some(false) if link("fd/0").is_some_and(|it| it == "/dev/null") => false,
            _ => !ignored_signals.contains(&Signal::Quit),
        };
    let stream = |path| link(path).filter(|it| !it.starts_with("/dev/"));
    Some(Member {
        identity: *identity,
        parent,
        is_stopped: stat.field(3) == Some("T"),
        ignored: ignored_signals,
        fatal: signals(!(blocked | ignored | caught)),
        wrapper: wrapper(&folder),
        is_foreground,
        input: stream("fd/0"),
        outputs: ["fd/1", "fd/2"].into_iter().filter_map(stream).collect(),
    })
}

/// The fields of `/proc/PID/stat` after the name.
pub(super) struct Stat(String);

impl Stat {
    pub(super) fn read(folder: &Folder) -> Option<Self> {
        Some(Self(folder.text("stat").ok()?.rsplit_once(')')?.1.to_owned()))
    }

    /// Numbered as in proc_pid_stat(5).
    pub(super) fn field(&self, number: usize) -> Option<&str> {
        self.0.split_ascii_whitespace().nth(number - 3)
    }

    fn number(&self, field: usize) -> Option<u64> {
        self.field(field)?.parse().ok()
    }
}

fn signals(mask: u64) -> Vec<Signal> {
    let is_set = |signal: &Signal| mask >> (raw_signal(*signal).as_raw() - 1) & 1 == 1;
    Signal::ALL.iter().copied().filter(is_set).collect()
}

fn wrapper(folder: &Folder) -> Option<Wrapper> {
    // The process's name is that of its script, so the interpreter is known by its file.
    let program = folder.link("exe").ok()??;
    match program.trim_end_matches(" (deleted)").rsplit('/').next()? {
        "sh" | "bash" | "dash" | "ash" | "ksh" | "mksh" | "zsh" | "busybox" => Some(Wrapper::Shell),
        "su" | "runuser" => Some(Wrapper::SwitchUser),
        name if name.starts_with("python") && folder.text("wchan").ok()? == "do_wait" => {
            Some(Wrapper::Python)
        }
        _ => None,
    }
}

/// Whether both have one open file description as standard input. `None`: the kernel will not say.
fn shares_input(one: Pid, other: Pid) -> Option<bool> {
    const KCMP_FILE: libc::c_ulong = 0;
    let [one, other, input] = [one.0, other.0, 0].map(libc::c_ulong::from);
    // SAFETY: with KCMP_FILE every argument is a plain number.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_FILE, input, input) };
    (order >= 0).then_some(order == 0)
}
