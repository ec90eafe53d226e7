//! What a process has open. This is the costly part of an observation, so it is read for few processes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::{fs, io};

use super::cgroups::FreezerFinder;
use super::folders::{name_in_locks, open_file_id};
use super::pinned::Pinned;
use super::procfs::Folder;
use super::sockets::{self, Net, SocketInode};
use super::table::{is_device, is_gone, is_gone_or_hidden};
use crate::model::{
    Holdings, LocalSocket, Lock, LockState, Pid, Port, Process, ProcessState, Protocol,
    TASK_VARIABLES, UserId,
};
use crate::os::Descriptors;

const ENVIRONMENT_LIMIT: usize = 2 * 1024 * 1024;

/// Reads holdings, sharing the kernel's tables between the processes that it reads.
#[derive(Default)]
pub(crate) struct HoldingsReader {
    networks: HashMap<String, Network>,
    freezers: FreezerFinder,
}

/// The sockets of one network namespace.
struct Network {
    is_own: bool,
    ports: HashMap<SocketInode, Port>,
    local: HashMap<SocketInode, LocalSocket>,
}

impl Network {
    fn of(pid: Pid, namespace: &str) -> io::Result<Self> {
        let is_own = fs::read_link("/proc/self/ns/net")? == Path::new(namespace);
        let net = if is_own { Net::Own } else { Net::Of(pid) };
        let ports = [sockets::ports(net, Protocol::Tcp)?, sockets::ports(net, Protocol::Udp)?];
        Ok(Self {
            is_own,
            ports: ports.into_iter().flatten().map(|(inode, port, _)| (inode, port)).collect(),
            local: sockets::local_sockets(net)?,
        })
    }
}

/// Each with its descriptor.
type OpenFiles = Vec<(u32, String)>;

impl HoldingsReader {
    /// Fills in the real user, the pidfs inode and, unless this user may not see them, `holdings`.
    /// Gives the process's open files. One that has ended meanwhile is marked as a zombie.
    pub(crate) fn read(
        &mut self,
        process: &mut Process,
        wanted: Descriptors,
    ) -> io::Result<OpenFiles> {
        let pid = process.readable_id();
        let read = Folder::of(pid)
            .and_then(|folder| Ok((real_user(&folder)?, self.holdings(pid, &folder, wanted))));
        match Pinned::open(&process.identity) {
            Ok(Some(pinned)) if !pinned.has_exited()? => process.identity = pinned.identity(),
            Ok(_) => {
                process.state = ProcessState::Zombie;
                return Ok(Vec::new());
            }
            // Before Linux 5.3 nothing can be pinned, but all else can be read.
            Err(_) => {}
        }
        let holdings = read.and_then(|(user, holdings)| {
            process.user = user;
            holdings
        });
        let (holdings, files) = match holdings {
            // A process gives up its memory and its files some time before it has ended.
            Err(error) if is_gone(&error) => Default::default(),
            Err(error) if is_gone_or_hidden(&error) => return Ok(Vec::new()),
            read => read?,
        };
        process.holdings = Some(Box::new(holdings));
        Ok(files)
    }

