//! A task's variables, and its command with each `${name}` replaced.

use std::collections::BTreeMap;

use super::job::{Group, Job, Task, Vars};

/// More than any system lets a program be started with.
const LIMIT_BYTES: usize = 8 << 20;
/// What each piece of text costs besides its length, so that a flood of empty ones counts too.
const OVERHEAD_BYTES: usize = 32;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "its command, arguments and variables exceed the limit of 8 MiB once each ${{…}} is replaced"
)]
pub(crate) struct TooLarge;

/// What the node adds to a task's own settings.
pub(crate) struct Surroundings<'a> {
    /// The task may override these.
    pub inherited: Vec<(String, String)>,
    /// It may not override these, because diagnosis reads them.
    pub identifying: Vars,
    /// A rendered template sets these. They are left for the executor, since they may be secret.
    pub deferred: Vec<String>,
    /// The value of a name such as `attr.kernel.name`.
    pub node: &'a dyn Fn(&str) -> Option<String>,
    /// Equal for two spellings of one variable's name.
    pub key: fn(&str) -> String,
}

impl Default for Surroundings<'_> {
    fn default() -> Self {
        Self {
            inherited: Vec::new(),
            identifying: Vars::new(),
            deferred: Vec::new(),
            node: &|_| None,
            key: str::to_owned,
        }
    }
}

pub(crate) struct Expanded {
    pub env: Vars,
    pub command: String,
    pub args: Vec<String>,
    pub work_dir: Option<String>,
    /// One for each template.
    pub destinations: Vec<String>,
    /// How much of the limit it took.
    pub bytes: usize,
}

pub(crate) fn expand(
    job: &Job,
    group: &Group,
    task: &Task,
    around: &Surroundings,
) -> Result<Expanded, TooLarge> {
    let mut left = LIMIT_BYTES;
    let mut expand = |text: &str, env: &Environment| {
        interpolate(text, |name| env.get(name).or_else(|| (around.node)(name)), &mut left)
    };
    let mut env = Environment { variables: BTreeMap::new(), key: around.key };
    env.set(around.identifying.clone());
    let for_meta = env.clone();
    env.set(around.inherited.clone());
    for (name, value) in job.meta_of(group, task) {
        let (name, value) = (variable_name(&name), expand(&value, &for_meta)?);
        env.set([name.to_uppercase(), name].map(|it| (format!("NOMAD_META_{it}"), value.clone())));
    }
    let templated = task.templates.iter().filter(|it| it.env && it.rendering.is_none());
    let templated: Vec<_> = templated.flat_map(|template| assignments(&template.data)).collect();
    // `env` may use what a template sets, but cannot override it.
    env.set(templated.clone());
    let own = task.env.iter().map(|(name, value)| Ok((name.clone(), expand(value, &env)?)));
    let own: Vars = own.collect::<Result<_, _>>()?;
    env.set(own);
    env.set(templated);
    for name in &around.deferred {
        env.variables.remove(&(around.key)(name));
    }
    env.set(around.identifying.clone());

    let mut expand = |text: &String| expand(text, &env);
    let destinations = task.templates.iter().map(|template| &template.destination);
    Ok(Expanded {
        command: expand(&task.command)?,
        args: task.args.iter().map(&mut expand).collect::<Result<_, _>>()?,
        work_dir: task.work_dir.as_ref().map(&mut expand).transpose()?,
        destinations: destinations.map(&mut expand).collect::<Result<_, _>>()?,
        env: env.variables.into_values().collect(),
        bytes: LIMIT_BYTES - left,
    })
}

/// Replaces each `${name}` that is among `variables`.
pub(crate) fn replace(text: &str, variables: &Vars) -> Result<String, TooLarge> {
    let as_exported =
        |name: &str| variables.get(&variable_name(name)).filter(|_| name.starts_with("NOMAD_"));
    let value_of = |name: &str| variables.get(name).or_else(|| as_exported(name)).cloned();
    interpolate(text, value_of, &mut { LIMIT_BYTES })
}

/// Where names ignore case, each keeps the spelling that was set last.
#[derive(Clone)]
struct Environment {
    variables: BTreeMap<String, (String, String)>,
    key: fn(&str) -> String,
}

impl Environment {
    fn set(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        self.variables.extend(variables.into_iter().map(|it| ((self.key)(&it.0), it)));
    }

    /// A port's label or a key of `meta` may be spelt as in the job, such as `NOMAD_PORT_admin-ui`.
    fn get(&self, name: &str) -> Option<String> {
        let find = |name: &str| self.variables.get(&(self.key)(name));
        let as_exported = || find(&variable_name(name)).filter(|_| name.starts_with("NOMAD_"));
        find(name).or_else(as_exported).map(|(_, value)| value.clone())
    }
}

