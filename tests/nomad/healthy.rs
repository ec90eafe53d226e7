//! Situations that seem wrong but are healthy, and so must raise no finding.

use std::sync::atomic::{AtomicBool, Ordering};

use opsctl::model::Signal;

use crate::support::{Nomad, Task, is_alive, pids, wait_until, with_nomad, with_nomad_as_root};
use crate::watch::Watch;

fn hook(name: &str, script: &str) -> String {
    format!(
        "task \"{name}\" {{\n driver = \"raw_exec\"\n lifecycle {{ hook = \"{name}\" }}\n \
         config {{\n command = \"/bin/sh\"\n args = [\"-c\", \"{script}\"]\n}}\n}}"
    )
}

#[test]
fn a_busy_healthy_node_has_no_finding_also_after_an_agent_restart() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let web = Task::secretive(lab, "web")
            .count(2)
            .in_group(&hook("prestart", "true"))
            .in_group(&hook("poststop", "true"));
        let quiet = Task::family(lab, "quiet").in_task("logs { disabled = true }");
        let canaried = |version| {
            Task::plain(lab, "api")
                .in_group("update {\n canary = 1\n min_healthy_time = \"1s\"\n}")
                .argument(version)
        };
        let stopping = Task::stubborn(lab, "slow").in_task("kill_timeout = \"30s\"");
        let finished = Task::of(lab, "once", "exit 0").batch();
        for task in [&web, &quiet, &canaried("v1"), &stopping, &finished] {
            nomad.submit(&task.hcl());
        }
        let allocations = nomad.client.wait_until_running(5);
        wait_until("the first deployment", || {
            nomad.server.api("job/api/deployment")["Status"] == "successful"
        });
        nomad.submit(&canaried("v2").hcl());
        nomad.client.wait_until_running(6);

        let alloc =
            allocations.iter().find(|it| it["JobID"] == "web").unwrap()["ID"].as_str().unwrap();
        let script = format!("touch {}/entered; exec sleep 100000", lab.dir().display());
        let mut exec = node.command(Nomad::program());
        node.spawn(
            exec.args([
                "alloc", "exec", "-i=false", "-task", "web", alloc, "/bin/sh", "-c", &script,
            ]),
            "exec.log",
        );
        wait_until("alloc exec", || lab.dir().join("entered").exists());
        let folder = nomad.client.data_dir().join("alloc").join(alloc);
        let mut shell = lab.command("setsid");
        shell.args(["bash", "-c", "set -m; sleep 100000 &"]).current_dir(folder.join("web"));
        shell
            .env("NOMAD_ALLOC_ID", alloc)
            .env("NOMAD_TASK_NAME", "web")
            .env("NOMAD_ALLOC_DIR", folder.join("alloc"));
        lab.spawn(&mut shell, "shell.log");
        nomad.server.cli(&["job", "stop", "-detach", "slow"]).exits(0);
        node.assert_healthy();
        node.record("healthy", &[]);

        let runs = [web.run(1), web.run(2), quiet.run(1)];
        nomad.client.stop(Signal::Kill);
        nomad.client.resume();
        node.assert_healthy();
        assert!(runs.iter().all(|run| run.is_whole()));
        node.opsctl(&["explain", "--pid", &runs[0].executor.pid.to_string()])
            .exits(0)
            .says("is the executor of the supervised run");
    });
}

#[test]
fn two_agents_on_one_host_stay_apart_and_a_server_shows_no_process() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let task = Task::family(lab, "web");
        nomad.submit(&task.hcl());
        let old = task.run(1);
        let other = nomad.add_client("other");
        old.kill_executor();
        task.run(2);
        nomad.client.wait_until_running(1);

        assert_eq!(nomad.client.lab.doctor().pids("orphan"), old.pids());
        other.lab.assert_healthy();
        other.lab.opsctl(&["reap", "--pid", &old.main().to_string(), "--yes"]).exits(4);

        let server = &nomad.server.lab;
        let doctor = server.doctor();
        assert_eq!(
            (doctor.exit, doctor.codes(), &doctor.document["agent"]["local"]),
            (3, vec![], &false.into())
        );
        let status =
            server.opsctl(&["alloc", "status", "--json"]).exits(0).says("view alone").json();
        let shown = &status["allocations"][0];
        assert_eq!(
            (&shown["job"], pids(shown["tasks"][0]["processes"].as_array().unwrap())),
            (&"web".into(), vec![])
        );
        assert_eq!(shown["node_name"], "client");
        let node = format!("client ({})", &shown["node_id"].as_str().unwrap()[..8]);
        server.opsctl(&["alloc", "status"]).exits(0).says("NODE").says(&node);
        server.opsctl(&["alloc", "status", "web"]).exits(0).says(&format!("on node {node}"));
        for action in
            [&["reap", "--all"][..], &["drain"], &["adopt", "--pid", &old.main().to_string()]]
        {
            server.opsctl(&[action, &["--yes"]].concat()).exits(3);
        }
        assert!(old.is_whole());
    });
}

