//! Where the embedded agent puts the cgroups of its runs.
//!
//! Below the top of the part of the tree that the agent manages, a run is in `AGENT/RUN`, or as root
//! under systemd in `opsctl.slice/AGENT.scope/runs/RUN`. `AGENT` is `opsctl-` and the short node id.

/// The systemd slice that holds the scope of every agent. Operators set limits on it.
pub const SLICE: &str = "opsctl.slice";

/// The cgroup, in an agent's scope, of the process that keeps the scope alive.
pub const HOLDER: &str = "holder";

const AGENT_PREFIX: &str = "opsctl-";

pub fn agent_name(short_node_id: &str) -> String {
    format!("{AGENT_PREFIX}{short_node_id}")
}

/// The path from the top to the parent of an agent's runs, when they are in a systemd scope.
pub fn parent_in_scope(agent: &str) -> String {
    format!("{SLICE}/{agent}.scope/runs")
}

pub fn is_holders(path: &str) -> bool {
    matches!(path.rsplitn(4, '/').collect::<Vec<_>>()[..], [HOLDER, _, SLICE, _])
}

/// The parts of a path that leads to a run's cgroup, or to one that the task has made below it.
#[derive(Debug, PartialEq, Eq)]
pub struct RunCgroup<'a> {
    /// Empty for the root of the tree.
    pub top: &'a str,
    /// The short node id.
    pub node: &'a str,
    /// The systemd unit, if the run is in a scope.
    pub scope: Option<&'a str>,
    /// `ALLOC.TASK.RUN`.
    pub run: &'a str,
}

impl<'a> RunCgroup<'a> {
    /// Every run on the path, outermost first. There are several if a task is itself an agent.
    pub fn along(path: &'a str) -> impl Iterator<Item = Self> {
        path.match_indices('/').filter_map(|(at, _)| {
            let (top, below) = path.split_at(at);
            let names: Vec<_> = below.split('/').skip(1).take(4).collect();
            let (agent, scope, run) = match names[..] {
                [SLICE, scope, "runs", run] => (scope.strip_suffix(".scope")?, Some(scope), run),
                [agent, run, ..] => (agent, None, run),
                _ => return None,
            };
            let (node, run) = (agent.strip_prefix(AGENT_PREFIX)?, run.strip_suffix(".run")?);
            Some(Self { top, node, scope, run })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(path: &str) -> Vec<(&str, &str, Option<&str>, &str)> {
        RunCgroup::along(path).map(|it| (it.top, it.node, it.scope, it.run)).collect()
    }

    #[test]
    fn a_run_is_found_in_either_place_below_any_top() {
        let in_scope = parent_in_scope("opsctl-1a");
        for top in ["", "/system.slice/opsctl-agent.service", "/machine.slice/guest.scope"] {
            for below in ["", "/own"] {
                let plain = format!("{top}/opsctl-1a/a.t.r.run{below}");
                assert_eq!(parse(&plain), [(top, "1a", None, "a.t.r")]);
                let scoped = format!("{top}/{in_scope}/a.t.r.run{below}");
                assert_eq!(parse(&scoped), [(top, "1a", Some("opsctl-1a.scope"), "a.t.r")]);
            }
        }
    }

    #[test]
    fn other_cgroups_hold_no_run() {
        for path in [
            "",
            "/",
            "/opsctl-adopted",
            "/opsctl.slice/opsctl-1a.scope/holder",
            "/opsctl.slice/opsctl-1a.scope/runs",
            "/opsctl.slice/other.scope/runs/a.t.r.run",
            "/system.slice/opsctl-1a.scope/runs/a.t.r.run",
        ] {
            assert_eq!(parse(path), [], "{path}");
        }
    }

    #[test]
    fn a_task_cannot_make_a_holders_cgroup_by_its_name() {
        assert!(is_holders("/opsctl.slice/opsctl-1a.scope/holder"));
        assert!(!is_holders("/opsctl.slice/opsctl-1a.scope/runs/a.t.r.run/holder"));
    }

    #[test]
    fn an_agent_inside_a_run_has_that_run_as_its_top() {
        let found = parse("/opsctl-1a/a.t.r.run/opsctl-2b/b.u.s.run");
        assert_eq!(
            found,
            [("", "1a", None, "a.t.r"), ("/opsctl-1a/a.t.r.run", "2b", None, "b.u.s")]
        );
    }
}
