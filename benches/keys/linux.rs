#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/fleet/servers.rs"]
mod servers;
#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/tui/staged.rs"]
mod staged;
#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../../tests/tui/terminal.rs"]
mod terminal;

use std::process::Command;
use std::time::{Duration, Instant};

use opsctl::model::Snapshot;
use opsctl::survey::stored;

use self::servers::{NODES, Servers};
use self::staged::Staged;
use self::terminal::{ESCAPE, Terminal};

const FRAME: Duration = Duration::from_millis(16);
const PRESSES: usize = 200;
/// A frame in which nothing has changed is shorter than this.
const IDLE_FRAME_BYTES: usize = 64;
const PAGE_UP: &str = "\x1b[5~";
const PAGE_DOWN: &str = "\x1b[6~";

/// What is measured, the keys that lead there, and the keys that are pressed in turn.
type Case = (&'static str, &'static str, &'static [&'static str]);

const ON_A_NODE: [Case; 9] = [
    ("next finding", "", &["n"]),
    ("down the allocations", "\tg", &["j"]),
    ("page through the allocations", "g", &[PAGE_DOWN, PAGE_DOWN, PAGE_UP, PAGE_UP]),
    ("down the processes", "\tg", &["j"]),
    ("first and last process", "g", &["G", "g"]),
    ("fold and unfold all", "g", &["-", "+"]),
    ("whole host and back", "", &["H"]),
    ("change the order", "", &["s"]),
    ("type a filter", "/wor", &["k", "e", "r", "\x7f", "\x7f", "\x7f"]),
];

const ON_THE_CLUSTER: [Case; 3] = [
    ("down the nodes", "", &["j"]),
    ("first and last node", "g", &["G", "g"]),
    ("type a filter of nodes", "/n", &["1", "2", "\x7f", "\x7f"]),
];

fn node() -> Snapshot {
    let mut node = Staged::new();
    for number in 0..1000 {
        let job = format!("service-{:03}", number / 4);
        let allocation = node.allocation(&job, number % 4, 4);
        node.run(&allocation, 100 + number * 10, &format!("/opt/{job}"), 8);
    }
    for number in (0..1000).step_by(100) {
        node.kill(100 + number * 10);
        node.process(20_000 + number, 1, 20_000 + number, &["/usr/sbin/sshd"]);
    }
    Snapshot { earlier: Some(node.observe()), latest: node.observe() }
}

pub fn main() {
    let (folder, snapshot) = (tempfile::tempdir().unwrap(), node());
    stored::save(&folder.path().join("node.json"), snapshot.clone()).unwrap();
    let tui = |flags: [&str; 2]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_opsctl"));
        command.arg("tui").args(flags).current_dir(&folder).env("LANG", "C.UTF-8");
        Terminal::start(&command, 250, 70)
    };
    let mut screen = tui(["--from", "node.json"]);
    screen.shows("10 incidents");

    let (allocations, processes) =
        (snapshot.latest.listed().len(), snapshot.latest.processes.len());
    println!("{allocations} allocations, {processes} processes, {PRESSES} presses each\n");
    measure(&mut screen, &ON_A_NODE);

    println!("\n{NODES} nodes\n");
    let (_servers, address) = Servers::start();
    measure(tui(["--address", &address.to_string()]).shows("1000 nodes"), &ON_THE_CLUSTER);
}

fn measure(screen: &mut Terminal, cases: &[Case]) {
    println!("{:28}{:>10}{:>10}{:>10}{:>12}", "", "median", "99%", "worst", "over 16 ms");
    for (name, lead_in, keys) in cases {
        screen.press(lead_in);
        while screen.receive(Duration::from_millis(100)).is_some() {}
        let mut times: Vec<_> =
            keys.iter().cycle().take(PRESSES).map(|key| time(screen, key)).collect();
        times.sort();
        let late = times.iter().filter(|&&time| time > FRAME).count();
        let [median, high, worst] =
            [PRESSES / 2, PRESSES * 99 / 100 - 1, PRESSES - 1].map(|at| times[at]);
        println!("{name:28}{median:>10.1?}{high:>10.1?}{worst:>10.1?}{late:>12}");
    }
    screen.press(ESCAPE).press("q").ends();
}

fn time(screen: &mut Terminal, key: &str) -> Duration {
    let pressed = Instant::now();
    screen.press(key);
    loop {
        let (arrived, length) = screen.receive(Duration::from_secs(60)).unwrap();
        assert!(arrived - pressed < Duration::from_secs(10), "{key:?} changed nothing");
        if length > IDLE_FRAME_BYTES {
            return arrived - pressed;
        }
    }
}
