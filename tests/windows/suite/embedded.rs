//! The embedded agent's promises.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::{TcpListener, TcpStream};
use std::os::windows::fs::OpenOptionsExt;
use std::path::PathBuf;

use opsctl::model::ContainmentKind;
use serde_json::{Value, json};
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_READ, FILE_SHARE_WRITE};

use super::agent::{Agent, task_of};
use super::lab::{Lab, alive, kill, pids_in, pids_of};
use super::task;
use super::wait::wait_until;

pub fn no_fault_leaves_a_survivor_or_a_duplicate(lab: &Lab) {
    let mut agent = Agent::start(lab);
    agent.run(&agent.family("adopt"));
    let first = lab.family(0);
    assert_eq!(agent.only_run().containment, ContainmentKind::JobObject);
    let status = lab.opsctl(&["alloc", "status", "family", "--json"]).exits(0).json();
    assert_eq!(pids_in(&status["allocations"][0]["tasks"][0]["processes"]), pids_of(&first));
    lab.assert_healthy();

    agent.stop("family");
    assert_eq!(alive(&first), 0, "a stop left a survivor");

    agent.run(&agent.family("adopt"));
    let second = lab.family(1);
    kill(&second[..1]);
    let third = lab.family(2);
    assert_eq!(alive(&second), 0, "the main process's death left a survivor");

    let run = agent.only_run();
    let unchanged = |agent: &Agent| {
        let now = agent.only_run();
        assert_eq!((&now.id, now.main), (&run.id, Some(third[0])));
        assert_eq!((alive(&third), lab.families().len(), agent.executors().len()), (3, 3, 1));
        now.executor.unwrap()
    };
    kill(&[run.executor.unwrap()]);
    let executor = unchanged(&agent);

    kill(&[agent.process]);
    agent.start_again();
    assert_eq!(unchanged(&agent), executor);

    // With both gone the job closes, and the task starts afresh.
    kill(&[agent.process, executor]);
    wait_until("the job to end its processes", || alive(&third) == 0);
    agent.start_again();
    let fourth = lab.family(3);

    // The executor is now no ancestor of what it has to end.
    kill(&[agent.only_run().executor.unwrap()]);
    agent.only_run();
    lab.assert_healthy();
    agent.stop("family");
    assert_eq!((alive(&fourth), lab.families().len(), &*lab.read("overlaps")), (0, 4, ""));
    wait_until("the executor to go", || agent.executors().is_empty());
}

pub fn a_command_runs_once_wherever_its_executor_dies(lab: &Lab) {
    let agent = Agent::start(lab);
    let points = ["born", "locked", "prepared", "forked", "spawned", "pinned", "reaped", "emptied"];
    // Release builds have no crash points.
    for point in points.into_iter().filter(|_| cfg!(debug_assertions)) {
        let armed = lab.dir().join(format!("executor-{point}"));
        fs::write(&armed, "").unwrap();
        agent.run(&agent.job(point, "batch", &["once", point]));
        agent.finished(point);
        assert_eq!((armed.exists(), &*lab.read(point)), (false, "ran\n"), "{point}");
    }
}

pub fn a_stop_asks_first_and_then_ends_the_whole_job(lab: &Lab) {
    let agent = Agent::start(lab);
    let mut job = agent.family("adopt");
    task_of(&mut job)["KillTimeout"] = 600_000_000_000u64.into();
    agent.run(&job);
    let family = lab.family(0);
    lab.opsctl(&["alloc", "signal", "family", "-s", "SIGHUP", "--yes"]).says("nothing like SIGHUP");

    lab.opsctl(&["job", "stop", "--yes", "--detach", "family"]).exits(0);
    wait_until("the main process to leave", || alive(&family[..1]) == 0);
    assert_eq!((lab.asked(), alive(&family)), (vec![family[0]], 2));
    kill(&family);
    agent.finished("family");

    agent.run(&agent.job("stubborn", "service", &["stubborn"]));
    let main = agent.only_run().main.unwrap();
    wait_until("it to be ready", || !lab.opsctl(&["alloc", "logs", "stubborn"]).stdout.is_empty());
    agent.stop("stubborn");
    assert_eq!(alive(&[main]), 0);
}

/// What the task `report` has printed: its arguments, variables and folder.
fn report(lab: &Lab, job: &str) -> (Vec<String>, BTreeMap<String, String>, PathBuf) {
    let logs = lab.opsctl(&["alloc", "logs", job]).exits(0);
    let (arguments, variables, folder): (_, Vec<_>, _) =
        serde_json::from_value(logs.json()).unwrap();
    (arguments, variables.into_iter().collect(), folder)
}

