//! A task's templates.

use std::time::Duration;

use serde_json::{Value, json};

use super::encode::nanos;
use super::fields::{Fields, quote};
use super::unsupported;
use crate::model::job::{ChangeMode, Rendering, Template};
use crate::template;

pub(super) fn decode(mut fields: Fields, task: &str) -> Template {
    let data = fields.text("EmbeddedTmpl").unwrap_or_default();
    let source = fields.text("SourcePath");
    let left = fields.text("LeftDelim").unwrap_or_else(|| "{{".to_owned());
    if source.is_some() && !data.is_empty() {
        fields.error("SourcePath", "a `template` takes `data` or `source`, not both");
    }
    let destination = fields.text("DestPath").unwrap_or_default();
    if destination.is_empty() {
        fields.error("", "a `template` needs a `destination`");
    } else {
        check_destination(&fields, "DestPath", &destination, task);
    }
    let perms = fields.text("Perms").unwrap_or_else(|| "644".to_owned());
    let mode = u32::from_str_radix(&perms, 8).ok().filter(|mode| *mode <= 0o777);
    if mode.is_none() {
        fields.error("Perms", "`perms` must be octal digits, from \"000\" to \"777\"");
    }
    let env = fields.flag("Envvars").unwrap_or_default();
    let has_actions = source.is_some() || data.contains(&left);
    let rendering = has_actions.then(|| rendering(&mut fields, source, left, env));
    if let Some(Err(why)) = rendering.as_ref().map(|it| template::check(&data, &it.delimiters)) {
        fields.error("EmbeddedTmpl", format!("the template {}: {why}", quote(&destination)));
    }
    fields.finish(unsupported::TEMPLATE);
    Template { data, destination, mode: mode.unwrap_or_default(), env, rendering }
}

fn rendering(fields: &mut Fields, source: Option<String>, left: String, is_env: bool) -> Rendering {
    let signal = fields.text("ChangeSignal").and_then(|name| name.parse().ok());
    let on_change = match (fields.text("ChangeMode").as_deref(), signal) {
        (None | Some("restart"), _) => Ok(ChangeMode::Restart),
        (Some("noop"), _) => Ok(ChangeMode::Noop),
        (Some("signal"), _) if is_env => Err("a signal cannot change a task's variables"),
        (Some("signal"), Some(signal)) => Ok(ChangeMode::Signal(signal)),
        (Some("signal"), None) => Err("it needs a `change_signal`, such as SIGHUP"),
        (Some(_), _) => Err("the embedded agent knows restart, signal and noop"),
    };
    if let Err(why) = on_change {
        fields.error("ChangeMode", format!("this `change_mode` cannot be used: {why}"));
    }
    Rendering {
        source,
        delimiters: [left, fields.text("RightDelim").unwrap_or_else(|| "}}".to_owned())],
        is_strict: fields.flag("ErrMissingKey").unwrap_or_default(),
        on_change: on_change.ok().filter(|_| fields.flag("Once") != Some(true)),
        splay: fields.duration("Splay").unwrap_or(Duration::from_secs(5)),
    }
}

/// The node checks again, once it has replaced the variables.
pub(super) fn check_destination(fields: &Fields, key: &str, destination: &str, task: &str) {
    if !stays_in_bounds(destination, task) {
        fields.error(key, "`destination` must be in the task's folder or in ../alloc");
    }
}

fn stays_in_bounds(destination: &str, task: &str) -> bool {
    let mut path = vec![task];
    for step in destination.split(['/', '\\']) {
        match step {
            "" | "." => {}
            "${NOMAD_ALLOC_DIR}" => path = vec!["alloc"],
            ".." if path.is_empty() => return false,
            ".." => _ = path.pop(),
            _ => path.push(step),
        }
    }
    path.first().is_some_and(|folder| [task, "alloc"].contains(folder))
}

pub(super) fn encode(template: &Template) -> Value {
    let mut json = json!({
        "EmbeddedTmpl": template.data,
        "DestPath": template.destination,
        "Perms": format!("{:04o}", template.mode),
        "Envvars": template.env,
    });
    let Some(Rendering { source, delimiters, is_strict, on_change, splay }) = &template.rendering
    else {
        // The data is plain text, so the delimiter must be one that it does not contain.
        let longest_run = template.data.split(|c| c != '{').map(str::len).max().unwrap_or_default();
        json["LeftDelim"] = "{".repeat(longest_run.max(1) + 1).into();
        return json;
    };
    let (mode, signal) = match on_change {
        Some(ChangeMode::Restart) => ("restart", ""),
        Some(ChangeMode::Signal(signal)) => ("signal", signal.name()),
        Some(ChangeMode::Noop) | None => ("noop", ""),
    };
    json["SourcePath"] = json!(source);
    (json["LeftDelim"], json["RightDelim"]) = (json!(delimiters[0]), json!(delimiters[1]));
    (json["ChangeMode"], json["ChangeSignal"]) = (mode.into(), signal.into());
    json["ErrMissingKey"] = json!(is_strict);
    json["Once"] = on_change.is_none().into();
    json["Splay"] = nanos(*splay).into();
    json
}
