//! Go's template language, with the functions that Nomad's templates have.
//!
//! Rendering reads nothing: it is given the files that it asked for last time. A template can ask
//! for any amount of time or memory, so the agent has `opsctl render` do it in another process.

mod arguments;
mod functions;
mod inputs;
mod json;
#[cfg(test)]
mod tests;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use gotmpl::parse::{Expr, ListNode, Node, Parser, PipeNode};
use gotmpl::{MissingKey, Template, Value};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::inputs::Session;
use crate::model::job::Vars;

/// The most that one template may produce.
pub(crate) const LIMIT_BYTES: usize = 2 << 20;

const BUILT_IN: [&str; 19] = [
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or",
    "print", "printf", "println", "slice", "urlquery",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    pub text: String,
    pub delimiters: [String; 2],
    /// A key that a map lacks is an error.
    pub is_strict: bool,
    pub variables: Vars,
    pub now: Timestamp,
    /// By the path that the template names. One that is missing reads as empty.
    pub files: BTreeMap<String, String>,
    pub services: Vec<ServiceInstance>,
}

/// What `nomadService` gives for each allocation that offers a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ServiceInstance {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub node: String,
    pub address: String,
    pub port: u16,
    pub datacenter: String,
    pub tags: Vec<String>,
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(rename = "AllocID")]
    pub alloc_id: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    /// It counts only if the input had all of `files`.
    pub text: Result<String, String>,
    pub files: BTreeSet<String>,
    pub services: ServiceNames,
}

/// The services that a template has asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceNames {
    names: BTreeSet<String>,
    all: bool,
}

impl ServiceNames {
    pub(crate) fn among(&self, services: &[ServiceInstance]) -> Vec<ServiceInstance> {
        services.iter().filter(|it| self.all || self.names.contains(&it.name)).cloned().collect()
    }
}

/// Says why a template can never be rendered, if that can be told without running it.
pub(crate) fn check(text: &str, delimiters: &[String; 2]) -> Result<(), String> {
    let is_missing =
        |name: &&String| !BUILT_IN.contains(&name.as_str()) && !inputs::has_function(name);
    functions_used(text, delimiters)?
        .iter()
        .find(is_missing)
        .map_or(Ok(()), |it| Err(why_missing(it)))
}

pub fn render(input: Input) -> Output {
    let session = Arc::new(Session::new(input));
    let Input { text, delimiters, is_strict, .. } = &session.input;
    let missing = if *is_strict { MissingKey::Error } else { MissingKey::Invalid };
    let template = inputs::add_functions(Template::new("").missing_key(missing), &session);
    let text = check(text, delimiters).and_then(|()| {
        let template = template.delims(&delimiters[0], &delimiters[1]).parse(text);
        let template = template.map_err(|error| error.to_string())?;
        let mut text = Limited::default();
        let done = session.template.get_or_init(|| template).execute_fmt(&mut text, &Value::Nil);
        done.map(|()| text.0).map_err(|error| session.explain(&error))
    });
    let (files, services) = session.used();
    Output { text, files, services }
}

/// Go refuses an unknown function before it renders anything, also in a branch that is not taken.
fn functions_used(text: &str, [left, right]: &[String; 2]) -> Result<BTreeSet<String>, String> {
    let parsed = Parser::new(text, left, right).and_then(Parser::parse);
    let (root, defined) = parsed.map_err(|error| error.to_string())?;
    let mut names = BTreeSet::new();
    defined.iter().map(|it| &it.body).chain([&root]).for_each(|it| functions_in(it, &mut names));
    Ok(names.into_iter().map(Into::into).collect())
}

fn why_missing(name: &str) -> String {
    let needs = match name {
        "key" | "keyExists" | "keyOrDefault" | "ls" | "safeLs" | "tree" | "safeTree" | "node"
        | "nodes" | "datacenters" | "connect" | "caRoots" | "caLeaf" => "Consul",
        "service" | "services" => return format!("`{name}` needs Consul; use `nomadService`"),
        "secret" | "secrets" | "pkiCert" => "Vault",
        _ if name.starts_with("nomadVar") => "Nomad's variables",
        _ => return format!("the embedded agent has no template function `{name}`"),
    };
    format!("`{name}` needs {needs}; use `file`, or run the job on Nomad with opsctl's driver")
}

fn functions_in<'a>(list: &'a ListNode, names: &mut BTreeSet<&'a str>) {
    for node in &list.nodes {
        match node {
            Node::List(inner) => functions_in(inner, names),
            Node::Define(define) => functions_in(&define.body, names),
            Node::Action(action) => functions_in_pipe(&action.pipe, names),
            Node::Template(call) => call.pipe.iter().for_each(|it| functions_in_pipe(it, names)),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                functions_in_pipe(&branch.pipe, names);
                [&branch.body]
                    .into_iter()
                    .chain(&branch.else_body)
                    .for_each(|it| functions_in(it, names));
            }
            Node::Text(_) | Node::Break(_) | Node::Continue(_) => {}
        }
    }
}

fn functions_in_pipe<'a>(pipe: &'a PipeNode, names: &mut BTreeSet<&'a str>) {
    for mut argument in pipe.commands.iter().flat_map(|command| &command.args) {
        while let Expr::Chain(_, inner, _) = argument {
            argument = inner;
        }
        match argument {
            Expr::Identifier(_, name) => _ = names.insert(name),
            Expr::Pipe(_, inner) => functions_in_pipe(inner, names),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Limited(String);

impl fmt::Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = self.0.len() + text.len() <= LIMIT_BYTES;
        fits.then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}
