//! A container engine that is needed, and does not answer or cannot run.
//!
//! Nomad goes on calling its driver healthy for minutes.

use super::frozen;
use crate::attribute::reading::{engine_daemons, has_container_tasks};
use crate::attribute::{Analysis, Run};
use crate::model::{Code, Engine, EngineAnswer, EngineKind, Finding, Severity, Unchecked};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let needed = analysis.observation.engines.iter().filter(|it| is_needed(analysis, it));
    needed.filter_map(|engine| finding(analysis, engine)).collect()
}

fn is_needed(analysis: &Analysis, engine: &Engine) -> bool {
    let is_on_it = |run: &Run| run.container.as_ref().is_some_and(|it| it.engine == engine.kind);
    has_container_tasks(&analysis.observation, engine.kind)
        || analysis.attribution.runs.iter().any(is_on_it)
}

fn finding(analysis: &Analysis, Engine { kind, socket, answer }: &Engine) -> Option<Finding> {
    let mut daemons = engine_daemons(&analysis.observation, *kind);
    let halted = daemons.find(|it| it.is_frozen());
    let (summary, failure) = match (answer, halted) {
        (EngineAnswer::Failed(why), _) => {
            (format!("{kind} does not answer at {socket}"), Some(why))
        }
        (_, Some(it)) => (format!("{kind}'s {} is frozen", it.name), None),
        _ => return None,
    };
    let finding = Finding::new(Code::EngineDown, Severity::Critical, socket, summary)
        .seen(failure.cloned())
        .seen(["until it is back, Nomad can neither start nor stop a container".to_owned()]);
    let Some(daemon) = halted else {
        let caveat = (*kind == EngineKind::Docker).then(|| {
            "without live-restore, Docker stops every container when it starts".to_owned()
        });
        let advice = "start it, or look at its log; if it listens elsewhere, pass --engine";
        return Some(finding.seen([advice.to_owned()]).seen(caveat).then(&["doctor"]));
    };
    let finding = finding
        .with_pids([daemon.pid()])
        .seen([frozen::state(analysis, daemon)])
        .seen(daemon.frozen_by().is_none().then(|| frozen::resume(analysis, daemon)));
    Some(frozen::with_cause(finding, daemon).then_explain(daemon.pid()))
}

/// What the engines that have not answered leave open.
pub(super) fn unchecked(analysis: &Analysis) -> impl Iterator<Item = Unchecked> {
    analysis.observation.engines.iter().filter_map(|engine| {
        let (EngineAnswer::Failed(why) | EngineAnswer::Unknown(why)) = &engine.answer else {
            return None;
        };
        let entry =
            Unchecked::gap(format!("the names and ports of {}'s containers", engine.kind), why);
        Some(Unchecked { in_scope: is_needed(analysis, engine), ..entry })
    })
}
