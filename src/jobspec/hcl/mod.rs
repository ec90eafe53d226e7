//! Nomad's HCL2. The `hcl` crate parses it, but this module evaluates it, for three reasons: a job
//! keeps `${NOMAD_*}` until run time, every error needs its line number, and a small file must not
//! be able to use much time or memory.

mod eval;
mod functions;
mod names;
mod portable;
mod schema;
mod syntax;
mod template;
mod translate;
mod types;
mod value;
mod variables;

use std::ops::Range;

use hcl::edit::Span;
use hcl::edit::structure::{Block, Body, Structure};

use self::eval::Evaluator;
use self::syntax::Parsed;
use self::translate::Translator;
use super::{
    Diagnostic, Inputs, Invalid, Loaded, Offsets, Portable, Source, UncheckedJob, diagnostic,
};
use crate::wire::job::Level;

const MAX_ERRORS: usize = 50;

/// An error at a byte offset of the file that is being read.
#[derive(Clone, Debug)]
struct SourceError {
    at: usize,
    message: String,
}

impl SourceError {
    fn new(node: &impl Span, message: impl Into<String>) -> Self {
        Self { at: span(node).start, message: message.into() }
    }

    fn in_file(self, source: &Source) -> Diagnostic {
        source.diagnostic(Level::Error, Some(self.at), self.message)
    }
}

/// Only a node that was built in code has no span.
fn span(node: &impl Span) -> Range<usize> {
    node.span().unwrap_or_default()
}

pub(super) fn read(source: &Source, inputs: &Inputs) -> Result<UncheckedJob, Invalid> {
    let parsed = syntax::parse_file(source)?;
    let (source, mut errors) = (&parsed.source, Vec::new());
    let unchecked = evaluate(&parsed, inputs, &mut Evaluator::new(source), &mut errors)?;
    if errors.is_empty() {
        return Ok(unchecked);
    }
    let located = errors.into_iter().take(MAX_ERRORS).map(|error| error.in_file(source));
    Err(Invalid(diagnostic::in_order(located.chain(unchecked.warnings).collect())))
}

pub(super) fn make_portable(source: &Source, inputs: &Inputs) -> Result<Loaded<Portable>, Invalid> {
    let parsed = syntax::parse_file(source)?;
    let source = &parsed.source;
    let mut evaluator = Evaluator::new(source);
    let unchecked = evaluate(&parsed, inputs, &mut evaluator, &mut Vec::new())?;
    // Other errors are left for Nomad to judge, since it has functions that we lack. These two are
    // reported here, because Nomad could not say what really went wrong.
    if let Some(error) = evaluator.failed_read.or(evaluator.over_limit) {
        return Err(error.in_file(source).into());
    }
    let job = Portable::Hcl {
        text: portable::inline_files(&source.text, &evaluator.reads),
        variables: portable::variable_file(&evaluator.given),
    };
    Ok(Loaded { job, warnings: unchecked.warnings })
}

fn evaluate<'a>(
    Parsed { body, warnings, .. }: &'a Parsed,
    inputs: &Inputs,
    evaluator: &mut Evaluator<'a>,
    errors: &mut Vec<SourceError>,
) -> Result<UncheckedJob, Diagnostic> {
    let job = only_job(evaluator.source, body, errors)?;
    let mut warnings =
        [warnings.clone(), variables::resolve(body, inputs, evaluator, errors)?].concat();
    evaluator.define_locals(body, errors);

    let mut offsets = Offsets::default();
    let json = Translator { evaluator, offsets: &mut offsets, errors }.job(job);
    warnings.extend(evaluator.lost_line_ends());
    Ok(UncheckedJob { json, offsets, warnings })
}

fn only_job<'a>(
    source: &Source,
    body: &'a Body,
    errors: &mut Vec<SourceError>,
) -> Result<&'a Block, Diagnostic> {
    const KNOWN: [&str; 4] = ["job", "locals", "variable", "variables"];
    for item in body {
        if !matches!(item, Structure::Block(block) if KNOWN.contains(&block.ident.as_str())) {
            let message =
                "only `job`, `variable`, `variables` and `locals` blocks are allowed here";
            errors.push(SourceError::new(item, message));
        }
    }
    let mut jobs = body.get_blocks("job");
    match (jobs.next(), jobs.next()) {
        (Some(job), None) => Ok(job),
        (_, Some(second)) => {
            Err(SourceError::new(second, "a file holds only one job").in_file(source))
        }
        (None, _) => {
            let message = "there is no `job \"name\" { ... }` block".to_owned();
            Err(source.diagnostic(Level::Error, None, message))
        }
    }
}
