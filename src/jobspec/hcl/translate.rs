//! From a `job` block to Nomad's JSON, noting where each value came from.
//!
//! An error is recorded and the walk continues, so that one pass finds them all.

use hcl::edit::structure::{Attribute, Block, Body, Structure};
use serde_json::{Map, Value as Json, json};

use super::eval::{At, Evaluation, Evaluator};
use super::schema::{self, Kind, Schema, Setting};
use super::value::{Value, ValueResult};
use super::{MAX_ERRORS, SourceError, span};
use crate::jobspec::Offsets;
use crate::model::duration;

/// What each block takes from the evaluator's budget, so that `dynamic` cannot make millions.
const BLOCK_COST: usize = 512;

pub(super) struct Translator<'t, 'a> {
    pub evaluator: &'t mut Evaluator<'a>,
    pub offsets: &'t mut Offsets,
    pub errors: &'t mut Vec<SourceError>,
}

/// The JSON object that is being built.
struct Target<'p> {
    block: &'p str,
    schema: Schema,
    path: &'p str,
    members: Map<String, Json>,
}

/// A block as it is written, or one of those that a `dynamic` block makes.
struct Instance<'b> {
    name: &'b str,
    labels: Vec<String>,
    body: &'b Body,
    origin: &'b Block,
}

impl<'b> From<&'b Block> for Instance<'b> {
    fn from(block: &'b Block) -> Self {
        let labels = block.labels.iter().map(|label| label.as_str().to_owned()).collect();
        Self { name: block.ident.as_str(), labels, body: &block.body, origin: block }
    }
}

impl Instance<'_> {
    fn only_label(&self) -> Evaluation<&str> {
        match &self.labels[..] {
            [label] => Ok(label),
            _ => Err(format!("`{}` needs one name, in quotes", self.name)).at(self.origin),
        }
    }
}

impl Translator<'_, '_> {
    pub(super) fn job(&mut self, block: &Block) -> Json {
        let block = Instance::from(block);
        let mut job = self.object(&block, schema::JOB, "");
        match block.only_label() {
            Ok(label) => {
                job.entry("ID").or_insert(label.into());
                job.entry("Name").or_insert(label.into());
            }
            Err(error) => self.errors.push(error),
        }
        job.into()
    }

    fn object(&mut self, block: &Instance, schema: Schema, path: &str) -> Map<String, Json> {
        self.offsets.record(path, span(block.origin).start);
        let mut target = Target { block: block.name, schema, path, members: Map::new() };
        for item in block.body {
            let result = match item {
                Structure::Attribute(attribute) => self.attribute(attribute, &mut target),
                Structure::Block(block) if block.has_ident("dynamic") => {
                    self.dynamic(block, &mut target)
                }
                Structure::Block(block) => self.block(&block.into(), &mut target),
            };
            if self.errors.len() < MAX_ERRORS {
                self.errors.extend(result.err());
            }
            if self.evaluator.over_limit.is_some() {
                break;
            }
        }
        target.members
    }

    fn attribute(&mut self, attribute: &Attribute, target: &mut Target) -> Evaluation<()> {
        let name = attribute.key.as_str();
        self.evaluator.spend(name.len() + target.path.len(), attribute)?;
        let value = self.evaluator.eval(&attribute.value)?;
        let (key, json) = match target.setting(name).at(attribute)? {
            None => (name, value.to_json()),
            Some(_) if value == Value::Null => return Ok(()),
            Some(&Setting(_, key, kind)) => {
                if matches!(kind, Kind::Operator) {
                    target.insert("Operand", "operator", name.into()).at(attribute)?;
                }
                let json = convert(kind, &value).map_err(|cause| format!("`{name}`: {cause}"));
                (key, json.at(attribute)?)
            }
        };
        self.offsets.record(&format!("{}/{key}", target.path), span(attribute).start);
        target.insert(key, name, json).at(attribute)
    }

    fn block(&mut self, block: &Instance, target: &mut Target) -> Evaluation<()> {
        let name = block.name;
        self.evaluator.spend(BLOCK_COST + name.len() + target.path.len(), block.origin)?;
        let (key, kind) = match target.setting(name) {
            Ok(Some(&Setting(_, key, kind))) => (key, kind),
            Ok(None) => (name, Kind::Many(schema::ANY)),
            Err(unknown) => {
                // Nomad may know this block, and then needs the files that it reads.
                self.object(block, schema::ANY, "/?");
                return Err(unknown).at(block.origin);
            }
        };
        let takes_no_label = match kind {
            Kind::One(schema) | Kind::Many(schema) => !schema.open,
            _ => matches!(kind, Kind::Free),
        };
        if takes_no_label && !block.labels.is_empty() {
            return Err(format!("`{name}` takes no name")).at(block.origin);
        }
        let path = format!("{}/{key}", target.path);
        self.offsets.record(&path, span(block.origin).start);
        let index = target.members.get(key).and_then(Json::as_array).map_or(0, Vec::len);
        let item_path = format!("{path}/{index}");
        let item = match kind {
            Kind::Free | Kind::One(_) => {
                let schema = if let Kind::One(schema) = kind { schema } else { schema::ANY };
                let object = self.object(block, schema, &path);
                return target.insert(key, name, object.into()).at(block.origin);
            }
            Kind::Many(schema) => self.object(block, schema, &item_path).into(),
            Kind::Named(schema, label_key) => self.named(block, schema, label_key, &item_path)?,
            Kind::LoneTask => {
                self.offsets.record(&item_path, span(block.origin).start);
                let task =
                    self.named(block, schema::TASK, "Name", &format!("{item_path}/Tasks/0"))?;
                json!({"Name": block.only_label()?, "Tasks": [task]})
            }
            _ => {
                return Err(format!("write `{name} = ...`, not a block")).at(block.origin);
            }
        };
        let list = target.members.entry(key).or_insert(json!([])).as_array_mut();
        list.ok_or_else(|| twice(name)).at(block.origin)?.push(item);
        Ok(())
    }