pub(crate) fn variable_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_")
}

/// Replaces each `${name}` that has a value. The others may be meant for a shell, and stay.
fn interpolate(
    mut text: &str,
    value_of: impl Fn(&str) -> Option<String>,
    left: &mut usize,
) -> Result<String, TooLarge> {
    *left = left.checked_sub(OVERHEAD_BYTES).ok_or(TooLarge)?;
    let mut result = String::new();
    let mut push = |piece: &str| {
        *left = left.checked_sub(piece.len()).ok_or(TooLarge)?;
        result.push_str(piece);
        Ok(())
    };
    while let Some((before, after)) = text.split_once("${") {
        push(before)?;
        let end = after.find(['}', '$']).filter(|&end| after[end..].starts_with('}'));
        let known = end.and_then(|end| Some((value_of(&after[..end])?, &after[end + 1..])));
        let (piece, rest) = known.unwrap_or_else(|| ("${".to_owned(), after));
        push(&piece)?;
        text = rest;
    }
    push(text).map(|()| result)
}

/// The `KEY=value` lines of a template.
pub(crate) fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    lines(text).filter_map(|(_, line)| {
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        let value = value.trim();
        let bare = || value.split(" #").next().unwrap_or(value).trim_end().to_owned();
        Some((name.trim().to_owned(), unquoted(value).unwrap_or_else(bare)))
    })
}

/// The number of the first line that has no `=`, or a quote that is not closed.
pub(crate) fn first_bad_line(text: &str) -> Option<usize> {
    let is_sound = |value: &str| !value.starts_with(['"', '\'']) || unquoted(value).is_some();
    let bad =
        lines(text).find(|(_, it)| !it.split_once('=').is_some_and(|it| is_sound(it.1.trim())));
    bad.map(|(number, _)| number)
}

/// Those that are neither empty nor a comment, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn unquoted(value: &str) -> Option<String> {
    let double = serde_json::Deserializer::from_str(value).into_iter().next().and_then(Result::ok);
    double.or_else(|| Some(value.strip_prefix('\'')?.split_once('\'')?.0.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::{JobKind, Template};

    #[test]
    fn only_known_names_are_interpolated_and_only_once() {
        let value_of = |name: &str| (name == "A").then(|| "${A}é".to_owned());
        assert_eq!(
            interpolate("$A ${A} ${B} ${B:-${A}} ${", value_of, &mut 100).unwrap(),
            "$A ${A}é ${B} ${B:-${A}é} ${"
        );
    }

    #[test]
    fn a_template_overrides_env_which_may_name_a_label_as_it_is_spelt() {
        let mut task = Task::new("t", JobKind::Batch, "true", Vec::new());
        let data = "A=template".to_owned();
        task.templates.push(Template { data, env: true, ..Template::default() });
        task.meta.insert("a-b".into(), "meta".into());
        let own =
            [("A", "env"), ("B", "${A} ${NOMAD_PORT_x-y} ${NOMAD_META_a-b} ${NOMAD_PORT_x:-y}")];
        task.env = own.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let group = Group::new("g", JobKind::Batch, Vec::new());
        let identifying = [("NOMAD_PORT_x_y".to_owned(), "80".to_owned())].into();
        let around = Surroundings { identifying, ..Surroundings::default() };
        let job = Job::new("j", JobKind::Batch, Vec::new());
        let env = expand(&job, &group, &task, &around).unwrap().env;
        assert_eq!([&env["A"], &env["B"]], ["template", "template 80 meta ${NOMAD_PORT_x:-y}"]);
    }

    #[test]
    fn a_line_that_sets_nothing_is_found_and_a_byte_order_mark_is_skipped() {
        let texts = ["\u{feff}A=1\n\n# b\nC='d' # e", "A=1\nB", "A=\"b"];
        assert_eq!(texts.map(first_bad_line), [None, Some(2), Some(1)]);
        assert_eq!(assignments(texts[0]).next().unwrap().0, "A");
    }

    #[test]
    fn a_template_sets_variables_as_a_shell_would() {
        let text = "# A=0\nA=1 # one\r\nexport B = \"x\\ny\"\nC='$ #'\nnonsense\nD=\n";
        let found: Vec<_> =
            assignments(text).map(|(name, value)| format!("{name}:{value}")).collect();
        assert_eq!(found, ["A:1", "B:x\ny", "C:$ #", "D:"]);
    }
}
