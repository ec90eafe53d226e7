//! The terminal. Results go to stdout and all else to stderr. It prints only [`Text`], so every
//! string that it is given is escaped.
//!
//! Write errors are ignored: a reader such as `head` may leave early, and the exit code must
//! still tell the result.

use std::io::{self, IsTerminal, Write};

use crossterm::style::Color;
use opsctl::model::Problem;
use serde::Serialize;

use super::document::Document;
use super::{CommandResult, Exit, Failure, Text};

#[derive(Clone, Copy)]
pub(super) struct Console {
    pub json: bool,
    colour: bool,
}

impl Console {
    pub(super) fn new(json: bool) -> Self {
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { json, colour: !unwanted && io::stdout().is_terminal() }
    }

    pub(super) fn without_colour(self) -> Self {
        Self { colour: false, ..self }
    }

    /// Prints a result and a line break.
    pub(super) fn say(&self, text: impl Into<Text>) {
        let _ = writeln!(io::stdout().lock(), "{}", text.into().as_str());
    }

    /// Prints progress or a warning, and a line break.
    pub(super) fn note(&self, text: impl Into<Text>) {
        let _ = writeln!(io::stderr().lock(), "{}", text.into().as_str());
    }

    /// As [`Self::say`], for text that the JSON document replaces.
    pub(super) fn narrate(&self, text: impl Into<Text>) {
        if !self.json {
            self.say(text);
        }
    }

    /// Ends a command. With `--json` it prints the document, which then holds any failure.
    pub(super) fn conclude(
        &self,
        mut document: Document<impl Serialize>,
        result: CommandResult,
    ) -> CommandResult {
        if !self.json {
            return result;
        }
        let exit = result.unwrap_or_else(|failure| {
            document.error = Some(failure.problem);
            failure.exit
        });
        self.say(Text::json(&document));
        Ok(exit)
    }

    /// Ends a command whose result is either this document or this text.
    pub(super) fn finish(
        &self,
        mut document: Document<impl Serialize>,
        result: Result<impl Into<Text>, Failure>,
    ) -> CommandResult {
        document.complete &= !result.as_ref().is_err_and(|failure| failure.exit == Exit::Blind);
        self.conclude(document, result.map(|text| self.narrate(text)).map(|()| Exit::Ok))
    }

    /// Reports a command that failed before it had anything else to say.
    pub(super) fn failure(&self, Failure { exit, problem }: Failure) -> Exit {
        if self.json {
            let mut document = Document::about(None, ());
            (document.complete, document.error) = (false, Some(problem));
            self.say(Text::json(&document));
        } else {
            self.problem(&problem);
        }
        exit
    }

    /// A message keeps its line breaks. Its later lines are indented, since they may be others'
    /// text, which must not pass for a hint or a verdict.
    pub(super) fn problem(&self, problem: &Problem) {
        let mut lines = problem.message.lines();
        self.note(format!("error: {}", lines.next().unwrap_or_default()));
        lines.for_each(|line| self.note(format!("  {}", line.strip_prefix("  ").unwrap_or(line))));
        self.note(format!("hint: {}", problem.hint));
    }

    /// `None`: there is no terminal to ask on. Anything but a yes is a no.
    pub(super) fn ask(&self, question: &str) -> Option<bool> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return None;
        }
        let _ = write!(io::stderr(), "{} [y/N] ", Text::from(question).as_str());
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).ok()?;
        Some(matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes"))
    }

    /// In bold colour where that is wanted.
    pub(super) fn paint(&self, text: &str, colour: Color) -> Text {
        if self.colour { Text::bold(text, colour) } else { text.into() }
    }
}

/// A table's cell that `awk` can count even if it is empty.
pub(super) fn or_dash(cell: impl Into<Option<String>>) -> String {
    cell.into().filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}
