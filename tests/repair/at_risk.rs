//! Orphans that Nomad kills with their cgroup: their deadline, and stopping them before Nomad does.

use opsctl::model::Signal;
use serde_json::Value;

use crate::support::{
    Family, Lab, Nomad, NomadOptions, Postgres, Task, eventually, free_port, is_alive, signal,
    wait_until, with_nomad,
};

/// Writes a file when it is asked to stop, which SIGKILL would not let it do.
fn polite(lab: &Lab, name: &str) -> Task {
    let script = r#"exec perl -e '$SIG{INT} = sub { open(my $f, ">", "$ARGV[0].stopped.$$"); exit };
open(my $f, ">>", $ARGV[0]); print $f "$$\n"; close $f; sleep 1 while 1' "$1""#;
    Task::of(lab, name, script)
}

fn stopped_in_good_order(lab: &Lab, task: &Task, run: &Family) -> bool {
    run.is_gone() && lab.dir().join(format!("{}.pids.stopped.{}", task.name, run.main())).exists()
}

/// Starts the task, and gives its first run once that is an orphan beside a second.
fn orphan(nomad: &Nomad, task: &Task) -> Family {
    nomad.submit(&task.hcl());
    let old = task.run(1);
    old.kill_executor();
    task.run(2);
    old
}

/// Whether this run's cgroup is named after its task, as Nomad 1.6 on cgroups v1 does not name it.
fn nomad_would_kill(task: &Task, run: &Family) -> bool {
    let cgroups = std::fs::read_to_string(format!("/proc/{}/cgroup", run.main())).unwrap();
    cgroups.contains(&format!(".{}", task.name))
}

#[test]
fn a_stop_ends_an_orphan_in_good_order_exactly_where_nomad_would_kill_it() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        // Nomad's own command shows that the expectation is right for this release.
        let control = polite(lab, "control");
        let old = orphan(&nomad, &control);
        let kills = nomad_would_kill(&control, &old);
        nomad.server.cli(&["job", "stop", "-detach", "control"]).exits(0);
        wait_until("Nomad to stop it", || {
            nomad.server.api("job/control/allocations")[0]["ClientStatus"] == "complete"
        });
        nomad.opsctl(&["job", "stop", "control"]).exits(if kills { 0 } else { 5 });
        assert!(old.is_gone() == kills && !stopped_in_good_order(lab, &control, &old));

        for noun in ["job", "alloc"] {
            let name = &format!("by-{noun}");
            let task = polite(lab, name);
            let old = orphan(&nomad, &task);
            let plan = nomad.opsctl(&[noun, "stop", name, "--dry-run"]).exits(0);
            assert!(old.is_whole());
            if kills {
                plan.says("since Nomad would kill it").says(&format!("adopt --pid {}", old.main()));
                nomad.opsctl(&[noun, "stop", name, "--yes"]).exits(0);
                assert!(stopped_in_good_order(lab, &task, &old));
            } else {
                plan.says("which Nomad does not end");
                nomad.opsctl(&[noun, "stop", name, "--yes"]).exits(5);
                assert!(old.is_whole());
            }
        }

        // Only an executor of Nomad 1.6 on cgroups v2 empties the cgroup at a restart.
        let task = polite(lab, "again");
        let old = orphan(&nomad, &task);
        wait_until("the new run to be reported", || {
            nomad.opsctl(&["alloc", "restart", "again", "--dry-run"]).code == Some(0)
        });
        nomad.opsctl(&["alloc", "restart", "again", "--yes"]).exits(0);
        let kills = kills && !Nomad::is_at_least(lab, 1, 7);
        assert!(if kills { stopped_in_good_order(lab, &task, &old) } else { old.is_whole() });
    });
}

#[test]
fn a_refused_request_ends_nothing() {
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { acls: true, ..NomadOptions::default() });
        let task = polite(lab, "db");
        let old = orphan(&nomad, &task);
        let rules = r#"namespace "*" { policy = "read" }
