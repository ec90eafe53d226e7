//! Resolves references: `var.x`, `local.y[0]`, loop variables, and names left for run time.

use std::rc::Rc;

use hcl::edit::expr::{Expression, TraversalOperator};
use hcl::edit::structure::Body;
use hcl::edit::{Decorated, Span};

use super::eval::{At, Evaluation, Evaluator, MAX_DEPTH};
use super::value::Value;
use super::{SourceError, span};

pub(super) enum Local<'a> {
    Unread(&'a Expression),
    BeingRead,
    Read(Evaluation<Rc<Value>>),
}

impl<'a> Evaluator<'a> {
    /// Locals may use each other in any order. All are read, so that an unused one is checked too.
    pub(super) fn define_locals(&mut self, file: &'a Body, errors: &mut Vec<SourceError>) {
        let bodies = || file.get_blocks("locals").map(|block| &block.body);
        for block in bodies().flat_map(Body::blocks) {
            errors.push(SourceError::new(
                block,
                format!("a local needs `=`: `{} = {{`", block.ident.as_str()),
            ));
        }
        for local in bodies().flat_map(Body::attributes) {
            if self.locals.insert(local.key.as_str(), Local::Unread(&local.value)).is_some() {
                errors.push(SourceError::new(
                    local,
                    format!("local.{} is set twice", local.key.as_str()),
                ));
            }
        }
        for local in bodies().flat_map(Body::attributes) {
            errors.extend(self.local(&local.key, local).err());
        }
    }

    pub(super) fn traverse(
        &mut self,
        whole: &Expression,
        root: &Expression,
        steps: &[Decorated<TraversalOperator>],
    ) -> Evaluation {
        let Expression::Variable(name) = root else {
            let root = self.eval(root)?;
            return self.follow(&root, steps);
        };
        let bound = self.bindings.iter().rev().find(|(bound, _)| bound == name.as_str());
        let (start, steps) = match (bound, name.as_str(), steps) {
            (Some((_, value)), ..) => (Rc::clone(value), steps),
            (None, "var" | "local", [first, rest @ ..]) => {
                let key = self.key(first)?.to_text().at(whole)?;
                let value = if name.as_str() == "var" {
                    self.variables.get(key.as_str()).cloned()
                } else {
                    self.locals.contains_key(key.as_str()).then(|| self.local(&key, whole))
                };
                let unknown =
                    || format!("{}.{} is not declared", name.as_str(), key.escape_debug());
                (value.ok_or_else(unknown).at(whole)??, rest)
            }
            (None, "var" | "local", []) => {
                return Err(format!("write {}.<name>", name.as_str())).at(whole);
            }
            (None, ..) => return self.leave_for_run_time(whole, steps),
        };
        self.follow(&start, steps)
    }

    /// As in Nomad, any other name becomes the text `${name}`, for the node to resolve.
    fn leave_for_run_time(
        &self,
        whole: &Expression,
        steps: &[Decorated<TraversalOperator>],
    ) -> Evaluation {
        let is_plain = |step: &Decorated<TraversalOperator>| match step.value() {
            TraversalOperator::Index(key) => key.is_str() || key.is_number(),
            TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_) => true,
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => false,
        };
        if !steps.iter().all(is_plain) {
            return Err("a name that is resolved at run time needs a fixed index").at(whole);
        }
        Ok(format!("${{{}}}", self.source.text.get(span(whole)).unwrap_or_default().trim()).into())
    }

    fn follow(&mut self, mut value: &Value, steps: &[Decorated<TraversalOperator>]) -> Evaluation {
        for (index, step) in steps.iter().enumerate() {
            let rest = &steps[index + 1..];
            // `.*` takes only the attributes after it into the loop; `[*]` takes every step.
            let inside = match step.value() {
                TraversalOperator::FullSplat(_) => rest.len(),
                TraversalOperator::AttrSplat(_) => rest
                    .iter()
                    .take_while(|s| matches!(s.value(), TraversalOperator::GetAttr(_)))
                    .count(),
                _ => {
                    value = value.get(&self.key(step)?).at(step)?;
                    continue;
                }
            };
            if rest.len() > MAX_DEPTH {
                return Err(format!("more than {MAX_DEPTH} steps follow a splat")).at(step);
            }
            let items = match value {
                Value::Null => &[],
                _ => value.items().unwrap_or(std::slice::from_ref(value)),
            };
            self.spend(value.size_in_bytes(), step)?;
            let list = items.iter().map(|item| self.follow(item, &rest[..inside]));
            let list = list.collect::<Evaluation>()?;
            return self.follow(&list, &rest[inside..]);
        }
        Ok(value.clone())
    }

    fn key(&mut self, step: &Decorated<TraversalOperator>) -> Evaluation {
        match step.value() {
            TraversalOperator::GetAttr(name) => Ok(name.as_str().into()),
            TraversalOperator::Index(key) => self.eval(key),
            TraversalOperator::LegacyIndex(index) => Value::number(**index as f64).at(step),
            _ => Err("a name must come before `*`").at(step),
        }
    }

    fn local(&mut self, name: &str, user: &impl Span) -> Evaluation<Rc<Value>> {
        let state =
            self.locals.get_mut(name).map(|state| std::mem::replace(state, Local::BeingRead));
        let value = match state {
            Some(Local::Read(value)) => value,
            Some(Local::Unread(expr)) => {
                // A local must not see the loop variables of the place where it is used.
                let bindings = std::mem::take(&mut self.bindings);
                let value = self.eval(expr).map(Rc::new);
                self.bindings = bindings;
                value
            }
            Some(Local::BeingRead) | None => {
                return Err(format!("local.{name} depends on itself")).at(user);
            }
        };
        if let Some(state) = self.locals.get_mut(name) {
            *state = Local::Read(value.clone());
        }
        value
    }
}
