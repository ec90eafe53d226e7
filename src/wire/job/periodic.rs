//! A job's schedule.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::fields::Fields;
use crate::model::job::{JobKind, Periodic};

const MAX_CRONS: usize = 100;
const MAX_CRON_BYTES: usize = 1000;

pub(super) fn decode(mut fields: Fields, kind: JobKind) -> Periodic {
    let (one, several) = (fields.text("Spec"), fields.texts("Specs"));
    let fault = match (&one, several.is_empty()) {
        _ if !kind.is_batch() => Some("only batch and sysbatch jobs can be `periodic`"),
        (Some(_), false) => Some("`periodic` takes `cron` or `crons`, not both"),
        (None, true) => Some("`periodic` needs `cron` or `crons`"),
        _ => None,
    };
    let key = if one.is_some() { "Spec" } else { "Specs" };
    let periodic = Periodic {
        crons: one.into_iter().chain(several).collect(),
        time_zone: fields.text("TimeZone").unwrap_or_else(|| "UTC".to_owned()),
        prohibit_overlap: fields.flag("ProhibitOverlap").unwrap_or_default(),
        enabled: fields.flag("Enabled").unwrap_or(true),
    };
    fields.choice("SpecType", "SpecType", &[("cron", ())]);
    let crons = &periodic.crons;
    if let Some(fault) = fault {
        fields.error("", fault);
    } else if crons.len() > MAX_CRONS || crons.iter().any(|it| it.len() > MAX_CRON_BYTES) {
        fields
            .error(key, format!("the limit is {MAX_CRONS} expressions of {MAX_CRON_BYTES} bytes"));
    } else if let Err(why) = periodic.zone() {
        fields.error("TimeZone", why);
    } else if let Err(why) = periodic.next_after(Timestamp::UNIX_EPOCH) {
        fields.error(key, why);
    }
    fields.finish(&[]);
    periodic
}

pub(super) fn encode(periodic: &Periodic) -> Value {
    let (one, several) = match &periodic.crons[..] {
        [only] => (only.as_str(), None),
        several => ("", Some(several)),
    };
    json!({
        "Enabled": periodic.enabled,
        "Spec": one,
        "Specs": several,
        "SpecType": "cron",
        "ProhibitOverlap": periodic.prohibit_overlap,
        "TimeZone": periodic.time_zone,
    })
}
