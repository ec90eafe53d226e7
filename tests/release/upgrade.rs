//! Upgrades a running agent from the released build to the current one, as a package would.

use std::fs;
use std::path::Path;

use opsctl::model::{Identity, Signal};
use serde_json::{Value, json};

use crate::agent::harm::{expanding, restart_after};
use crate::agent::harness::{Agent, alive, batch, family, kill, service, wait_gone, with};
use crate::support::{
    Finished, Lab, eventually, is_alive, released_program, signal, wait_until,
    with_released_program,
};

/// Logs numbered lines until it is told to stop, and then writes down the last number.
const COUNTER: &str = r#"exec perl -e '$| = 1;
    sub note { open my $file, ">", "$ENV{HOME}/$ENV{NOMAD_JOB_ID}.$_[0]"; print $file $line }
    $SIG{HUP} = sub { note "signalled" }; $SIG{INT} = sub { $stop = 1 };
    until ($stop) { print ++$line, "\n"; select undef, undef, undef, 0.002 }
    note "last"'"#;

/// Each job is named for what happens to its released executor after the upgrade.
const COUNTERS: [&str; 3] = ["kept", "killed", "frozen"];

fn install(lab: &Lab, from: &Path, to: &Path) {
    let _ = fs::remove_file(to);
    // Another process copies it, so that no thread of this one can hold it open for writing.
    Finished::of(lab.command("cp").arg(from).arg(to)).exits(0);
}

/// The main process and the executor of the job's only run, once it is supervised.
fn processes(agent: &Agent, job: &str) -> (Identity, Identity) {
    eventually("the run to be supervised", || {
        let allocation = agent.allocations(job).pop()?;
        let run = agent.runs().into_iter().find(|run| allocation["ID"] == run.alloc_id.as_str())?;
        Some((run.main.filter(is_alive)?, run.executor.filter(is_alive)?))
    })
}

fn log(agent: &Agent, job: &str) -> String {
    agent.stdout(agent.allocations(job)[0]["ID"].as_str().unwrap())
}

fn wait_for_more_output(agent: &Agent) {
    for job in COUNTERS {
        let before = log(agent, job).len();
        wait_until("more output", || log(agent, job).len() > before);
    }
}

#[test]
fn an_agent_starts_on_a_saved_job_that_the_release_could_not_expand() {
    with_released_program(|lab| {
        let mut agent = Agent::start(&lab.with_program(released_program()));
        let eligibility = format!("node/{}/eligibility", agent.node_id());
        agent.call("PUT", &eligibility, json!({ "Eligibility": "ineligible" }));
        agent.run(&with(expanding(20_000), "RestartPolicy/Attempts", 0));

        agent.lab = agent.lab.with_program(lab.program());
        restart_after(&mut agent, "ulimit -d 1000000");
        agent.call("PUT", &eligibility, json!({ "Eligibility": "eligible" }));
        assert_eq!(agent.wait_finished("large"), ["failed"]);
        assert!(agent.events("large").contains("limit of 8 MiB"));
    });
}

fn upgrade_a_running_agent(lab: &Lab, flags: &[&str]) {
    let program = lab.dir().join("opsctl");
    install(lab, &released_program(), &program);
    let mut agent = Agent::start_with(&lab.with_program(&program), flags);
    let node = agent.lab.clone();
    COUNTERS.iter().for_each(|job| agent.run(&service(job, COUNTER)));
    agent.run(&family("adopt"));
    let work = r#"echo >>"$HOME/work"; until [ -e "$HOME/go" ]; do sleep 0.02; done; exit 3"#;
    agent.run(&with(batch("work", work), "RestartPolicy/Attempts", 0));
    let stranger = lab.spawn(lab.command("setsid").args(["sleep", "100000"]), "stranger.log");
    node.opsctl(&["adopt", "--pid", &stranger.pid.to_string(), "--yes"]).exits(0);
    let (tree, before) = (agent.family(0), agent.wait_supervised(6));
    let [kept, killed, frozen] = COUNTERS.map(|job| processes(&agent, job));
    let (_, worker) = processes(&agent, "work");
    wait_for_more_output(&agent);
    node.opsctl(&["doctor", "--save", "before.json"]).exits(0);

    agent.end(Signal::Term);
    install(lab, lab.program(), &program);
    agent.revive();
    assert_eq!(agent.wait_supervised(6), before, "the runs, their PIDs and their executors");
    let gate = node.doctor_with(&["--baseline", "before.json", "--wait", "2m"]);
    let baseline = &gate.document["baseline"];
    let results: Value =
        baseline["tasks"].as_array().unwrap().iter().map(|it| it["fate"].clone()).collect();
    assert_eq!((gate.exit, results), (0, json!(vec!["same-process"; 6])), "{:#}", gate.document);
    assert_eq!(baseline["old_executors"].as_array().unwrap().len(), 6);

    // New executors take over from released ones that die or freeze.
    kill(&[killed.1, processes(&agent, "family").1]);
    signal(&frozen.1, Signal::Stop);
    wait_gone(&[frozen.1]);
    assert_eq!(COUNTERS.map(|job| processes(&agent, job).0), [kept.0, killed.0, frozen.0]);
    assert_eq!((processes(&agent, "family").0, alive(&tree)), (tree[0], 3));
    wait_for_more_output(&agent);
    agent.stop("family");
    assert_eq!((alive(&tree), agent.families().len()), (0, 1));

    // Released executors pass on a signal, and report an exit status.
    node.opsctl(&["alloc", "signal", "kept", "-s", "HUP", "--yes"]).exits(0);
    wait_until("the signal", || lab.dir().join("kept.signalled").exists());
    lab.write("go", "");
    assert_eq!(agent.wait_finished("work"), ["failed"]);
    wait_gone(&[worker]);
    let events = &agent.allocations("work")[0]["TaskStates"]["t"]["Events"];
    assert!(events.as_array().unwrap().iter().any(|event| event["ExitCode"] == 3), "{events:#}");
    assert_eq!(lab.read("work"), "\n");

    // The job that the released `adopt` registered now runs its stored arguments on the new program.
    let jobs = agent.get("jobs");
    let mut ids = jobs.as_array().unwrap().iter().map(|job| job["ID"].as_str().unwrap());
    let adoption = ids.find(|id| id.starts_with("opsctl-adopted-")).unwrap();
    kill(&[processes(&agent, adoption).0]);
    processes(&agent, adoption);
    node.diagnosed(&[]);
    assert!(is_alive(&stranger));
    agent.stop(adoption);
    wait_gone(&[stranger]);

    assert_eq!(processes(&agent, "kept"), kept);
    for job in COUNTERS {
        agent.stop(job);
        let last: usize = lab.read(&format!("{job}.last")).parse().unwrap();
        let expected: String = (1..=last).map(|line| format!("{line}\n")).collect();
        assert!(log(&agent, job) == expected, "{job} lost or repeated some of its {last} lines");
    }
    wait_gone(&[kept.0, kept.1, killed.0, frozen.0]);
    assert!(!agent.log().contains("cannot be trusted"));
}

#[test]
fn tasks_keep_their_pids_and_logs_across_an_upgrade() {
    with_released_program(|lab| upgrade_a_running_agent(lab, &[]));
}

#[test]
fn tasks_without_cgroups_keep_their_pids_and_logs_across_an_upgrade() {
    with_released_program(|lab| upgrade_a_running_agent(lab, &["--no-cgroups"]));
}
