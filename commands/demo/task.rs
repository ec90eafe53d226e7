//! The program that the demo's jobs run. It plays a small service: it listens, has workers, uses a
//! little CPU and memory, and logs made-up work.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fmt, process, thread};

use clap::ValueEnum;
use opsctl::os::{self, Pinned};

use crate::commands::{CommandResult, Exit, Failure};

/// The variable with the identity of the sandbox process. The tasks end if that process is killed.
pub(super) const SANDBOX: &str = "DEMO_SANDBOX";

/// Play a small service for `opsctl demo`
#[derive(clap::Args)]
pub(crate) struct Args {
    role: Role,

    /// Answer HTTP on this loopback port
    #[arg(long)]
    port: Option<u16>,

    /// Start this many child processes
    #[arg(long, default_value_t = 0)]
    workers: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Role {
    Books,
    Cache,
    Mail,
    /// Batch work, which ends at once.
    Migrate,
    Web,
    Worker,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().unwrap_or_default().get_name())
    }
}

pub(crate) fn run(args: Args) -> CommandResult {
    play(args).map(|()| Exit::Ok).map_err(|error| {
        Failure::failed(format!("cannot play a task: {error}"), "run `opsctl demo`")
    })
}

fn play(Args { role, port, workers }: Args) -> io::Result<()> {
    if role == Role::Migrate {
        log(format_args!("the schema is up to date"));
        return Ok(());
    }
    let sandbox = env::var(SANDBOX).ok().and_then(|text| text.parse().ok());
    let sandbox = sandbox.map(|it| Pinned::open(&it)).transpose()?.flatten();
    let sandbox = sandbox.ok_or_else(|| io::Error::other("no demo is running"))?;
    if let Some(port) = port {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        thread::Builder::new().spawn(move || serve(&listener))?;
        log(format_args!("listening on 127.0.0.1:{port}"));
    }
    for _ in 0..workers {
        let program = env::args_os().next().unwrap_or_default();
        let mut worker = Command::new(program).args(["demo-task", "worker"]).spawn()?;
        log(format_args!("started worker {}", worker.id()));
        thread::Builder::new().spawn(move || worker.wait())?;
    }

    let hasher = RandomState::new();
    let mut held = Vec::new();
    for round in 0u64.. {
        let random = hasher.hash_one(round);
        // Memory use rises and falls, so that the charts have something to show.
        held.resize((round % 64) as usize * (64 << 10), 1u8);
        held.shrink_to_fit();
        let busy = Instant::now();
        while busy.elapsed() < Duration::from_millis(random % role.max_busy_ms()) {
            std::hint::black_box(&held);
        }
        role.report(round, random >> 8);
        if os::wait_for_exits([&sandbox], Duration::from_millis(400 + (random >> 32) % 600))? {
            break;
        }
    }
    Ok(())
}

impl Role {
    fn max_busy_ms(self) -> u64 {
        match self {
            Self::Books | Self::Mail => 40,
            Self::Web => 20,
            Self::Cache | Self::Migrate | Self::Worker => 8,
        }
    }

    fn report(self, round: u64, random: u64) {
        let pick = |choices: &[&'static str]| choices[(random % choices.len() as u64) as usize];
        let (serial, millis) = (4800 + round, 2 + (random >> 8) % 40);
        if round % 9 == 2 && self != Self::Worker {
            let slow = format_args!("\x1b[33mslow\x1b[0m: the database took {} ms", 900 + millis);
            write_line(io::stderr(), slow);
        }
        match self {
            Self::Books => log(format_args!("committed batch {serial}: {millis} entries")),
            Self::Cache => log(format_args!("{serial} keys, hit rate {}%", 90 + random % 10)),
            Self::Mail => {
                let kind = pick(&["receipt", "invoice", "shipping notice"]);
                log(format_args!("sent {kind} for order {serial} in {millis} ms"));
            }
            Self::Web => {
                let request = pick(&["GET /", "GET /cart", "GET /products/42", "POST /orders"]);
                log(format_args!("{request} \x1b[32m200\x1b[0m {millis} ms"));
            }
            Self::Migrate | Self::Worker => {}
        }
    }
}

fn log(message: fmt::Arguments) {
    write_line(io::stdout(), message);
}

/// The PID shows which run wrote it.
fn write_line(mut stream: impl Write, message: fmt::Arguments) {
    let time = jiff::ZonedDateTime::now();
    let _ = writeln!(stream, "{} [{}] {message}", time.strftime("%H:%M:%S"), process::id());
}

fn serve(listener: &TcpListener) {
    for mut stream in listener.incoming().flatten() {
        let _ = stream.set_read_timeout(Some(Duration::from_secs(1)));
        let _ = stream.read(&mut [0; 4096]);
        let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\nopsctl demo, pid {}\n", process::id());
    }
}