    fn named(
        &mut self,
        block: &Instance,
        schema: Schema,
        key: &str,
        path: &str,
    ) -> Evaluation<Json> {
        let mut object = self.object(block, schema, path);
        object.insert(key.to_owned(), block.only_label()?.into());
        Ok(object.into())
    }

    fn dynamic(&mut self, block: &Block, target: &mut Target) -> Evaluation<()> {
        let argument = |key| block.body.get_attribute(key).map(|attribute| &attribute.value);
        let (labels, iterator) = (argument("labels"), argument("iterator"));
        let parts = 2 + usize::from(labels.is_some()) + usize::from(iterator.is_some());
        let content = block.body.get_blocks("content").next().filter(|_| block.body.len() == parts);
        let ([name], Some(collection), Some(content)) =
            (&block.labels[..], argument("for_each"), content)
        else {
            let message = "`dynamic \"name\"` holds `for_each`, one `content` block, and perhaps \
                           `iterator` and `labels`";
            return Err(message).at(block);
        };
        let iterator = match iterator {
            Some(expr) => expr.as_variable().ok_or("expected a name").at(expr)?,
            None => name.as_str(),
        };
        for (key, value) in self.evaluator.eval(collection)?.into_entries().at(collection)? {
            let entry = [("key".to_owned(), key), ("value".to_owned(), value)];
            self.evaluator.bind(iterator, Value::Map(entry.into()));
            let labels = labels.map_or(Ok(Vec::new()), |expr| {
                self.evaluator.eval(expr).and_then(|labels| texts(&labels).at(expr))
            });
            let result = labels.and_then(|labels| {
                self.block(&Instance { name, labels, body: &content.body, origin: block }, target)
            });
            self.evaluator.unbind();
            result?;
        }
        Ok(())
    }
}

impl Target<'_> {
    /// `None` for a name that an open block passes through.
    fn setting(&self, name: &str) -> ValueResult<Option<&'static Setting>> {
        let settings = self.schema.settings;
        let found = settings.iter().find(|setting| setting.0 == name);
        if found.is_some() || self.schema.open {
            return Ok(found);
        }
        let is_close = |known: &&str| {
            name.len().abs_diff(known.len()) <= 2 && strsim::osa_distance(known, name) <= 2
        };
        let close = settings.iter().map(|setting| setting.0).find(is_close);
        let hint = close.map(|close| format!("; did you mean `{close}`?")).unwrap_or_default();
        Err(format!("`{name}` is not a setting of `{}`{hint}", self.block))
    }

    fn insert(&mut self, key: &str, name: &str, json: Json) -> ValueResult<()> {
        self.members.insert(key.to_owned(), json).map_or(Ok(()), |_| Err(twice(name)))
    }
}

fn twice(name: &str) -> String {
    format!("`{name}` is set twice")
}

fn texts(list: &Value) -> ValueResult<Vec<String>> {
    list.items()?.iter().map(Value::to_text).collect()
}

fn convert(kind: Kind, value: &Value) -> ValueResult<Json> {
    Ok(match kind {
        Kind::Text | Kind::Operator => value.to_text()?.into(),
        Kind::Texts => texts(value)?.into(),
        Kind::Number => value.to_integer()?.into(),
        Kind::Flag => value.to_bool()?.into(),
        Kind::LenientDuration if value.to_integer().is_ok() => value.to_integer()?.into(),
        // Nomad takes a bare number for nanoseconds, which nobody means.
        Kind::Duration | Kind::LenientDuration => {
            let duration = duration::parse(&value.to_text()?).map_err(|cause| cause.to_string())?;
            json!(duration.as_nanos() as u64)
        }
        Kind::Free => value.members().map(|_| value.to_json())?,
        Kind::One(_) | Kind::Many(_) | Kind::Named(..) | Kind::LoneTask => {
            return Err("this is a block: leave out the `=`".to_owned());
        }
    })
}