node { policy = "read" }
agent { policy = "read" }"#;
        let rules = lab.write("reader.hcl", rules);
        nomad.server.cli(&["acl", "policy", "apply", "reader", rules.to_str().unwrap()]).exits(0);
        let token =
            nomad.server.cli(&["acl", "token", "create", "-policy=reader", "-t", "{{.SecretID}}"]);
        let reader = nomad.client.lab.with("NOMAD_TOKEN", token.exits(0).stdout.trim());
        for words in [&["drain"][..], &["job", "stop", "db"], &["alloc", "stop", "db"]] {
            let document = reader.opsctl(&[words, &["--yes", "--json"]].concat()).exits(4).json();
            assert!(document["changed"] == false && old.is_whole(), "{document:#}");
        }
    });
}

#[test]
fn a_drain_leaves_each_orphan_running_until_its_allocation_is_about_to_stop() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let tasks =
            [polite(lab, "web"), polite(lab, "report").batch(), polite(lab, "logs").system()];
        let [web, report, logs] = tasks.each_ref().map(|task| orphan(&nomad, task));
        if !nomad_would_kill(&tasks[0], &web) {
            nomad.opsctl(&["drain", "--force", "--yes"]).exits(5).says("pass --reap");
            assert!(web.is_whole() && report.is_whole() && logs.is_whole());
            return;
        }
        let plan =
            nomad.opsctl(&["drain", "--ignore-system", "--dry-run", "--json"]).exits(0).json();
        let victims = crate::support::pids(plan["plan"]["processes"].as_array().unwrap());
        assert_eq!(victims, [web.pids(), report.pids()].concat());

        nomad
            .opsctl(&["drain", "--deadline=50s", "--timeout=2s", "--yes"])
            .exits(6)
            .says("shortly before the deadline")
            .says("before the system jobs");
        assert!(report.is_whole() && logs.is_whole());
        assert!(stopped_in_good_order(lab, &tasks[0], &web));

        nomad.opsctl(&["drain", "--yes"]).exits(0);
        assert!(stopped_in_good_order(lab, &tasks[1], &report));
        assert!(stopped_in_good_order(lab, &tasks[2], &logs));
        nomad.client.wait_until_running(0);
        nomad.opsctl(&["drain", "--undo", "--yes"]).exits(0).says("is eligible");
    });
}

#[test]
fn postgres_behind_a_wrapper_shuts_down_cleanly_under_a_drain() {
    if !Postgres::is_available() {
        return;
    }
    with_nomad(|lab| {
        let (nomad, postgres) = (Nomad::start(lab), Postgres::create(lab, "db"));
        let task = postgres.task();
        let old = orphan(&nomad, &task);
        postgres.wait_until_ready();
        let reap = (!nomad_would_kill(&task, &old)).then_some("--reap");
        let words: Vec<_> = ["drain", "--force", "--yes"].into_iter().chain(reap).collect();
        nomad.opsctl(&words).exits(0);
        assert_eq!(postgres.state(), "shut down");
    });
}

#[test]
fn an_ambiguous_process_is_never_signalled_and_the_plan_says_what_nomad_does_to_it() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let task = Task::secretive(lab, "web");
        let old = orphan(&nomad, &task);
        let plan = nomad.opsctl(&["drain", "--dry-run", "--json"]).exits(0).json()["plan"].clone();
        let daemon = task.run(2).members[2].pid;
        let victims = crate::support::pids(plan["processes"].as_array().unwrap());
        assert!(!victims.contains(&daemon.0.into()), "{plan:#}");
        let is_told = plan["follows"].to_string().contains(&format!("Nomad kills pid {daemon} "));
        assert_eq!(is_told, nomad_would_kill(&task, &old), "{plan:#}");
    });
}

fn seconds_left(finding: &Value) -> Option<u64> {
    let evidence = finding["evidence"].to_string();
    let time = evidence.split_once("SIGKILL in about ")?.1.split(',').next()?;
    Some(opsctl::model::duration::parse(time).unwrap().as_secs())
}

