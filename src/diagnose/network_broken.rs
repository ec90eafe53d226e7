//! A task that runs, and whose ports do not reach it. Nomad notices none of these.

use std::collections::BTreeMap;

use crate::attribute::reading::{engine_daemons, uses_proxies};
use crate::attribute::{Analysis, Containerised, Run, Supervision};
use crate::model::text::{list, shell_words};
use crate::model::{
    AllocId, Allocation, ClientStatus, Code, ContainerNetwork, EngineKind, Finding, Forward,
    NetworkMode, Port, Process, Severity,
};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !analysis.observation.is_local() {
        return findings;
    }
    for allocation in analysis.observation.listed().iter().filter(|it| it.is_wanted()) {
        let runs = analysis.runs_in(allocation);
        let runs = runs.filter(|run| run.supervision == Supervision::Supervised);
        let containers: Vec<_> = runs.filter_map(|it| Some((it, it.container.as_ref()?))).collect();
        findings.extend(
            containers.iter().find_map(|(run, it)| lost_network(analysis, allocation, run, it)),
        );
        findings.extend(containers.iter().filter_map(|(run, it)| lost_proxy(analysis, run, it)));
        findings.extend(swallowed(analysis, allocation));
        findings.extend(unforwarded(analysis, allocation));
    }
    findings
}

fn lost_network(
    analysis: &Analysis,
    allocation: &Allocation,
    run: &Run,
    container: &Containerised,
) -> Option<Finding> {
    analysis.process(run.main?)?.container.as_ref().filter(|view| !view.has_network)?;
    let summary = format!("{} has lost its network", allocation.name);
    let finding =
        Finding::new(Code::NetworkBroken, Severity::Critical, allocation.id.as_str(), summary)
            .about_run(analysis, run)
            .seen([format!("{container} has no interface but loopback")]);
    let is_connected_by_nomad =
        matches!(allocation.network, NetworkMode::Bridge | NetworkMode::Cni);
    match container.listed.as_ref()?.network {
        ContainerNetwork::Joined if is_connected_by_nomad => Some(
            finding
                .caused_by("its pause container was started anew, and Nomad connects one only once")
                .then_replace(allocation),
        ),
        ContainerNetwork::Own => Some(finding.then_restart(run.task.as_ref()?)),
        ContainerNetwork::Joined | ContainerNetwork::Other => None,
    }
}

fn lost_proxy<'a>(
    analysis: &'a Analysis,
    run: &'a Run,
    container: &Containerised,
) -> Option<Finding> {
    let observation = &analysis.observation;
    let works = |port: &Port| {
        let mut proxies = container.proxies.iter().filter(|(its, _)| its == port);
        proxies.any(|(_, pid)| analysis.process(*pid).is_some_and(|it| !it.is_frozen()))
    };
    let lost: Vec<_> = container.ports().iter().filter(|port| !works(port)).collect();
    // With `userland-proxy` off there are no proxies, and the daemon holds the ports itself.
    let has_none_of_its_ports = |daemon: &Process| {
        daemon.holdings.is_some() && !daemon.ports().iter().any(|it| lost.contains(&it))
    };
    let mut daemons = engine_daemons(observation, EngineKind::Docker).peekable();
    let should_have_proxies = uses_proxies(observation)
        || (daemons.peek().is_some() && daemons.all(has_none_of_its_ports));
    if container.engine != EngineKind::Docker || lost.is_empty() || !should_have_proxies {
        return None;
    }
    // The firewall forwards what comes from other hosts, and needs no proxy for that.
    let is_only_local = lost.iter().any(|port| port.address.ip().is_loopback());
    let severity = if is_only_local { Severity::Critical } else { Severity::Warning };
    let summary =
        format!("{} cannot be reached on {} over loopback", analysis.name(run), list(&lost));
    let finding = Finding::new(Code::NetworkBroken, severity, run.id.as_str(), summary)
        .about_run(analysis, run)
        .caused_by("its docker-proxy has ended or is frozen")
        .seen([format!("only a new container gets a new proxy, so {container} must be replaced")]);
    Some(finding.then_restart(run.task.as_ref()?))
}

/// A reload of the firewall can delete CNI's rules.
fn unforwarded(analysis: &Analysis, allocation: &Allocation) -> Option<Finding> {
    let (observation, ports) = (&analysis.observation, &allocation.ports);
    let has_rule = observation.forwards.as_ref()?.iter().any(|rule| rule.alloc == allocation.id);
    // An agent in a container has an iptables of its own, whose rules the host's may not show.
    let agent = analysis.process(observation.agent_process()?.pid)?;
    let is_expected = allocation.network == NetworkMode::Bridge
        && !ports.is_empty()
        && allocation.client_status == ClientStatus::Running
        && agent.containers().next().is_none();
    let summary = format!("no firewall rule forwards port {} to {}", list(ports), allocation.name);
    let subject = format!("{}/rules", allocation.id);
    (is_expected && !has_rule).then(|| {
        Finding::new(Code::NetworkBroken, Severity::Critical, &subject, summary)
            .about(allocation, None)
            .with_pids(analysis.runs_in(allocation).flat_map(Run::pids))
            .caused_by("its rules were deleted, as by a reload of the firewall")
            .then_replace(allocation)
    })
}

/// The first rule for a port wins, and one for an allocation that is over leads nowhere.
fn swallowed(analysis: &Analysis, allocation: &Allocation) -> Vec<Finding> {
    let rules = analysis.observation.forwards.iter().flatten();
    let is_over = |rule: &&Forward| analysis.is_over(&rule.alloc);
    let takes_port = |rule: &&Forward| rule.ports.iter().any(|it| allocation.ports.contains(it));
    let mut by_allocation: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for rule in rules.take_while(|it| it.alloc != allocation.id).filter(takes_port).filter(is_over)
    {
        by_allocation.entry(&rule.alloc).or_default().push(rule);
    }
    let finding = |(old, rules): (&AllocId, Vec<&Forward>)| {
        let ports = allocation.ports.iter().filter(|it| rules.iter().any(|r| r.ports.contains(it)));
        let (name, old) = (&allocation.name, old.short());
        let summary = format!("port {} of {name} is forwarded to allocation {old}", list(ports));
        Finding::new(Code::NetworkBroken, Severity::Critical, &format!("{name}/{old}"), summary)
            .about(allocation, None)
            .with_pids(analysis.runs_in(allocation).flat_map(Run::pids))
            .caused_by(format!("allocation {old} is over, and its firewall rules were not deleted"))
            .seen(["a new allocation does not help, and opsctl changes no rule; run:".to_owned()])
            .seen(rules.iter().map(|rule| shell_words(&rule.deletion)))
            .then(&["doctor"])
    };
    by_allocation.into_iter().map(finding).collect()
}
