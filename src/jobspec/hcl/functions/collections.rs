//! Functions on lists and maps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Value, ValueResult, check_size};

/// The most values that `range` returns, as in Nomad.
const MAX_RANGE: usize = 1024;

pub(super) fn call(name: &str, args: &[Value]) -> ValueResult<Option<Value>> {
    let lists = || args.iter().map(Value::items).collect::<ValueResult<Vec<_>>>();
    Ok(Some(match (name, args) {
        ("length", [Value::Map(members)]) => members.len().into(),
        ("length", [list]) => list.items()?.len().into(),
        ("keys", [map]) => map.members()?.keys().cloned().collect(),
        ("values", [map]) => map.members()?.values().cloned().collect(),
        ("lookup", [map, key, default]) => {
            map.members()?.get(&key.to_text()?).unwrap_or(default).clone()
        }
        ("merge", _) => {
            let mut merged = BTreeMap::new();
            for map in args.iter().filter(|map| **map != Value::Null) {
                merged.extend(map.members()?.clone());
            }
            Value::Map(merged)
        }
        ("zipmap", [keys, values]) => {
            let (keys, values) = (keys.items()?, values.items()?);
            if keys.len() != values.len() {
                return Err("the two lists differ in length".to_owned());
            }
            let members = keys.iter().zip(values).map(|(k, v)| Ok((k.to_text()?, v.clone())));
            Value::Map(members.collect::<ValueResult<_>>()?)
        }
        ("concat", [_, ..]) => Value::List(lists()?.concat()),
        ("setunion", [_, ..]) => Value::set(lists()?.concat()),
        ("setintersection", [first, rest @ ..]) => {
            let key = |item: &Value| item.to_json().to_string();
            let mut common = first.items()?.to_vec();
            for other in rest {
                let keys: BTreeSet<_> = other.items()?.iter().map(key).collect();
                common.retain(|item| keys.contains(&key(item)));
            }
            Value::set(common)
        }
        ("setproduct", [_, _, ..]) => match product(&lists()?)? {
            rows if args.iter().any(|it| matches!(it, Value::Set(_))) => Value::set(rows),
            rows => Value::List(rows),
        },
        ("index", [collection, key]) => collection.get(key)?.clone(),
        ("coalesce", _) => {
            args.iter().find(|arg| **arg != Value::Null).ok_or("every argument is null")?.clone()
        }
        ("coalescelist", _) => {
            let found = lists()?.into_iter().find(|list| !list.is_empty());
            Value::List(found.ok_or("every list is empty")?.to_vec())
        }
        ("compact", [list]) => {
            let present = list.items()?.iter().filter(|item| **item != Value::Null);
            let texts = present.map(Value::to_text).collect::<ValueResult<Vec<_>>>()?;
            texts.into_iter().filter(|text| !text.is_empty()).collect()
        }
        ("contains", [list, value]) => list.items()?.contains(value).into(),
        ("distinct", [list]) => {
            let mut seen = BTreeSet::new();
            let is_new = |item: &&Value| seen.insert(item.to_json().to_string());
            list.items()?.iter().filter(is_new).cloned().collect()
        }
        ("element", [list, index]) => {
            let items = list.items()?;
            let wrapped = index.to_integer()?.checked_rem_euclid(items.len() as i64);
            items[wrapped.ok_or("the list is empty")? as usize].clone()
        }
        ("flatten", [list]) => {
            let mut flat = Vec::new();
            flatten(list.items()?, &mut flat);
            Value::List(flat)
        }
        // Nomad documents this for lists, and implements it for strings.
        ("reverse", [Value::Text(text)]) => text.chars().rev().collect::<String>().into(),
        ("reverse", [list]) => list.items()?.iter().rev().cloned().collect(),
        ("slice", [list, start, end]) => {
            let part = list.items()?.get(start.to_index()?..end.to_index()?);
            Value::List(part.ok_or("the indexes are outside the list")?.to_vec())
        }
        ("sort", [list]) => {
            let mut texts =
                list.items()?.iter().map(Value::to_text).collect::<ValueResult<Vec<_>>>()?;
            texts.sort();
            texts.into_iter().collect()
        }
        ("chunklist", [list, size]) => {
            let size = Some(size.to_index()?).filter(|size| *size > 0).unwrap_or(usize::MAX);
            list.items()?.chunks(size).map(|chunk| Value::List(chunk.to_vec())).collect()
        }
        ("range", [end]) => range(0.0, end.to_number()?, None)?,
        ("range", [start, end]) => range(start.to_number()?, end.to_number()?, None)?,
        ("range", [start, end, step]) => {
            range(start.to_number()?, end.to_number()?, Some(step.to_number()?))?
        }
        _ => return Ok(None),
    }))
}

fn product(lists: &[&[Value]]) -> ValueResult<Vec<Value>> {
    let rows = lists.iter().map(|list| list.len()).fold(1, usize::saturating_mul);
    let widest = |list: &&[Value]| list.iter().map(Value::size_in_bytes).max().unwrap_or(0);
    check_size(rows.saturating_mul(lists.iter().map(widest).sum()))?;
    let row = |number: usize| {
        let mut period = rows;
        let pick = |list: &&[Value]| {
            period /= list.len();
            list[number / period % list.len()].clone()
        };
        lists.iter().map(pick).collect()
    };
    Ok((0..rows).map(row).collect())
}

fn flatten(items: &[Value], flat: &mut Vec<Value>) {
    for item in items {
        match item {
            Value::List(inner) | Value::Set(inner) => flatten(inner, flat),
            _ => flat.push(item.clone()),
        }
    }
}

fn range(start: f64, end: f64, step: Option<f64>) -> ValueResult {
    let step = step.unwrap_or(if end < start { -1.0 } else { 1.0 });
    let count = super::rounded((end - start) / step).ceil();
    if !(0.0..=MAX_RANGE as f64).contains(&count) {
        return Err(format!("the step must lead to the end within {MAX_RANGE} values"));
    }
    (0..count as u32).map(|index| Value::number(start + f64::from(index) * step)).collect()
}
