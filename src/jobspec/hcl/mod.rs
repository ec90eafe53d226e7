//! Nomad's HCL2. The `hcl` crate parses; we evaluate, because a job keeps `${NOMAD_*}` for run
//! time, every fault needs its line, and a small file must not be able to cost much.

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
use self::translate::Translator;
use self::variables::Variables;
use super::{Diagnostic, Draft, Inputs, Invalid, Loaded, Offsets, Portable, Source, diagnostic};
use crate::wire::job::Level;

const MAX_FAULTS: usize = 50;

/// Something wrong at an offset of the file that is being read.
#[derive(Clone, Debug)]
struct Fault {
    at: usize,
    message: String,
}

impl Fault {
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

pub fn read(source: &Source, inputs: &Inputs) -> Result<Draft, Invalid> {
    let body = syntax::parse_file(source)?;
    let Evaluated { draft, faults, .. } = evaluate(source, &body, inputs)?;
    if faults.is_empty() {
        return Ok(draft);
    }
    let errors = faults.into_iter().take(MAX_FAULTS).map(|fault| fault.in_file(source));
    Err(Invalid(diagnostic::in_order(errors.chain(draft.warnings).collect())))
}

pub fn make_portable(source: &Source, inputs: &Inputs) -> Result<Loaded<Portable>, Invalid> {
    let body = syntax::parse_file(source)?;
    let Evaluated { draft, evaluator, variables, .. } = evaluate(source, &body, inputs)?;
    // Other faults may be ours, such as a function that only Nomad has. These it would only hide.
    if let Some(fault) = evaluator.failed_read.or(evaluator.over_limit) {
        return Err(fault.in_file(source).into());
    }
    let job = Portable::Hcl {
        text: portable::inline_files(&source.text, &evaluator.reads),
        variables: portable::variable_file(&variables.given),
    };
    Ok(Loaded { job, warnings: draft.warnings })
}

struct Evaluated<'a> {
    draft: Draft,
    faults: Vec<Fault>,
    evaluator: Evaluator<'a>,
    variables: Variables,
}

fn evaluate<'a>(
    source: &'a Source,
    body: &'a Body,
    inputs: &Inputs,
) -> Result<Evaluated<'a>, Invalid> {
    let mut faults = Vec::new();
    let job = only_job(source, body, &mut faults)?;
    let mut evaluator = Evaluator::new(source);
    let mut variables = variables::resolve(body, inputs, &mut evaluator, &mut faults)?;
    evaluator.define_locals(body, &mut faults);
    let mut offsets = Offsets::default();
    let json = Translator { evaluator: &mut evaluator, offsets: &mut offsets, faults: &mut faults }
        .job(job);
    let draft = Draft { json, offsets, warnings: std::mem::take(&mut variables.warnings) };
    Ok(Evaluated { draft, faults, evaluator, variables })
}

fn only_job<'a>(
    source: &Source,
    body: &'a Body,
    faults: &mut Vec<Fault>,
) -> Result<&'a Block, Diagnostic> {
    const KNOWN: [&str; 4] = ["job", "locals", "variable", "variables"];
    for item in body {
        if !matches!(item, Structure::Block(block) if KNOWN.contains(&block.ident.as_str())) {
            let message = "only `job`, `variable`, `variables` and `locals` blocks can stand here";
            faults.push(Fault::new(item, message));
        }
    }
    let mut jobs = body.get_blocks("job");
    match (jobs.next(), jobs.next()) {
        (Some(job), None) => Ok(job),
        (_, Some(second)) => Err(Fault::new(second, "a file holds only one job").in_file(source)),
        (None, _) => {
            let message = "there is no `job \"name\" { ... }` block".to_owned();
            Err(source.diagnostic(Level::Error, None, message))
        }
    }
}