    fn holdings(
        &mut self,
        pid: Pid,
        folder: &Folder,
        wanted: Descriptors,
    ) -> io::Result<(Holdings, OpenFiles)> {
        let descriptors = folder.below("fd")?;
        let namespace = folder.link("ns/net")?.ok_or(io::ErrorKind::NotFound)?;
        let network = match self.networks.entry(namespace) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let network = Network::of(pid, new.key())?;
                new.insert(network)
            }
        };
        let mut holdings = Holdings {
            program: folder.link("exe")?,
            directory: folder.link("cwd")?,
            task_variables: String::from_utf8_lossy(&folder.read("environ", ENVIRONMENT_LIMIT)?)
                .split('\0')
                .filter_map(|entry| entry.split_once('='))
                .filter(|(name, _)| TASK_VARIABLES.contains(name))
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            has_own_network: !network.is_own,
            session_serial: autogroup(folder)?,
            frozen_by: match folder.text("cgroup") {
                // A kernel that is built without cgroups has no such file.
                Err(error) if is_gone(&error) => None,
                text => self.freezers.find(&text?)?,
            },
            ..Holdings::default()
        };
        if wanted == Descriptors::None {
            return Ok((holdings, Vec::new()));
        }
        let (waits_on, mut files) = (OnceCell::new(), Vec::new());
        for descriptor in descriptors.numbers()? {
            let Some(link) = descriptors.link(&descriptor.to_string())? else { continue };
            if let Some(inode) = sockets::socket_inode(&link) {
                holdings.ports.extend(network.ports.get(&inode));
                holdings.sockets.extend(network.local.get(&inode).cloned());
            } else if link.starts_with('/') && !is_device(&link) {
                let is_awaited = || {
                    wanted == Descriptors::OpenAndAwaited
                        && *waits_on.get_or_init(|| awaited_descriptor(folder)) == Some(descriptor)
                };
                if may_be_locked(&link)
                    && let Some(state) = lock_state(folder, descriptor, is_awaited)?
                {
                    let file = open_file_id(pid, descriptor).ok();
                    holdings.locks.push(Lock { path: link.clone(), state, file });
                }
                files.push((descriptor, link));
            }
        }
        distinct(&mut holdings.ports);
        distinct(&mut holdings.locks);
        distinct(&mut holdings.sockets);
        Ok((holdings, files))
    }
}

/// Nobody locks a log, of which nearly every task's process has two open, nor the files in which
/// Go's runtime watches its CPU limit.
fn may_be_locked(path: &str) -> bool {
    let is_cpu_limit = path.starts_with("/sys/fs/cgroup/")
        && path.rsplit('/').next().is_some_and(|name| name.starts_with("cpu."));
    !is_cpu_limit && !path.contains("/alloc/logs/") && !path.ends_with("/executor.out")
}

/// One variable of the environment that a process was started with.
pub(crate) fn variable(pid: Pid, name: &str) -> io::Result<Option<String>> {
    let entries = Folder::of(pid)?.entries("environ", ENVIRONMENT_LIMIT)?;
    Ok(entries.iter().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned())))
}

/// Whether a TCP or UDP socket of this network namespace has the port. In doubt, one has.
pub fn is_port_taken(number: u16) -> bool {
    [Protocol::Tcp, Protocol::Udp].into_iter().any(|kind| {
        let bound = sockets::ports(Net::Own, kind).ok();
        bound.is_none_or(|bound| bound.iter().any(|(_, port, _)| port.number() == number))
    })
}

/// Whether anybody holds a lock on the file. Asking takes no lock. `None`: it cannot be found out.
pub fn is_locked(path: &Path) -> Option<bool> {
    // `1: FLOCK ADVISORY WRITE 412 fe:00:1573 0 EOF`
    let locks = fs::read_to_string("/proc/locks").ok()?;
    match name_in_locks(path) {
        Ok(name) => Some(locks.split_whitespace().any(|field| field == name)),
        Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(false),
    }
}

fn distinct<T: Ord>(items: &mut Vec<T>) {
    items.sort();
    items.dedup();
}

/// The scheduler numbers an autogroup for each new session, also while autogroups are turned off.
/// `None` if the kernel is built without them.
fn autogroup(folder: &Folder) -> io::Result<Option<u64>> {
    // `/autogroup-412 nice 0`
    let number = |text: &str| text.strip_prefix("/autogroup-")?.split(' ').next()?.parse().ok();
    match folder.text("autogroup") {
        Err(error) if is_gone(&error) => Ok(None),
        text => Ok(number(&text?)),
    }
}

fn real_user(folder: &Folder) -> io::Result<UserId> {
    let status = folder.text("status")?;
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let user = ids.and_then(|ids| ids.split_ascii_whitespace().next()?.parse().ok());
    user.map(UserId).ok_or_else(|| io::Error::other("its status has no Uid"))
}

