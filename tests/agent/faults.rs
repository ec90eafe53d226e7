//! The five faults under which other supervisors leave a survivor or start a duplicate.

use opsctl::model::{Containment, Signal};

use super::harness::{Agent, alive, family, kill};
use crate::support::{isolated, isolated_as_root, signal};

fn fault_table(mut agent: Agent, containment: Containment) {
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
        fault_table(Agent::start(lab), Containment::Cgroup);
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(std::fs::read_dir);
        let mut names = mounts.into_iter().flatten().flatten().map(|it| it.unwrap().file_name());
        assert_eq!(names.find(|name| name.to_string_lossy().starts_with("opsctl-")), None);
    });
}

#[test]
fn no_fault_leaves_a_survivor_or_a_duplicate_for_an_ordinary_user() {
    isolated(|lab| {
        let agent = Agent::start_with(&lab.unprivileged(), &["--no-cgroups"]);
        fault_table(agent, Containment::Subreaper);
    });
}
