//! The five faults under which other supervisors leave a survivor or start a duplicate.

use opsctl::model::{ContainmentKind, Signal};
use opsctl::os;

use super::harness::{Agent, alive, family, kill};
use crate::support::{Finished, is_alive, isolated, isolated_as_root, signal, wait_until};

fn fault_table(mut agent: Agent, containment: ContainmentKind) {
    agent.run(&family("adopt"));
    let first = agent.family(0);
    assert_eq!(agent.only_run().containment, containment);

    agent.stop("family");
    assert_eq!(alive(&first), 0, "a stop left a survivor");

    agent.run(&family("adopt"));
    let second = agent.family(1);
    signal(&second[0], Signal::Kill);
    let third = agent.family(2);
    assert_eq!(alive(&second), 0, "the main process's death left a survivor");

    let run = agent.only_run();
    let unchanged = |agent: &Agent| {
        let now = agent.only_run();
        assert_eq!((&now.id, now.main), (&run.id, Some(third[0])));
        assert_eq!((alive(&third), agent.families().len(), agent.executors().len()), (3, 3, 1));
        now.executor.unwrap()
    };
    kill(&[run.executor.unwrap()]);
    let executor = unchanged(&agent);

    agent.restart();
    assert_eq!(unchanged(&agent), executor);

    kill(&[agent.process, executor]);
    agent.revive();
    unchanged(&agent);

    // The executor is now no ancestor of what it has to find.
    signal(&third[0], Signal::Kill);
    let fourth = agent.family(3);
    assert_eq!(alive(&third), 0, "an adopted run left a survivor");
    kill(&[agent.only_run().executor.unwrap()]);
    agent.stop("family");
    assert_eq!((alive(&fourth), agent.executors().len()), (0, 0));
    assert_eq!(agent.lab.read("overlaps"), "");
}

#[test]
fn no_fault_leaves_a_survivor_or_a_duplicate_with_cgroups() {
    isolated_as_root(|lab| {
        fault_table(Agent::start(lab), ContainmentKind::Cgroup);
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(std::fs::read_dir);
        let mut names = mounts.into_iter().flatten().flatten().map(|it| it.unwrap().file_name());
        assert_eq!(names.find(|name| name.to_string_lossy().starts_with("opsctl-")), None);
    });
}

#[test]
fn no_fault_leaves_a_survivor_or_a_duplicate_for_an_ordinary_user() {
    isolated(|lab| {
        let agent = Agent::start_with(&lab.unprivileged(), &["--no-cgroups"]);
        fault_table(agent, ContainmentKind::Subreaper);
    });
}

#[test]
fn no_replacement_starts_while_the_cgroup_of_survivors_cannot_be_read() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let first = agent.family(0);
        kill(&[agent.only_run().executor.unwrap()]);
        let executor = agent.only_run().executor.unwrap();
        let spec = std::fs::read(agent.run_folder(&agent.only_run()).join("spec.json")).unwrap();
        let spec: serde_json::Value = serde_json::from_slice(&spec).unwrap();
        let cgroup = spec["bounds"]["cgroup"].as_str().unwrap();

        Finished::of(lab.command("mount").args(["-t", "tmpfs", "cover", cgroup])).exits(0);
        kill(&first[..1]);
        // The executor uses some CPU time for each scan.
        for _ in 0..5 {
            let before = os::run_time(executor.pid);
            wait_until("a scan", || !is_alive(&executor) || os::run_time(executor.pid) != before);
        }
        assert!(is_alive(&executor), "the run was declared over");
        Finished::of(lab.command("umount").args(["--lazy", cgroup])).exits(0);
        agent.family(1);
        assert_eq!((alive(&first), &*lab.read("overlaps")), (0, ""));
    });
}
