//! Reads one JSON object of a job and tracks which keys were read, so that none is dropped
//! silently.
//!
//! As in Nomad, keys match in any case, and `null` or `""` means that a value is not set. A bad
//! value is recorded and reads as unset, so that one pass finds every problem.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use super::unsupported::{self, Unsupported};
use super::{JobProblem, Level, MAX_NAME_BYTES};
use crate::model::job::Vars;

/// The most errors, and the most warnings, to report. More would only bury the first ones.
const MAX_PROBLEMS: usize = 50;
/// The most ports, templates or constraints in one block.
const MAX_BLOCKS: usize = 1000;

pub(super) struct Fields<'a> {
    unread: Vec<(&'a str, &'a Value)>,
    path: String,
    place: String,
    problems: &'a RefCell<Vec<JobProblem>>,
}

impl<'a> Fields<'a> {
    pub(super) fn root(json: &'a Value, problems: &'a RefCell<Vec<JobProblem>>) -> Option<Self> {
        let outside = Self { unread: vec![], path: String::new(), place: String::new(), problems };
        outside.enter("", json)
    }

    pub(super) fn error(&self, key: &str, message: impl Into<String>) {
        self.report(Level::Error, key, message.into());
    }

    pub(super) fn warn(&self, key: &str, message: impl Into<String>) {
        self.report(Level::Warning, key, message.into());
    }

    pub(super) fn take(&mut self, key: &str) -> Option<&'a Value> {
        let index = self.unread.iter().position(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(self.unread.remove(index).1).filter(|value| !value.is_null())
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        let value = self.take(key)?;
        self.as_text(key, value).filter(|text| !text.is_empty())
    }

    pub(super) fn texts(&mut self, key: &str) -> Vec<String> {
        self.items(key).iter().filter_map(|item| self.as_text(key, item)).collect()
    }

