//! The process that executors are forked from, and the way that they start a task.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use opsctl::model::{ContainmentKind, Signal};

use super::harness::{Agent, alive, family, kill, service, wait_gone};
use crate::support::{identity_of, is_alive, isolated, isolated_as_root, signal, wait_until};

#[test]
fn a_launcher_that_dies_or_freezes_costs_nothing() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("reap"));
        let (tasks, executor) = (agent.family(0), agent.only_run().executor.unwrap());

        for (runs, fault) in [(2, Signal::Kill), (3, Signal::Stop)] {
            let launcher = agent.launcher().unwrap();
            signal(&launcher, fault);
            agent.run(&service(&format!("job{runs}"), "exec sleep 1000"));
            agent.wait_supervised(runs);
            let collected = || !fs::exists(format!("/proc/{}", launcher.pid)).unwrap();
            wait_until("the lost launcher to be collected", collected);
            assert_eq!(agent.executors().len(), runs);
        }
        assert_eq!((alive(&tasks), is_alive(&executor)), (3, true));
        assert!(!agent.log().contains("Executor Lost"));
    });
}

#[test]
fn a_launcher_holds_nothing_of_the_agents_and_ends_with_it() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", "exec sleep 1000"));
        let (executor, launcher) = (agent.only_run().executor.unwrap(), agent.launcher().unwrap());
        let open = || fs::read_dir(format!("/proc/{}/fd", launcher.pid)).unwrap().count();
        wait_until("it to hold only its standard streams", || open() == 3);
        let errors = format!("/proc/{}/fd/2", executor.pid);
        wait_until("the executor to let go", || fs::read_link(&errors).unwrap() == *"/dev/null");

        kill(&[agent.process]);
        wait_gone(&[launcher]);
        assert_eq!(identity_of(executor.pid), executor);
    });
}

/// Some kernels kill at birth a process that is born into a cgroup from one that was once killed.
#[test]
fn tasks_start_under_an_agent_whose_cgroup_was_once_killed() {
    isolated_as_root(|lab| {
        let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
        let mount = mounts.into_iter().find(|mount| fs::exists(mount).unwrap()).unwrap();
        let agent = Agent::start(lab);
        fs::create_dir(format!("{mount}/unit")).unwrap();
        // Absent before Linux 5.14.
        let _ = fs::write(format!("{mount}/unit/cgroup.kill"), "1");
        fs::write(format!("{mount}/unit/cgroup.procs"), agent.process.pid.to_string()).unwrap();

        agent.run(&service("web", "exec sleep 1000"));
        let run = agent.only_run();
        let cgroups =
            fs::read_to_string(format!("/proc/{}/cgroup", run.main.unwrap().pid)).unwrap();
        assert_eq!(run.containment, ContainmentKind::Cgroup);
        assert!(cgroups.contains(&format!("{}.run", run.id)), "{cgroups}");
        assert!(!agent.events("web").contains("Restarting"));
    });
}

#[test]
fn the_log_says_why_an_executor_cannot_start() {
    isolated(|lab| {
        let agent = Agent::start(&lab.unprivileged());
        agent.run(&service("web", "exec sleep 1000"));
        let run = agent.only_run();
        let record = agent.run_folder(&run).join("record");
        fs::set_permissions(&record, fs::Permissions::from_mode(0o400)).unwrap();
        kill(&[run.executor.unwrap()]);
        wait_until("the reason", || agent.waiting("web").contains("Permission denied"));
        wait_until("the log", || agent.log().contains("cannot supervise the run in"));

        fs::set_permissions(&record, fs::Permissions::from_mode(0o600)).unwrap();
        assert_eq!(agent.only_run().main, run.main);
    });
}