#[test]
fn doctor_gives_the_deadline_of_the_only_serving_copy_and_its_advice_keeps_it() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let task = Task::listener(lab, "db", free_port());
        nomad
            .submit(&task.hcl().replace("attempts = 1000", "attempts = 3").replace("200ms", "16s"));
        let old = task.run(1);
        let kills = nomad_would_kill(&task, &old);
        old.kill_executor();
        let doctor = eventually("the orphan's port to be in the way", || {
            Some(node.doctor()).filter(|it| it.codes().contains(&"port-held"))
        });
        let orphan = doctor.finding("orphan");
        if !kills {
            assert_eq!((seconds_left(orphan), doctor.next("orphan")[0]), (None, "reap"));
            return;
        }
        // Three delays of 16 to 20 s, or one on Nomad 1.6, less the time taken to get here.
        let expected = if Nomad::is_at_least(lab, 1, 7) { 19..=57 } else { 0..=20 };
        assert!(expected.contains(&seconds_left(orphan).unwrap()), "{orphan:#}");
        node.opsctl(&["doctor"]).says("the only serving copy").says("opsctl adopt");
        node.opsctl(&["drain", "--dry-run"]).says("the only serving copy");

        node.opsctl(&doctor.next("orphan")).exits(0);
        let doctor = node.doctor();
        assert_eq!(doctor.exit, 1, "{:#}", doctor.document);
        node.opsctl(&doctor.next("duplicate")).exits(0);
        node.assert_healthy();
        assert!(old.is_whole());
    });
}

#[test]
fn plans_and_waits_keep_to_the_clients_max_kill_timeout() {
    with_nomad(|lab| {
        let client = r#"client { max_kill_timeout = "4s" }"#;
        let nomad = Nomad::start_with(lab, NomadOptions { client, ..NomadOptions::default() });
        let task = Task::stubborn(lab, "db").in_task("kill_timeout = \"5m\"");
        let old = orphan(&nomad, &task);
        let pid = old.main().to_string();
        for words in [&["alloc", "stop", "db"][..], &["reap", "--pid", &pid]] {
            let plan =
                nomad.opsctl(&[words, &["--dry-run"]].concat()).exits(0).says("SIGKILL after 4s");
            assert!(!plan.stdout.contains("after 5m"), "{}", plan.stdout);
        }
        // The stand-in must kill the process before Nomad kills the stand-in.
        nomad.opsctl(&["adopt", "--pid", &pid, "--yes"]).exits(0).says("SIGKILL after 2s");
        signal(&task.run(2).members[0], Signal::Kill);
        nomad.opsctl(&["drain", "--force", "--yes"]).exits(0).says("the adopted pid");
        assert!(!is_alive(&old.members[0]));
    });
}

#[test]
fn a_drain_takes_in_a_new_orphan_and_ends_nothing_once_it_is_cancelled() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, polite(lab, "report").batch());
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        let kills = nomad_would_kill(&task, &old);
        let start_drain = |log: &str| {
            let drain =
                node.spawn(&mut node.opsctl_command(&["drain", "--deadline=10h", "--yes"]), log);
            wait_until("the drain to wait", || lab.read(log).contains("batch work"));
            drain
        };

        let drain = start_drain("first.log");
        old.kill_executor();
        task.run(2);
        wait_until("the orphan to be noticed", || {
            !kills || lab.read("audit.jsonl").contains("Reap 1 stray")
        });
        nomad
            .client
            .cli(&["node", "drain", "-self", "-disable", "-keep-ineligible", "-yes"])
            .exits(0);
        wait_until("opsctl to give up", || !is_alive(&drain));
        assert!(lab.read("first.log").contains("undone the drain") && old.is_whole());
    });
}

#[test]
fn a_job_that_is_stopping_already_still_has_its_orphan_stopped_in_good_order() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let task = polite(lab, "web").in_task("shutdown_delay = \"1h\"");
        let old = orphan(&nomad, &task);
        let kills = nomad_would_kill(&task, &old);
        nomad.server.cli(&["job", "stop", "-detach", "web"]).exits(0);
        nomad.opsctl(&["job", "stop", "web", "--detach"]).exits(0);
        assert!(if kills { stopped_in_good_order(lab, &task, &old) } else { old.is_whole() });
    });
}