/// `/proc/locks` names only the process that took a lock, which may be long gone; `fdinfo` also
/// shows the children that inherited it. It does not touch the file, whose server may be hung.
fn lock_state(
    folder: &Folder,
    descriptor: u32,
    is_awaited: impl Fn() -> bool,
) -> io::Result<Option<LockState>> {
    let info = match folder.text(&format!("fdinfo/{descriptor}")) {
        Err(error) if is_gone_or_hidden(&error) => return Ok(None),
        info => info?,
    };
    Ok(match info.lines().find(|line| line.starts_with("lock:")) {
        Some(held) if held.contains(" WRITE ") => Some(LockState::Exclusive),
        Some(_) => Some(LockState::Shared),
        None => is_awaited().then_some(LockState::Waiting),
    })
}

/// The descriptor that one of its threads is blocked on, trying to lock it. `/proc/locks` leaves
/// out waiters in a PID namespace, and does not name those that wait by open file.
fn awaited_descriptor(folder: &Folder) -> Option<u32> {
    let threads = folder.below("task").ok()?;
    threads.numbers().ok()?.into_iter().find_map(|thread| {
        let call = threads.text(&format!("{thread}/syscall")).ok()?;
        let mut words = call.split(' ');
        let number: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || i64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (descriptor, command) = (argument()?, argument()?);
        let waits = [libc::F_SETLKW, libc::F_OFD_SETLKW].map(i64::from).contains(&command);
        (number == libc::SYS_flock || (number == libc::SYS_fcntl && waits))
            .then_some(descriptor as u32)
    })
}

/// Numbers the `opening` of these processes' outputs. One that the kernel cannot compare, as when
/// its process has ended, gets no number.
pub(crate) fn compare_outputs<'a>(processes: impl IntoIterator<Item = &'a mut Process>) {
    let mut openings: HashMap<String, Vec<(Pid, u8, u32)>> = HashMap::new();
    let mut next = 0;
    for process in processes {
        let pid = process.readable_id();
        for output in &mut process.outputs {
            let known = openings.entry(output.path.clone()).or_default();
            let same = known.iter().find(|&&(other, its_descriptor, _)| {
                share_opening((pid, output.descriptor), (other, its_descriptor))
            });
            output.opening = same.map(|&(.., opening)| opening).or_else(|| {
                // It differs from the others only if each of them could be compared with it.
                let all = known.iter().map(|&(other, descriptor, _)| (other, descriptor));
                all.chain([(pid, output.descriptor)])
                    .all(|it| share_opening(it, it))
                    .then_some(())?;
                next += 1;
                known.push((pid, output.descriptor, next));
                Some(next)
            });
        }
    }
}

pub(super) fn share_opening(one: (Pid, u8), other: (Pid, u8)) -> bool {
    const KCMP_FILE: libc::c_ulong = 0;
    let [pid1, pid2] = [one.0, other.0].map(|pid| libc::c_ulong::from(pid.0));
    let [fd1, fd2] = [one.1, other.1].map(libc::c_ulong::from);
    // SAFETY: with KCMP_FILE every argument is a plain number.
    unsafe { libc::syscall(libc::SYS_kcmp, pid1, pid2, KCMP_FILE, fd1, fd2) == 0 }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;
    use crate::os;

    #[test]
    fn ports_and_locks_are_traced_to_their_holder() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().lock().unwrap();

        let mut own = os::process(Pid(std::process::id())).unwrap().unwrap();
        HoldingsReader::default().read(&mut own, Descriptors::None).unwrap();
        assert!(own.holdings.is_some() && own.ports().is_empty() && own.locks().is_empty());
        HoldingsReader::default().read(&mut own, Descriptors::OpenAndAwaited).unwrap();

        for (protocol, address) in
            [(Protocol::Tcp, tcp.local_addr()), (Protocol::Udp, udp.local_addr())]
        {
            assert!(own.ports().contains(&Port { protocol, address: address.unwrap() }));
        }
        let path = file.path().canonicalize().unwrap().to_str().unwrap().to_owned();
        let file = os::file_id_for(own.pid(), &path).ok();
        assert_eq!(is_locked(path.as_ref()), Some(true));
        assert_eq!(is_locked("/proc/self/status".as_ref()), Some(false));
        assert!(own.locks().contains(&Lock { path, state: LockState::Exclusive, file }));
    }
}
