//! Makes the fixtures with a released program. It never replaces a file.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use opsctl::model::Signal;
use serde_json::json;

use super::fixture;
use crate::agent::harness::{Agent, batch, kill, service, wait_gone, with};
use crate::support::{
    Finished, Lab, Nomad, Task, isolated_as_root, signal, wait_until, with_two_nomads,
};

/// The released program, while its fixtures are being recorded.
pub fn program() -> Option<PathBuf> {
    std::env::var_os("OPSCTL_TEST_RECORD_RELEASE").map(PathBuf::from)
}

/// The lab for a contract. Its user is never root, so that the facts are the same for every user.
pub fn subject(lab: &Lab) -> Lab {
    program().map_or_else(|| lab.clone(), |program| lab.with_program(program)).unprivileged()
}

pub fn write(name: &str, content: impl AsRef<[u8]>) {
    let path = fixture(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = File::create_new(&path).expect("a released fixture is never replaced");
    file.write_all(content.as_ref()).unwrap();
}

/// A lab at `/srv/lab` with a made-up boot id, so that no file names the host that recorded it.
/// The mounts are private to the sealed test.
fn anonymous(lab: &Lab) -> Lab {
    assert!(lab.is_root(), "recording needs root");
    let script = r#"mount -t tmpfs lab /srv && mkdir /srv/lab /srv/bin && cp "$0" /srv/bin/opsctl &&
        echo 0b007b00-0000-4000-8000-000000000001 >boot_id &&
        mount --bind boot_id /proc/sys/kernel/random/boot_id"#;
    let program = program().expect("set OPSCTL_TEST_RECORD_RELEASE");
    Finished::of(lab.command("sh").args(["-ec", script]).arg(program)).exits(0);
    Lab::new("/srv/lab".into()).with_program("/srv/bin/opsctl").with("PATH", "/usr/bin:/bin")
}

fn without_host_name(text: &str) -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    text.replace(&format!("\"{}\"", name.trim()), "\"lab\"")
}

fn save_snapshot(lab: &Lab, name: &str, flags: &[&str]) {
    lab.doctor_with(&[&["--save=snapshot.json"], flags].concat());
    write(&format!("snapshots/{name}.json"), without_host_name(&lab.read("snapshot.json")));
}

fn save_folder(lab: &Lab, name: &Path) {
    for entry in fs::read_dir(lab.dir().join(name)).unwrap().map(Result::unwrap) {
        let (name, kind) = (name.join(entry.file_name()), entry.file_type().unwrap());
        if kind.is_dir() {
            save_folder(lab, &name);
        } else if kind.is_file() {
            let text = fs::read_to_string(entry.path()).unwrap();
            write(name.to_str().unwrap(), without_host_name(&text));
        }
    }
}

#[test]
#[ignore = "records the fixtures of a release"]
fn a_data_folder() {
    isolated_as_root(|lab| {
        let lab = &anonymous(lab);
        let agent = Agent::start_with(lab, &["--node-name=lab", "--no-cgroups"]);
        let web = service("web", r#"echo "$GREETING" "$(cat local/text)"; exec sleep 100000"#);
        let web = with(with(web, "Count", 2), "Tasks/0/Env", json!({"GREETING": "hello"}));
        let template = json!([{"DestPath": "local/text", "EmbeddedTmpl": "from a template"}]);
        let mut web = with(web, "Tasks/0/Templates", template);
        for (release, statuses) in
            [("one", &["running"; 2][..]), ("two", &["complete", "complete", "running", "running"])]
        {
            web["Meta"] = json!({"release": release});
            agent.run(&web);
            wait_until("the rollout", || agent.statuses("web") == statuses);
        }
        agent.run(&service("stopped", "exec sleep 100000"));
        agent.wait_supervised(3);
        agent.stop("stopped");
        agent.run(&batch("done", "true"));
        agent.wait_finished("done");
        agent.run(&batch("interrupted", "exec sleep 100000"));
        agent.run(&batch("done-meanwhile", r#"until [ -e "$HOME/go" ]; do sleep 0.02; done"#));
        let held = service("held", "exec sleep 100000");
        agent.run(&with(held, "Meta", json!({"on_executor_loss": "hold"})));
        let runs = agent.wait_supervised(5);
        let executor_of = |job: &str| {
            let is_it = |id: &str| agent.allocations(job)[0]["ID"] == id;
            runs.iter().find(|run| is_it(run.alloc_id.as_str())).unwrap().executor.unwrap()
        };
        let finishing = executor_of("done-meanwhile");
        kill(&[executor_of("held")]);
        wait_until("the loss to be noticed", || agent.events("held").contains("Executor Lost"));
        agent.end(Signal::Term);
        lab.write("go", "");
        wait_gone(&[finishing]);
        save_folder(lab, Path::new("data"));
    });
}

#[test]
#[ignore = "records the fixtures of a release"]
fn faults_of_the_embedded_agent_and_their_repair() {
    isolated_as_root(|lab| {
        let agent = Agent::start_with(&anonymous(lab), &["--node-name=lab"]);
        let lab = &agent.lab;
        let [web, _, _] =
            [("web", "hold"), ("db", "restart"), ("calm", "adopt")].map(|(name, policy)| {
                let meta = format!("meta {{ on_executor_loss = \"{policy}\" }}");
                let task = Task::family(lab, name).in_task(&meta);
                lab.write("job.hcl", task.hcl());
                lab.opsctl(&["job", "run", "job.hcl"]).exits(0);
                let run = task.run(1);
                if policy != "adopt" {
                    signal(&run.executor, Signal::Kill);
                }
                run
            });
        lab.diagnosed(&["orphan", "duplicate", "dead-executor"]);
        save_snapshot(lab, "embedded-faults", &[]);
        let pid = format!("--pid={}", web.main());
        for words in [["adopt", &pid], ["reap", "--all"], ["release", &pid], ["reap", &pid]] {
            lab.opsctl(&[&words[..], &["--yes"]].concat()).exits(0);
        }
        for words in ["alloc restart calm", "alloc stop calm", "drain", "drain --undo"] {
            lab.opsctl(&words.split(' ').chain(["--yes"]).collect::<Vec<_>>()).exits(0);
        }
        write("audit.jsonl", without_host_name(&lab.read("audit.jsonl")));
    });
}

#[test]
#[ignore = "records the fixtures of a release"]
fn an_upgrade_of_nomad() {
    with_two_nomads(|lab| {
        let nomad = Nomad::start(&anonymous(lab));
        let lab = &nomad.client.lab;
        let tasks = [Task::family(lab, "web"), Task::plain(lab, "calm")];
        tasks.iter().for_each(|task| nomad.submit(&task.hcl()));
        nomad.client.wait_until_running(2);
        let save = |name: &str, flags: &[&str]| {
            lab.doctor_with(&[&["--save=snapshot.json"], flags].concat());
            let text = [Nomad::program(), Nomad::newer_program()]
                .iter()
                .fold(without_host_name(&lab.read("snapshot.json")), |text, program| {
                    text.replace(program.to_str().unwrap(), "/usr/bin/nomad")
                });
            write(&format!("snapshots/{name}.json"), text);
        };
        let first = tasks[0].run(1);
        save("before-upgrade", &["--target-version=1.11.3"]);
        nomad.client.stop(Signal::Int);
        first.kill_executor();
        nomad.client.resume_as(&Nomad::newer_program());
        tasks[0].run(2);
        lab.diagnosed(&["duplicate", "orphan", "dead-executor"]);
        save("after-upgrade", &[]);
    });
}
