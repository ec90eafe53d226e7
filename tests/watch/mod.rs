//! `watch`, `history` and the bundle, on both agents.

mod bundle;
mod healing;
mod notices;
mod publishing;
mod recording;

use opsctl::model::{Identity, Signal};
use serde_json::Value;

use crate::agent::harness::wait_gone;
use crate::support::{Lab, eventually, signal};

pub struct Watch {
    lab: Lab,
    pub process: Identity,
}

impl Watch {
    /// Returns once it has looked at the node. Its notices go to the file `notices`.
    pub fn start(lab: &Lab, flags: &[&str]) -> Self {
        let before = events(lab, "watch-started").len();
        let mut command = lab.opsctl_command(&["watch"]);
        if !flags.contains(&"--notify") {
            command.args(["--notify", "cat >>notices"]);
        }
        let watch = Self { lab: lab.clone(), process: lab.spawn(command.args(flags), "watch.log") };
        eventually("the watch to begin", || {
            (events(lab, "watch-started").len() > before).then_some(())
        });
        watch
    }

    pub fn end(&self, with: Signal) {
        signal(&self.process, with);
        wait_gone(&[self.process]);
    }

    /// The first event of this kind whose JSON holds `text`.
    #[track_caller]
    pub fn event(&self, kind: &str, text: &str) -> Value {
        let find = || events(&self.lab, kind).into_iter().find(|it| it.to_string().contains(text));
        eventually(&format!("an event {kind} with {text}"), find)
    }

    /// `new CODE` or `cleared CODE` for each notice about this job, once there are this many.
    #[track_caller]
    pub fn notices(&self, job: Option<&str>, number: usize) -> Vec<String> {
        eventually(&format!("{number} notices"), || {
            let text = self.lab.read("notices");
            let all = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let words = |it: Value| format!("{} {}", it["event"], it["code"]).replace('"', "");
            let chosen: Vec<_> = all.filter(|it| it["job"].as_str() == job).map(words).collect();
            (chosen.len() >= number).then_some(chosen)
        })
    }
}

/// What a failing test leaves to go by.
impl Drop for Watch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.lab.read("watch.log"));
        }
    }
}

pub fn events(lab: &Lab, kind: &str) -> Vec<Value> {
    let mut all =
        lab.opsctl(&["history", "--json"]).exits(0).json()["events"].as_array().unwrap().clone();
    all.retain(|event| event["kind"] == kind);
    all
}
