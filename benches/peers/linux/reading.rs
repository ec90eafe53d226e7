//! The rows that measure reading a node's state.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Pid;
use serde_json::Value;

use super::meter::{self, Cost, millis};
use super::rows::{Figures, Peer};
use super::sandbox::{Sandbox, spawn, wait_until};
use super::supervising::Running;
use super::supervisors::{Nomad, Opsctl, Supervisor};
use super::terminal::Terminal;

const REPEATS: usize = 9;
pub const PROCESSES_PER_TASK: usize = 100;
/// Long enough that either program rests between two refreshes.
const REFRESH_SECONDS: u32 = 3;
const REFRESHES: u32 = 8;

pub fn doctor(sandbox: &Sandbox) -> Figures {
    doctor_among(sandbox, &["sleep"])
}

/// The worst case: any process can be an executor.
pub fn doctor_among_leaders(sandbox: &Sandbox) -> Figures {
    doctor_among(sandbox, &["setsid", "sleep"])
}

fn doctor_among(sandbox: &Sandbox, sleeper: &[&str]) -> Figures {
    let agent = crowd(sandbox, sleeper);
    let before = meter::cpu(agent);
    let ps = Peer::Ps.program().map(|program| sandbox.command(program));
    let ps = ps.map(|mut command| {
        command.args(["-eo", "pid,ppid,lstart,args"]).stdout(Stdio::null());
        command
    });
    // It exits 0 only if it has checked everything and found nothing.
    let figures = in_turns(Opsctl::client(sandbox, &["doctor"]), ps, |cost| cost.cpu);
    let answering = millis(meter::cpu(agent) - before) / REPEATS as f64;
    Figures { ours: figures.ours.map(|own| own + answering), ..figures }
}

pub fn status(sandbox: &Sandbox) -> Figures {
    status_with(sandbox, &[])
}

pub fn status_only(sandbox: &Sandbox) -> Figures {
    status_with(sandbox, &["--only"])
}

fn status_with(sandbox: &Sandbox, flags: &[&str]) -> Figures {
    let Some(nomad) = Peer::Nomad.program() else { return Figures::default() };
    Running::start(sandbox, &Nomad, sandbox.size);
    wait_until("Nomad to list its tasks", || Nomad.reports_running(sandbox, sandbox.size));
    let id = Nomad::allocations().unwrap()[0]["ID"].as_str().unwrap().to_owned();
    let [mut ours, mut peer] = [&sandbox.opsctl, &nomad].map(|program| sandbox.command(program));
    ours.args(["alloc", "status", &id, "--json"]).args(flags).env("NOMAD_ADDR", Nomad::url());
    peer.args(["alloc", "status", "-json", &id]).env("NOMAD_ADDR", Nomad::url());

    let said = ours.stdout(Stdio::piped()).output().unwrap().stdout;
    let said: Value = serde_json::from_slice(&said).unwrap();
    assert!(said["allocations"][0]["tasks"][0]["pid"].is_u64(), "no process is joined: {said}");
    ours.stdout(Stdio::null());
    peer.stdout(Stdio::null());
    in_turns(ours, Some(peer), |cost| cost.wall)
}

pub fn containers(sandbox: &Sandbox) -> Figures {
    let Some(nomad) = Peer::Nomad.program() else { return Figures::default() };
    Nomad::run_containers(sandbox);
    let [mut ours, mut peer] = [&*sandbox.opsctl, "sh".as_ref()].map(|it| sandbox.command(it));
    ours.arg("doctor").env("NOMAD_ADDR", Nomad::url());
    peer.args(["-c", r#"docker ps && exec "$0" node status -self"#]).arg(nomad);
    peer.env("NOMAD_ADDR", Nomad::url()).stdout(Stdio::null());

    let all = format!("healthy: 0 incidents in {0} runs with {0} processes\n", sandbox.size);
    ours.stdout(Stdio::piped());
    wait_until("every container to be judged", || {
        ours.output().unwrap().stdout.ends_with(all.as_bytes())
    });
    ours.stdout(Stdio::null());
    in_turns(ours, Some(peer), |cost| cost.wall)
}

pub fn tui(sandbox: &Sandbox) -> Figures {
    let agent = crowd(sandbox, &["sleep"]);
    let ours = Opsctl::client(sandbox, &["tui", "--refresh", &format!("{REFRESH_SECONDS}s")]);
    let htop = |program| {
        let tenths = (REFRESH_SECONDS * 10).to_string();
        cpu_per_refresh(sandbox, sandbox.command(program).args(["--delay", &tenths]), "Tasks", None)
    };
    Figures {
        ours: Some(cpu_per_refresh(sandbox, &ours, "HEALTHY", Some(agent))),
        peer: Peer::Htop.program().map(htop),
    }
}

/// Starts a healthy embedded agent, and sleeping processes that are not its tasks. Returns the
/// agent.
fn crowd(sandbox: &Sandbox, words: &[&str]) -> Pid {
    let running = Running::at_rest(sandbox, &Opsctl, sandbox.size.div_ceil(PROCESSES_PER_TASK));
    add_sleepers(sandbox, words);
    running.daemon
}

pub fn add_sleepers(sandbox: &Sandbox, words: &[&str]) {
    let mut sleeper = sandbox.command(words[0]);
    sleeper.args(&words[1..]).arg("86400").env("PADDING", "x".repeat(1024));
    for _ in meter::processes().count()..sandbox.size {
        spawn(&mut sleeper);
    }
}

/// Alternates the two commands, so that other load on the machine affects both alike.
fn in_turns(mut ours: Command, mut peer: Option<Command>, of: fn(Cost) -> Duration) -> Figures {
    let time = |command: &mut Command| millis(of(meter::cost(command)));
    let turns = (0..REPEATS).map(|_| (time(&mut ours), peer.as_mut().map(time)));
    let (ours, peer): (Vec<_>, Vec<_>) = turns.unzip();
    Figures { ours: meter::median(ours), peer: meter::median(peer.into_iter().flatten()) }
}

/// A mean, so that work which is done only now and then counts too.
fn cpu_per_refresh(
    sandbox: &Sandbox,
    command: &Command,
    first_screen: &str,
    agent: Option<Pid>,
) -> f64 {
    let mut terminal = Terminal::start(command, 250, 70);
    terminal.shows(first_screen);
    let process = Pid::from_raw(terminal.pid().cast_signed()).unwrap();
    let reads = || meter::field(&format!("/proc/{process}/io"), "syscr:").unwrap();
    // A refresh reads several files of each task, and is over when the program has come to rest.
    let refresh = || {
        let before = reads();
        wait_until("a refresh", || {
            let used = meter::cpu(process);
            sleep(Duration::from_millis(300));
            reads() - before >= 5 * sandbox.size.div_ceil(PROCESSES_PER_TASK) as u64
                && meter::cpu(process) - used < Duration::from_millis(5)
        });
        meter::cpu(process) + agent.map(meter::cpu).unwrap_or_default()
    };
    let warm = refresh();
    let used = (0..REFRESHES).fold(warm, |_, _| refresh()) - warm;
    terminal.press("q").ends();
    millis(used / REFRESHES)
}
