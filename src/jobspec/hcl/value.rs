//! HCL's values, and its implicit conversions.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::wire::job::quote;

/// Above this, an `f64` cannot hold every whole number.
const MAX_EXACT: f64 = 9_007_199_254_740_991.0;

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(super) enum Value {
    Null,
    Bool(bool),
    /// Always within `MAX_EXACT`: see [`Value::number`].
    Number(f64),
    Text(String),
    List(Vec<Value>),
    /// Sorted and without repeats. Unlike a list's, its keys are its members.
    Set(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

/// The error is only a message. The caller adds the line.
pub(super) type ValueResult<T = Value> = Result<T, String>;

impl Value {
    pub(super) fn number(number: f64) -> ValueResult {
        if number.abs() <= MAX_EXACT {
            // Adding zero turns -0 into 0.
            Ok(Self::Number(number + 0.0))
        } else {
            Err("this number is too large to be kept exactly; put it in quotes".to_owned())
        }
    }

    pub(super) fn set(mut members: Vec<Value>) -> Self {
        members.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        members.dedup();
        Self::Set(members)
    }

    pub(super) fn to_text(&self) -> ValueResult<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Bool(flag) => Ok(flag.to_string()),
            Self::Number(number) => Ok(rounded(*number).to_string()),
            _ => Err(self.is_not("a string")),
        }
    }

    pub(super) fn to_number(&self) -> ValueResult<f64> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.parse().ok().filter(|number: &f64| number.abs() <= MAX_EXACT),
            _ => None,
        };
        number.ok_or_else(|| self.is_not("a number"))
    }

    pub(super) fn to_integer(&self) -> ValueResult<i64> {
        let number = rounded(self.to_number()?);
        if number.fract() == 0.0 { Ok(number as i64) } else { Err(self.is_not("a whole number")) }
    }

    pub(super) fn to_index(&self) -> ValueResult<usize> {
        usize::try_from(self.to_integer()?).map_err(|_| self.is_not("a number from 0 up"))
    }

    pub(super) fn to_bool(&self) -> ValueResult<bool> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Text(text) if text == "true" || text == "1" => Ok(true),
            Self::Text(text) if text == "false" || text == "0" => Ok(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    pub(super) fn items(&self) -> ValueResult<&[Value]> {
        match self {
            Self::List(items) | Self::Set(items) => Ok(items),
            _ => Err(self.is_not("a list")),
        }
    }

    pub(super) fn members(&self) -> ValueResult<&BTreeMap<String, Value>> {
        match self {
            Self::Map(members) => Ok(members),
            _ => Err(self.is_not("a map")),
        }
    }

    /// The keys and values that a loop visits.
    pub(super) fn into_entries(self) -> ValueResult<Vec<(Value, Value)>> {
        match self {
            Self::List(items) => Ok((0_usize..).map(Value::from).zip(items).collect()),
            Self::Set(items) => Ok(items.into_iter().map(|item| (item.clone(), item)).collect()),
            Self::Map(members) => Ok(members.into_iter().map(|(k, v)| (k.into(), v)).collect()),
            other => Err(other.is_not("a list or a map")),
        }
    }

    pub(super) fn get(&self, key: &Value) -> ValueResult<&Value> {
        let found = match self {
            Self::Map(members) => members.get(&key.to_text()?),
            Self::List(items) => items.get(key.to_index()?),
            _ => return Err(self.is_not("a list or a map")),
        };
        found.ok_or_else(|| {
            format!("there is no element {}", quote(&key.to_text().unwrap_or_default()))
        })
    }

    /// Roughly the bytes that the value takes up.
    pub(super) fn size_in_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::List(items) | Self::Set(items) => items.iter().map(Self::size_in_bytes).sum(),
                Self::Map(members) => {
                    members.iter().map(|(k, v)| k.len() + v.size_in_bytes()).sum()
                }
                _ => 0,
            }
    }

    pub(super) fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => self.to_integer().map_or(rounded(*number).into(), Json::from),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) | Self::Set(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(members) => members.iter().map(|(k, v)| (k.clone(), v.to_json())).collect(),
        }
    }

    pub(super) fn from_json(json: Json) -> ValueResult {
        Ok(match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => Self::number(number.as_f64().unwrap_or(f64::NAN))?,
            Json::String(text) => text.into(),
            Json::Array(items) => {
                items.into_iter().map(Self::from_json).collect::<ValueResult>()?
            }
            Json::Object(members) => {
                let members = members.into_iter().map(|(k, v)| Ok((k, Self::from_json(v)?)));
                Self::Map(members.collect::<ValueResult<_>>()?)
            }
        })
    }

    pub(super) fn is_not(&self, expected: &str) -> String {
        let found = match self {
            Self::Null => "null".to_owned(),
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            // A name that was left for run time is most often a string without its quotes.
            Self::Text(text) if text.starts_with("${") => {
                format!("{}, which has no value while the file is read", quote(text))
            }
            Self::Text(text) => quote(text),
            Self::List(_) => "a list".to_owned(),
            Self::Set(_) => "a set".to_owned(),
            Self::Map(_) => "a map".to_owned(),
        };
        format!("expected {expected}, found {found}")
    }
}

/// Rounds to 15 significant digits. Nomad computes with 512 bits, so its 0.1 * 30 is exactly 3.
pub(super) fn rounded(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Number(count as f64)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
