//! The list of incidents, the worst first, and of what could not be checked.

use std::time::Duration;

use opsctl::diagnose::{Incident, Report};

use super::allocations::home;
use crate::ui::outline::{Alert, Key, Outline, Row};
use crate::ui::theme::Tone;

pub(super) fn outline(report: &Report, allocations: &Outline) -> Outline {
    let mut outline = Outline::default();
    for (place, Incident { headline, findings }) in (0..).zip(report.entries()) {
        outline.entry(Key::incident(headline), || Row {
            link: Some(allocations.rows[home(allocations, headline)].key.clone()),
            name: headline.summary.clone(),
            title: headline.id.to_string(),
            status: headline.severity.to_string(),
            tone: headline.severity.into(),
            alert: Alert::of(findings),
            age: (findings.iter().filter_map(|it| it.began).min())
                .map(|began| report.observation().since(began))
                .or(headline.age_seconds.map(Duration::from_secs)),
            order: (String::new(), place),
            ..Row::default()
        });
    }
    let error = report.error.iter().map(|it| ("the agent", it.message.clone(), it.hint.clone()));
    let gaps = report.unchecked.iter().filter(|gap| gap.in_scope);
    let gaps = gaps.map(|gap| (&*gap.what, format!("{}: {}", gap.what, gap.reason), String::new()));
    for (what, name, hint) in error.chain(gaps) {
        outline.entry(Key::Gap(what.to_owned()), || Row {
            name,
            note: hint,
            title: what.to_owned(),
            status: "unchecked".to_owned(),
            tone: Tone::Unknown,
            order: (String::new(), u64::MAX),
            is_fleeting: true,
            ..Row::default()
        });
    }
    outline
}
