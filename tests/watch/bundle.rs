//! `doctor --bundle`

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use opsctl::model::Signal;

use crate::agent::harness::{Agent, service, with};
use crate::support::{Finished, isolated, signal, wait_until};

#[test]
fn a_bundle_replays_lists_what_it_holds_and_keeps_secrets_and_foreign_files_out() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let lab = &agent.lab.with("NOMAD_TOKEN", "the-operators-own");
        let script =
            r#"echo '{"db_password": "hunter2"} the-operators-own'; echo ready; exec sleep 1000"#;
        agent.run(&with(
            service("web", script),
            "Meta",
            serde_json::json!({ "on_executor_loss": "hold" }),
        ));
        let run = agent.only_run();
        wait_until("its output", || agent.stdout(run.alloc_id.as_str()).contains("ready"));
        signal(&run.executor.unwrap(), Signal::Kill);
        lab.found(&[], [("orphan", "web")]);
        let logs = agent.data.join(format!("alloc/{}/alloc/logs", run.alloc_id));
        symlink(lab.write("foreign", "not the task's"), logs.join("t.stderr.9")).unwrap();

        let written =
            lab.opsctl(&["doctor", "--bundle", "b.tar.gz"]).exits(2).says("logs may hold more");
        assert_eq!(
            fs::metadata(lab.dir().join("b.tar.gz")).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(lab.opsctl(&["doctor", "--from", "b.tar.gz"]).exits(2).stdout, written.stdout);
        let tar =
            |flags| Finished::of(lab.command("tar").args([flags, "b.tar.gz"])).exits(0).stdout;
        let (names, all) = (tar("-tzf"), tar("-xzOf"));
        for name in names.lines().skip(1).map(|it| it.strip_prefix("opsctl-bundle/").unwrap()) {
            assert!(
                all.contains(&format!("\n{name} (")) || all.starts_with(name),
                "{name} is not listed"
            );
        }
        for name in [
            "snapshot.json",
            "report.json",
            "history.json",
            "versions.txt",
            "agent.log",
            ".t.stdout",
        ] {
            assert!(names.contains(name), "{name} is not among {names}");
        }
        assert!(all.contains("ready"));
        for kept_out in ["hunter2", "the-operators-own", "not the task's"] {
            assert!(!all.contains(kept_out), "{kept_out}");
        }

        let whole = fs::read(lab.dir().join("b.tar.gz")).unwrap();
        lab.write("cut.tar.gz", &whole[..200]);
        lab.opsctl(&["doctor", "--from", "cut.tar.gz"]).exits(64).says("nor a whole bundle");
    });
}
