//! The terminal. Results go to stdout and all else to stderr.
//!
//! Write errors are ignored: a reader such as `head` may leave early, and the exit code must
//! still tell the result.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use comfy_table::{ContentArrangement, Table};
use crossterm::style::{Color, Stylize};
use indicatif::ProgressBar;
use opsctl::model::Problem;
use opsctl::model::text::{printable, printable_json};
use serde::Serialize;

use super::document::Document;
use super::{CommandResult, Exit, Failure};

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

    /// Prints a result and a line break. Others' text in it must already be `printable`.
    pub(super) fn say(&self, text: impl Display) {
        let _ = writeln!(io::stdout().lock(), "{text}");
    }

    /// Prints one line of progress or warning.
    pub(super) fn note(&self, text: impl Display) {
        let _ = writeln!(io::stderr().lock(), "{}", printable(&text.to_string()));
    }

    /// As [`Self::say`], for text that the JSON document replaces.
    pub(super) fn narrate(&self, text: impl Display) {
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
        self.say(json(&document));
        Ok(exit)
    }

    /// Ends a command whose result is either this document or this text.
    pub(super) fn finish(
        &self,
        mut document: Document<impl Serialize>,
        result: Result<String, Failure>,
    ) -> CommandResult {
        document.complete &= !result.as_ref().is_err_and(|failure| failure.exit == Exit::Blind);
        self.conclude(document, result.map(|text| self.narrate(text)).map(|()| Exit::Ok))
    }

    /// Reports a command that failed before it had anything else to say.
    pub(super) fn failure(&self, Failure { exit, problem }: Failure) -> Exit {
        if self.json {
            let mut document = Document::about(None, ());
            (document.complete, document.error) = (false, Some(problem));
            self.say(json(&document));
        } else {
            self.problem(&problem);
        }
        exit
    }

    /// A message of several lines keeps its line breaks.
    pub(super) fn problem(&self, problem: &Problem) {
        for line in format!("error: {}\nhint: {}", problem.message, problem.hint).lines() {
            self.note(line);
        }
    }

    /// `None`: there is no terminal to ask on. Anything but a yes is a no.
    pub(super) fn ask(&self, question: &str) -> Option<bool> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return None;
        }
        let _ = write!(io::stderr(), "{} [y/N] ", printable(question));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).ok()?;
        Some(matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes"))
    }

    /// `text`, made printable, in bold colour where that is wanted.
    pub(super) fn paint(&self, text: &str, colour: Color) -> String {
        let text = printable(text);
        if self.colour { text.with(colour).bold().to_string() } else { text.into_owned() }
    }

    /// Lays out rows without borders, so that `awk` can read them. Cells are made printable.
    pub(super) fn table<R>(&self, header: &[&str], rows: impl IntoIterator<Item = R>) -> String
    where
        R: IntoIterator<Item = String>,
    {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(header);
        table.set_content_arrangement(ContentArrangement::Disabled);
        for row in rows {
            table.add_row(row.into_iter().map(|cell| printable(&cell).into_owned()));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt()
    }

    /// Shown on a terminal only, and gone once it is dropped.
    pub(super) fn spinner(&self, message: &str) -> ProgressBar {
        let spinner = ProgressBar::new_spinner().with_message(printable(message).into_owned());
        spinner.enable_steady_tick(Duration::from_millis(120));
        spinner
    }
}

pub(super) fn json(document: &impl Serialize) -> String {
    // JSON escapes only the first 32 control characters, but a terminal obeys more.
    printable_json(&serde_json::to_string_pretty(document).unwrap_or_default()).into_owned()
}

/// The lines, each made printable.
pub(super) fn lines(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// A table's cell that `awk` can count even if it is empty.
pub(super) fn or_dash(cell: impl Into<Option<String>>) -> String {
    cell.into().filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}
