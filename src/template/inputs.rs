//! The functions that give what is outside the template, and the record of what they were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use gotmpl::{Template, TemplateError, Value};
use jiff::Timestamp;
use serde_json::json;

use super::arguments::{Outcome, exactly, integer, list, string, text, texts};
use super::{Input, LIMIT_BYTES, Limited, ServiceNames, functions, json, time};
use crate::model::digest_bits;

const DEEPEST_EXECUTION: usize = 8;

type Function = fn(&Session, &[Value]) -> Outcome;

pub(super) const ALL: &[(&str, Function)] = &[
    ("env", |session, it| texts(it).map(|[name]| string(session.variable(name).unwrap_or("")))),
    ("envOrDefault", |session, it| {
        texts(it).map(|[name, default]| string(session.variable(name).unwrap_or(default)))
    }),
    ("executeTemplate", Session::execute),
    ("file", Session::file),
    ("mustEnv", Session::required_variable),
    ("nomadService", Session::service),
    ("nomadServices", Session::services),
    ("timestamp", |session, it| timestamp(session.input.now, it)),
];

/// One rendering.
pub(super) struct Session {
    pub input: Input,
    pub template: OnceLock<Template>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    files: BTreeSet<String>,
    services: ServiceNames,
    /// The first error of one of our functions.
    failure: Option<String>,
    depth: usize,
}

pub(super) fn has_function(name: &str) -> bool {
    ALL.iter().any(|it| it.0 == name) || functions::ALL.iter().any(|it| it.0 == name)
}

pub(super) fn add_functions(template: Template, session: &Arc<Session>) -> Template {
    let template = functions::ALL.iter().fold(template, |template, &(name, function)| {
        add(template, session, name, move |_, arguments| function(arguments))
    });
    ALL.iter().fold(template, |template, &(name, function)| add(template, session, name, function))
}

fn add(
    template: Template,
    session: &Arc<Session>,
    name: &'static str,
    function: impl Fn(&Session, &[Value]) -> Outcome + Send + Sync + 'static,
) -> Template {
    // The session owns the template, which must not own it in turn.
    let session = Arc::downgrade(session);
    template.func(name, move |arguments| {
        let Some(session) = session.upgrade() else { return Ok(Value::Nil) };
        function(&session, arguments).map_err(|why| {
            let why = format!("`{name}` failed: {why}");
            TemplateError::Exec(session.notes().failure.get_or_insert(why).clone())
        })
    })
}

impl Session {
    pub(super) fn new(input: Input) -> Self {
        Self { input, template: OnceLock::new(), notes: Mutex::default() }
    }

    /// The files and the services that were asked for.
    pub(super) fn used(&self) -> (BTreeSet<String>, ServiceNames) {
        let notes = self.notes();
        (notes.files.clone(), notes.services.clone())
    }

    /// The message becomes a task's event, so it must quote nothing of a file.
    pub(super) fn explain(&self, error: &TemplateError) -> String {
        let notes = self.notes();
        match (&notes.failure, error) {
            (Some(failure), _) => failure.clone(),
            (None, TemplateError::Write) => {
                format!("its result is larger than {} MiB", LIMIT_BYTES >> 20)
            }
            (None, _) if notes.files.is_empty() => error.to_string(),
            (None, _) => "an action has failed; its message could quote a file, and is withheld. \
                          Put text in the place of `file` to see it"
                .to_owned(),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.input.variables.get(name).map(String::as_str)
    }

    fn required_variable(&self, arguments: &[Value]) -> Outcome {
        let [name] = texts(arguments)?;
        let value = self.variable(name).filter(|it| !it.is_empty());
        let name = if self.input.text.contains(name) { name } else { "the variable" };
        value.map(string).ok_or_else(|| format!("{name} is not set"))
    }

    fn file(&self, arguments: &[Value]) -> Outcome {
        let [path] = texts(arguments)?.map(str::trim);
        self.notes().files.extend((!path.is_empty()).then(|| path.to_owned()));
        Ok(string(self.input.files.get(path).map_or("", String::as_str)))
    }

    /// `"name"` or `"tag.name"`, perhaps after a number of instances and a key that chooses them.
    fn service(&self, arguments: &[Value]) -> Outcome {
        let (query, choice) = match arguments {
            [count, key, query] => (text(query)?, Some((integer(count)?, text(key)?))),
            _ => (texts::<1>(arguments)?[0], None),
        };
        let query = query.split('@').next().unwrap_or_default();
        let (tag, name) = query.rsplit_once('.').map_or((None, query), |it| (Some(it.0), it.1));
        self.notes().services.names.insert(name.to_owned());
        let named = self.input.services.iter().filter(|it| it.name == name);
        let mut found: Vec<_> =
            named.filter(|it| tag.is_none_or(|tag| it.tags.iter().any(|it| it == tag))).collect();
        if let Some((count, key)) = choice {
            // A key keeps its instances while others come and go.
            found.sort_by_cached_key(|it| digest_bits(&format!("{key} {}", it.id)));
            found.truncate(count.try_into().unwrap_or(0));
        }
        Ok(json::record(found))
    }

    fn services(&self, arguments: &[Value]) -> Outcome {
        exactly::<0>(arguments)?;
        self.notes().services.all = true;
        let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
        for instance in &self.input.services {
            tags.entry(&instance.name).or_default().extend(&instance.tags);
        }
        Ok(list(tags.iter().map(|it| json::record(json!({"Name": it.0, "Tags": it.1})))))
    }

    fn execute(&self, arguments: &[Value]) -> Outcome {
        let (name, dot) = match arguments {
            [name, dot] => (text(name)?, dot),
            _ => (texts::<1>(arguments)?[0], &Value::Nil),
        };
        let is_shallow = self.notes().depth < DEEPEST_EXECUTION;
        let template =
            self.template.get().filter(|_| is_shallow).ok_or("it is nested too deeply")?;
        let mut text = Limited::default();
        self.notes().depth += 1;
        let done = template.execute_template_fmt(&mut text, name, dot);
        self.notes().depth -= 1;
        done.map(|()| string(text.0)).map_err(|error| self.explain(&error))
    }
}

fn timestamp(now: Timestamp, arguments: &[Value]) -> Outcome {
    let [layout] = if arguments.is_empty() { ["2006-01-02T15:04:05Z"] } else { texts(arguments)? };
    Ok(string(time::in_layout(now, layout)))
}
