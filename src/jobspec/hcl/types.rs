//! The `type` of a variable.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, ObjectKey};

use super::SourceError;
use super::eval::Evaluation;
use super::value::{Value, ValueResult};
use crate::wire::job::quote;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Any,
    Text,
    Number,
    Bool,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    pub(super) fn parse(expr: &Expression) -> Evaluation<Self> {
        let unknown = || SourceError::new(expr, "expected a type, such as string or list(number)");
        if let Expression::Variable(name) = expr {
            return match name.as_str() {
                "any" => Ok(Self::Any),
                "string" => Ok(Self::Text),
                "number" => Ok(Self::Number),
                "bool" => Ok(Self::Bool),
                _ => Err(unknown()),
            };
        }
        let call = expr.as_func_call().filter(|call| call.args.len() == 1).ok_or_else(unknown)?;
        match (call.name.name.as_str(), call.args.get(0).ok_or_else(unknown)?) {
            ("list", inner) => Ok(Self::List(Self::parse(inner)?.into())),
            ("set", inner) => Ok(Self::Set(Self::parse(inner)?.into())),
            ("map", inner) => Ok(Self::Map(Self::parse(inner)?.into())),
            ("tuple", Expression::Array(items)) => {
                items.iter().map(Self::parse).collect::<Evaluation<_>>().map(Self::Tuple)
            }
            ("object", Expression::Object(members)) => {
                let members = members.iter().map(|(key, value)| match key {
                    ObjectKey::Ident(key) => {
                        Ok((key.as_str().to_owned(), Self::parse(value.expr())?))
                    }
                    ObjectKey::Expression(_) => Err(unknown()),
                });
                members.collect::<Evaluation<_>>().map(Self::Object)
            }
            _ => Err(unknown()),
        }
    }

    /// The type of a variable that has a default and declares none.
    pub(super) fn of(default: &Value) -> Self {
        match default {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::Text(_) => Self::Text,
            Value::List(_) | Value::Set(_) => Self::List(Self::Any.into()),
            Value::Map(_) => Self::Map(Self::Any.into()),
        }
    }

    /// Whether a value on the command line is taken literally, and not parsed as an expression.
    pub(super) fn is_simple(&self) -> bool {
        matches!(self, Self::Any | Self::Text | Self::Number | Self::Bool)
    }

    pub(super) fn convert(&self, value: &Value) -> ValueResult {
        let all = |each: &Self| -> ValueResult<Vec<_>> {
            value.items()?.iter().map(|item| each.convert(item)).collect()
        };
        match self {
            _ if *value == Value::Null => Ok(Value::Null),
            Self::Any => Ok(value.clone()),
            Self::Text => value.to_text().map(Value::Text),
            Self::Number => value.to_number().map(Value::Number),
            Self::Bool => value.to_bool().map(Value::Bool),
            Self::List(each) => all(each).map(Value::List),
            Self::Set(each) => all(each).map(Value::set),
            Self::Map(each) => {
                let members =
                    value.members()?.iter().map(|(k, v)| Ok((k.clone(), each.convert(v)?)));
                members.collect::<ValueResult<_>>().map(Value::Map)
            }
            Self::Tuple(types) if types.len() == value.items()?.len() => {
                types.iter().zip(value.items()?).map(|(each, item)| each.convert(item)).collect()
            }
            Self::Tuple(types) => Err(format!("expected a list of {} elements", types.len())),
            Self::Object(types) => {
                let members = types.iter().map(|(key, each)| match value.members()?.get(key) {
                    Some(member) => Ok((key.clone(), each.convert(member)?)),
                    None => Err(format!("the attribute {} is missing", quote(key))),
                });
                members.collect::<ValueResult<_>>().map(Value::Map)
            }
        }
    }
}