    pub(super) fn vars(&mut self, key: &str) -> Vars {
        let Some(object) = self.object(key) else { return Vars::new() };
        let entries = object.unread.iter().filter_map(|&(name, value)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                object.error(name, format!("{} cannot name a variable", quote(name)));
            }
            Some((name.to_owned(), object.as_text(name, value)?))
        });
        entries.collect()
    }

    pub(super) fn flag(&mut self, key: &str) -> Option<bool> {
        let value = self.take(key)?;
        let expected =
            if value.is_string() { "true or false, without quotes" } else { "true or false" };
        value.as_bool().or_else(|| self.mistyped(key, expected))
    }

    /// `word` is the setting's name in a job file.
    pub(super) fn number<N>(&mut self, key: &str, word: &str, range: RangeInclusive<N>) -> Option<N>
    where
        N: TryFrom<i64> + PartialOrd + Display,
    {
        let value = self.take(key)?;
        let number = value.as_i64().and_then(|number| N::try_from(number).ok());
        number.filter(|number| range.contains(number)).or_else(|| {
            let (low, high) = (range.start(), range.end());
            let quotes = if value.is_string() { ", without quotes" } else { "" };
            self.error(
                key,
                format!("`{word}` must be a whole number from {low} to {high}{quotes}"),
            );
            None
        })
    }

    pub(super) fn duration(&mut self, key: &str) -> Option<Duration> {
        let nanos = self.take(key)?.as_i64().and_then(|nanos| u64::try_from(nanos).ok());
        let expected =
            "a duration that is not negative (in JSON, a number of nanoseconds without quotes)";
        nanos.map(Duration::from_nanos).or_else(|| self.mistyped(key, expected))
    }

    pub(super) fn choice<T: Copy>(
        &mut self,
        key: &str,
        word: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let given = self.text(key)?;
        self.choose(key, word, &given, choices)
    }

    pub(super) fn choose<T: Copy>(
        &self,
        key: &str,
        word: &str,
        given: &str,
        choices: &[(&str, T)],
    ) -> Option<T> {
        let found = choices.iter().find(|(name, _)| *name == given);
        if found.is_none() {
            let names = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            self.error(key, format!("`{word}` cannot be {}; use one of: {names}", quote(given)));
        }
        found.map(|(_, choice)| *choice)
    }

    pub(super) fn object(&mut self, key: &str) -> Option<Fields<'a>> {
        let value = self.take(key)?;
        self.enter(key, value)
    }

    pub(super) fn objects(&mut self, key: &str) -> Vec<Fields<'a>> {
        let items = self.items(key);
        if items.len() > MAX_BLOCKS {
            self.error(
                key,
                format!("{key} has {} entries; the limit is {MAX_BLOCKS}", items.len()),
            );
        }
        let items = items.iter().take(MAX_BLOCKS).enumerate();
        items.filter_map(|(index, item)| self.enter(&format!("{key}/{index}"), item)).collect()
    }

    /// From one to `limit` objects, each with a `Name` of its own.
    pub(super) fn named(
        &mut self,
        key: &str,
        noun: &str,
        limit: usize,
    ) -> Vec<(String, Fields<'a>)> {
        let objects = self.objects(key);
        if objects.is_empty() {
            self.error(key, format!("at least one {noun} is needed"));
        } else if objects.len() > limit {
            self.error(key, format!("there are {} {noun}s; the limit is {limit}", objects.len()));
            return Vec::new();
        }
        let mut seen = BTreeSet::new();
        let name = |mut object: Fields<'a>| {
            let name = object.text("Name").unwrap_or_default();
            object.check_name("Name", noun, &name);
            if !seen.insert(name.clone()) {
                object.error("Name", format!("there are two {noun}s named {}", quote(&name)));
            }
            let comma = if object.place.is_empty() { "" } else { ", " };
            object.place = format!("{}{comma}{noun} {}", object.place, quote(&name));
            (name, object)
        };
        objects.into_iter().map(name).collect()
    }

    /// Reads a block that the job can do without. If it has an error, that is only a warning which
    /// begins with `consequence`, and the result is `None`.
    pub(super) fn or_ignore<T>(
        mut self,
        consequence: &str,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        let before = self.problems.borrow().len();
        let result = read(&mut self);
        let new = self.problems.borrow_mut().split_off(before);
        let is_sound = new.iter().all(|it| it.level == Level::Warning);
        for JobProblem { level, path, message, .. } in new {
            let key = path.strip_prefix(&self.path).unwrap_or_default().trim_start_matches('/');
            match level {
                Level::Error => self.warn(key, format!("{consequence}: {message}")),
                Level::Warning => self.warn(key, message),
            }
        }
        is_sound.then_some(result)
    }

    /// Each key with each of its values, which are one text or a list of them.
    pub(super) fn pairs(&mut self, key: &str) -> Vec<(String, String)> {
        let Some(object) = self.object(key) else { return Vec::new() };
        let entries = object.unread.iter().flat_map(|&(name, value)| {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            values.iter().map(move |value| (name, value))
        });
        entries
            .filter_map(|(name, it)| Some((name.to_owned(), object.as_text(name, it)?)))
            .collect()
    }

    /// Names end up in paths, URLs and terminals.
    pub(super) fn check_name(&self, key: &str, noun: &str, name: &str) {
        let fault = if name.is_empty() {
            "be empty or missing".to_owned()
        } else if name.len() > MAX_NAME_BYTES {
            format!("be longer than {MAX_NAME_BYTES} bytes")
        } else if name == "." || name == ".." {
            format!("be {name:?}")
        } else if let Some(bad) = name.chars().find(|&c| c.is_control() || c == '/' || c == '\\') {
            format!("contain {bad:?}")
        } else {
            return;
        };
        self.error(key, format!("a {noun}'s name cannot {fault}"));
    }

    /// Reports every key that was not read, unless its value is blank.
    pub(super) fn finish(self, known: &[Unsupported]) {
        for &(key, value) in &self.unread {
            match known.iter().find(|entry| entry.key.eq_ignore_ascii_case(key)) {
                Some(entry) => {
                    if let Some((level, message)) = entry.judge(value) {
                        self.report(level, key, message);
                    }
                }
                None if unsupported::is_blank(value) => {}
                None => self.error(key, format!("{} is unknown here, or given twice", quote(key))),
            }
        }
    }

    fn items(&mut self, key: &str) -> &'a [Value] {
        let items =
            self.take(key).and_then(|v| v.as_array().or_else(|| self.mistyped(key, "a list")));
        items.map_or(&[], Vec::as_slice)
    }

    fn enter(&self, key: &str, value: &'a Value) -> Option<Fields<'a>> {
        let object = value.as_object().or_else(|| self.mistyped(key, "an object"))?;
        let unread = object.iter().map(|(key, value)| (key.as_str(), value)).collect();
        let (path, place) = (self.path_to(key), self.place.clone());
        Some(Fields { unread, path, place, problems: self.problems })
    }

    fn as_text(&self, key: &str, value: &Value) -> Option<String> {
        match value {
            Value::String(text) if text.contains('\0') => self.mistyped(key, "free of NUL bytes"),
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => self.mistyped(key, "text"),
        }
    }

    fn mistyped<T>(&self, key: &str, expected: &str) -> Option<T> {
        let subject = if key.is_empty() { "a job".to_owned() } else { quote(key) };
        self.error(key, format!("{subject} must be {expected}"));
        None
    }

    fn path_to(&self, key: &str) -> String {
        if key.is_empty() { self.path.clone() } else { format!("{}/{key}", self.path) }
    }

    fn report(&self, level: Level, key: &str, message: String) {
        let mut problems = self.problems.borrow_mut();
        let message = match problems.iter().filter(|problem| problem.level == level).count() {
            MAX_PROBLEMS => "there are more problems like these, which are not listed".to_owned(),
            count if count > MAX_PROBLEMS => return,
            _ => message,
        };
        problems.push(JobProblem {
            level,
            path: self.path_to(key),
            place: self.place.clone(),
            message,
        });
    }
}

/// The job's own text, escaped and cut to a length that fits in a message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
