//! A task's artifacts.

use serde_json::{Value, json};

use super::encode::name;
use super::fields::Fields;
use super::{template, unsupported};
use crate::model::job::{Artifact, ArtifactMode};

const MODES: [(&str, ArtifactMode); 3] =
    [("any", ArtifactMode::Any), ("file", ArtifactMode::File), ("dir", ArtifactMode::Dir)];

pub(super) fn decode(mut fields: Fields, task: &str) -> Artifact {
    let source = fields.text("GetterSource").unwrap_or_default();
    let mode = fields.choice("GetterMode", "mode", &MODES).unwrap_or(ArtifactMode::Any);
    let name = source.split('?').next().and_then(|it| it.rsplit('/').next());
    let usual = format!("local/{}", name.filter(|_| mode == ArtifactMode::File).unwrap_or(""));
    let artifact = Artifact {
        destination: fields.text("RelativeDest").unwrap_or(usual),
        mode,
        options: fields.vars("GetterOptions"),
        headers: fields.vars("GetterHeaders"),
        skips_verification: fields.flag("GetterInsecure").unwrap_or_default(),
        source,
    };
    template::check_destination(&fields, "RelativeDest", &artifact.destination, task);
    // With a variable in it, only the node can tell. But no variable makes a web address of `git::`.
    let is_open = artifact.options.values().chain([&artifact.source]).any(|it| it.contains("${"))
        && (artifact.source.starts_with("http") || artifact.source.starts_with("${"));
    match artifact.resolve(str::to_owned) {
        Err(_) if artifact.source.is_empty() => fields.error("", "an `artifact` needs a `source`"),
        Err(why) if !is_open => fields.error("GetterSource", format!("this `artifact`: {why}")),
        _ => {}
    }
    fields.finish(unsupported::ARTIFACT);
    artifact
}

pub(super) fn encode(artifact: &Artifact) -> Value {
    json!({
        "GetterSource": artifact.source,
        "RelativeDest": artifact.destination,
        "GetterMode": name(&MODES, artifact.mode),
        "GetterOptions": artifact.options,
        "GetterHeaders": artifact.headers,
        "GetterInsecure": artifact.skips_verification,
    })
}