pub fn arguments_variables_and_exit_codes_come_through(lab: &Lab) {
    let agent = Agent::start(lab);
    let odd = ["", "a b", r#"say "hi""#, r"C:\a b\", r#"\""#, "ü&|%PATH%", "${mixed}"];
    let mut job = agent.job("odd", "batch", &[&["report"], &odd[..]].concat());
    task_of(&mut job)["Env"] = json!({ "PATH": r"C:\mine", "Mixed": "${systemroot}", "EXIT": "3" });
    agent.run(&job);
    assert!(agent.finished("odd").to_string().contains("exit code 3"));

    let (arguments, variables, folder) = report(lab, "odd");
    assert_eq!(arguments[..6], odd[..6]);
    assert_eq!(arguments[6], std::env::var("SystemRoot").unwrap());
    let paths: Vec<_> = variables.iter().filter(|it| it.0.eq_ignore_ascii_case("path")).collect();
    assert_eq!(paths, [(&"PATH".to_owned(), &r"C:\mine".to_owned())]);
    assert!(!variables.contains_key("OPSCTL_ADDR"), "the agent's own variables have leaked");
    assert_eq!(folder.join("local"), PathBuf::from(&variables["NOMAD_TASK_DIR"]));
}

/// Answers every request with a zip that holds the file `word`.
fn serve_zip() -> u16 {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("word", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"zipped").unwrap();
    let body = zip.finish().unwrap().into_inner();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = move |mut peer: TcpStream| {
        BufReader::new(&peer).lines().find(|line| !line.as_ref().is_ok_and(|it| !it.is_empty()));
        let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        let _ = peer.write_all(&[head.as_bytes(), &body].concat());
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(answer));
    port
}

pub fn checks_templates_artifacts_schedules_and_exec_work(lab: &Lab) {
    let (agent, port, second) = (Agent::start(lab), serve_zip(), 1_000_000_000u64);
    let mut job = agent.job("web", "service", &["stubborn"]);
    job["Update"] = json!({ "MinHealthyTime": 1 });
    let task = task_of(&mut job);
    task["Artifacts"] = json!([{ "GetterSource": format!("http://127.0.0.1:{port}/a.zip") }]);
    let data = r#"WORD={{ file "local/word" | toUpper }}"#;
    task["Templates"] =
        json!([{ "DestPath": "secrets/env", "EmbeddedTmpl": data, "Envvars": true }]);
    let checks = ["http", "tcp", "script"].map(|kind| {
        let mut check =
            json!({ "Name": kind, "Type": kind, "Interval": second, "Timeout": 60 * second });
        if kind == "script" {
            (check["Command"], check["Args"]) = (json!(task::program()), json!(["task", "report"]));
        }
        check
    });
    task["Services"] = json!([{ "PortLabel": port.to_string(), "Checks": checks }]);
    agent.run(&job);
    lab.opsctl(&["job", "run", "--wait", "--timeout=2m", "job.json"]).exits(0);
    let status = lab.opsctl(&["alloc", "status", "web", "--json"]).json();
    assert_eq!(status["allocations"][0]["checks"].as_array().unwrap().len(), 3);
    let program = task::program().display().to_string();
    lab.opsctl(&["alloc", "exec", "web", "--", &program, "task", "report"]).exits(0).says("ZIPPED");
    agent.stop("web");

    let mut job = agent.job("tick", "batch", &["once", "ticks"]);
    job["Periodic"] =
        json!({ "Spec": "* * * * * * *", "TimeZone": "Europe/Paris", "ProhibitOverlap": true });
    agent.run(&job);
    wait_until("a launch", || lab.read("ticks").starts_with("ran"));
}

pub fn a_batch_file_is_found_by_its_name_and_its_arguments_stay_text(lab: &Lab) {
    let agent = Agent::start(lab);
    let job = |id, argument: &str| -> Value {
        let mut job = agent.job(id, "batch", &[]);
        let script = "@\"%PROGRAM%\" task report %1 %2\r\n";
        let task = task_of(&mut job);
        task["Env"]["PROGRAM"] = json!(task::program());
        task["Templates"] = json!([{ "DestPath": r"local\my run.cmd", "EmbeddedTmpl": script }]);
        task["Config"] = json!({ "command": "my run", "args": ["-v", argument] });
        job
    };
    agent.run(&job("script", "a & b"));
    assert_eq!(agent.finished("script")["client_status"], "complete");
    assert_eq!(report(lab, "script").0, ["-v", "a & b"]);

    agent.run(&job("refused", "%PATH%"));
    assert!(agent.finished("refused").to_string().contains("a batch file cannot be given"));
}

pub fn the_state_is_saved_while_another_program_holds_its_file(lab: &Lab) {
    let mut agent = Agent::start(lab);
    let state = lab.data().join("state.jsonl");
    // Each takes the journal a third of the way to its next rewrite.
    let register = |agent: &Agent, id: &str| {
        let mut job = agent.job(id, "service", &["polite"]);
        job["TaskGroups"][0]["Count"] = 0.into();
        job["Meta"] = (0..400).map(|key| (format!("k{key}"), "x".repeat(1000))).collect();
        agent.run(&job);
    };
    let lines = || fs::read_to_string(&state).unwrap().lines().count();

    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE;
    let scanner = File::options().read(true).share_mode(sharing).open(&state).unwrap();
    ["a", "b", "c", "d"].into_iter().for_each(|id| register(&agent, id));
    let appended = lines();
    drop(scanner);
    register(&agent, "e");
    assert!(lines() < appended, "the journal was not rewritten once it could be");

    kill(&[agent.process]);
    agent.start_again();
    let jobs = lab.opsctl(&["job", "status", "--json"]).exits(0).json();
    assert_eq!(jobs["jobs"].as_array().unwrap().len(), 5);
}
