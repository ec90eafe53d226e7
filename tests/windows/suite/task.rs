//! The programs that the tests' jobs run, and what they leave in the folder `LAB`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, process};

use opsctl::model::{Identity, Signal};
use opsctl::os::{self, Relay};

use super::lab::{Lab, alive};
use super::wait::eventually;

pub fn program() -> PathBuf {
    env::current_exe().unwrap()
}

impl Lab {
    /// The main process, its child and a detached process, for each start so far.
    pub fn families(&self) -> Vec<[Identity; 3]> {
        families(&self.read("families"))
    }

    /// Waits for the family with this number, counted from 0.
    #[track_caller]
    pub fn family(&self, number: usize) -> [Identity; 3] {
        eventually("a family to start", || self.families().get(number).copied())
    }

    /// Those that have been asked to stop.
    pub fn asked(&self) -> Vec<Identity> {
        self.read("asked").lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn families(text: &str) -> Vec<[Identity; 3]> {
    let family = |line: &str| line.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>();
    text.lines().map(|line| family(line).try_into().unwrap()).collect()
}

pub fn play(words: &[String]) {
    match (words[0].as_str(), &words[1..]) {
        ("family", bare) => family(bare),
        ("launch", bare) => {
            let mut command = role("stubborn");
            if !bare.is_empty() {
                command.env_clear();
            }
            println!("{}", start(&mut command));
        }
        ("stubborn", _) => {
            let mut relay = Relay::start().unwrap();
            println!("{}", os::own_identity().unwrap());
            loop {
                relay.wait(&[], None);
            }
        }
        ("polite", _) => until_asked(|own| note("started", &own.to_string())),
        ("report", arguments) => {
            let variables: Vec<_> = env::vars().collect();
            let folder = env::current_dir().unwrap();
            println!("{}", serde_json::json!([arguments, variables, folder]));
            process::exit(env::var("EXIT").map_or(0, |code| code.parse().unwrap()));
        }
        ("once", name) => note(&name[0], "ran"),
        (other, _) => panic!("no task is called {other}"),
    }
}

/// With `bare`, the detached process has no variables either.
fn family(bare: &[String]) {
    let earlier = families(&fs::read_to_string(lab().join("families")).unwrap_or_default());
    if alive(earlier.as_flattened()) > 0 {
        note("overlaps", "an earlier run is alive");
    }
    let child = start(&mut role("stubborn"));
    let mut launcher = role("launch").args(bare).stdout(Stdio::piped()).spawn().unwrap();
    let detached = first_line(&mut launcher);
    launcher.wait().unwrap();
    drop(launcher);
    until_asked(|own| {
        println!("pid {} is up", own.pid);
        note("families", &format!("{own} {child} {detached}"));
    });
}

fn until_asked(ready: impl FnOnce(Identity)) {
    let (mut relay, own) = (Relay::start().unwrap(), os::own_identity().unwrap());
    ready(own);
    while !relay.wait(&[], None).iter().any(|signal| signal.is(Signal::Term)) {}
    note("asked", &own.to_string());
}

fn role(name: &str) -> Command {
    let mut command = Command::new(program());
    command.args(["task", name]).stdin(Stdio::null());
    command
}

/// Gives the identity that it prints once it is ready.
fn start(command: &mut Command) -> String {
    first_line(&mut command.stdout(Stdio::piped()).spawn().unwrap())
}

fn first_line(child: &mut process::Child) -> String {
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap()
}

pub fn lab() -> PathBuf {
    env::var_os("LAB").unwrap().into()
}

pub fn note(file: &str, line: &str) {
    let mut file = File::options().create(true).append(true).open(lab().join(file)).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}
