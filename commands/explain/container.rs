//! The processes that a container's name or a forwarded port stands for.

use opsctl::attribute::{Analysis, Run};
use opsctl::diagnose::Report;
use opsctl::model::text::list;
use opsctl::model::{Pid, Process};

use crate::commands::Failure;

/// `None`: too little can be seen to tell whether there is such a container.
pub(super) fn main_process(report: &Report, text: &str) -> Result<Option<Pid>, Failure> {
    match report.observation().containers_called(text)[..] {
        [] if !report.is_complete() => Ok(None),
        [] => Err(Failure::usage(
            format!("no container {text:?} runs on an engine of this agent"),
            "give its whole name, or the start of its id",
        )),
        [(_, main)] => Ok(Some(main)),
        ref several => Err(Failure::usage(
            format!("{text:?} could mean {}", list(several.iter().map(|(id, _)| id.short()))),
            "give more of its id",
        )),
    }
}

/// The main processes that an engine or a firewall rule sends this port of the host to.
pub(super) fn behind(analysis: &Analysis, port: u16) -> Vec<(&Process, Vec<String>)> {
    let holder = |run: &Run| {
        let published = run.container.iter().flat_map(|container| container.ports());
        let published = published.filter(|it| it.number() == port);
        let published = published.map(|it| format!("is published on {} ({it})", it.address));
        let alloc = &run.task.as_ref()?.alloc;
        let mut rules = analysis.observation.forwards.iter().flatten();
        let is_forwarded = rules.any(|it| it.alloc == *alloc && it.ports.contains(&port));
        let forwarded =
            is_forwarded.then(|| format!("a firewall rule forwards port {port} to its allocation"));
        let holds: Vec<_> = published.chain(forwarded).collect();
        Some((analysis.process(run.main?)?, holds)).filter(|(_, holds)| !holds.is_empty())
    };
    analysis.attribution.runs.iter().filter_map(holder).collect()
}