#[test]
fn an_unprivileged_imitation_of_an_executor_gets_nobody_blamed() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let run = task.run(1);
        let mut real = opsctl::os::process(run.executor.pid).unwrap().unwrap();
        opsctl::os::describe(&mut real).unwrap();

        // The shell takes its first argument for a script.
        let stranger = lab.unprivileged();
        stranger.write("executor", "touch ready; sleep 100000; true");
        let mut imitation = stranger.command("setsid");
        imitation.args(["bash", "-c", "exec -a nomad /bin/sh executor \"$0\"", &real.command[2]]);
        let imitation = stranger.spawn(&mut imitation, "imitation.log");
        wait_until("the imitation", || stranger.dir().join("ready").exists());

        node.assert_healthy();
        let status = node.opsctl(&["alloc", "status", "--json"]).json();
        assert_eq!(status["allocations"][0]["tasks"][0]["executor_pid"], run.executor.pid.0);
        node.opsctl(&["reap", "--all", "--yes", "--force"]).exits(0);
        assert!(run.is_whole() && is_alive(&imitation));
    });
}

/// `OPSCTL_TEST_ROUNDS=200` makes it the full trial.
#[test]
fn constant_deployments_restarts_and_batch_jobs_raise_nothing_critical() {
    with_nomad(|lab| {
        let rounds =
            std::env::var("OPSCTL_TEST_ROUNDS").map_or(25, |rounds| rounds.parse().unwrap());
        let nomad = Nomad::start(lab);
        let update = "update {\n max_parallel = 2\n min_healthy_time = \"100ms\"\n}";
        let web =
            |version: usize| Task::plain(lab, "web").count(3).in_group(update).argument(version);
        let crashing = Task::of(lab, "crashing", r#"echo $$ >>"$1"; sleep 0.3; exit 1"#);
        // The usual number of attempts would not last through a long trial.
        let endless = "restart {\n attempts = 100000\n delay = \"200ms\"\n interval = \"24h\"\n}";
        let crashing = crashing.with_default_restarts().in_group(endless);
        nomad.submit(&crashing.hcl());
        let (node, server, done) = (&nomad.client.lab, &nomad.server.lab, AtomicBool::new(false));
        let watch = Watch::start(node, &["--heal-all", "--max-size=2"]);
        let (start, mut memory) = (std::time::Instant::now(), Vec::new());
        std::thread::scope(|scope| {
            let churn = scope.spawn(|| {
                let cli =
                    |words: &[&str]| server.command(Nomad::program()).args(words).output().unwrap();
                for version in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                    let batch = Task::of(lab, &format!("batch{}", version % 4), "sleep 0.1")
                        .batch()
                        .argument(version);
                    for task in [web(version / 3), batch] {
                        cli(&[
                            "job",
                            "run",
                            "-detach",
                            lab.write("churn.hcl", task.hcl()).to_str().unwrap(),
                        ]);
                    }
                    node.opsctl(&["alloc", "restart", "web.main[0]", "--yes", "--detach"]);
                }
            });
            let mut critical = Vec::new();
            for round in 0.. {
                if round >= rounds && web(0).starts() > 6 && crashing.starts() > 3
                    || churn.is_finished()
                {
                    break;
                }
                let doctor = node.doctor_with(&["--ignore=restart-loop:crashing"]);
                critical.extend((doctor.exit >= 2).then_some(doctor.document));
                if start.elapsed().as_secs() / 60 >= memory.len() as u64 {
                    memory.push(
                        opsctl::os::process(watch.process.pid).unwrap().unwrap().memory_bytes >> 20,
                    );
                }
            }
            done.store(true, Ordering::Relaxed);
            println!(
                "{rounds} rounds over {} starts of web and {} of crashing",
                web(0).starts(),
                crashing.starts()
            );
            println!("the watch's memory in MiB, minute by minute: {memory:?}");
            assert!(critical.is_empty(), "{critical:#?}");
            assert!(
                is_alive(&watch.process)
                    && !node.read("audit.jsonl").contains(r#""unattended":true"#)
            );
        });
    });
}
