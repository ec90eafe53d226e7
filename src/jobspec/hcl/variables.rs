//! `variable` blocks, and the values that are given for them from outside.

use std::collections::BTreeMap;
use std::rc::Rc;

use hcl::edit::expr::Expression;
use hcl::edit::structure::{Block, Body, Structure};

use super::eval::{At, Evaluation, Evaluator};
use super::types::Type;
use super::value::{Value, ValueResult};
use super::{SourceError, span, syntax};
use crate::jobspec::{Diagnostic, Inputs, Source, json};
use crate::wire::job::{Level, quote};

struct Declaration<'a> {
    kind: Type,
    default: Evaluation,
    validations: Vec<&'a Block>,
}

type Declarations<'a> = BTreeMap<&'a str, Declaration<'a>>;

/// Gives the evaluator its variables, and returns the warnings. A bad input fails at once; a bad
/// declaration is collected in `errors`.
pub(super) fn resolve(
    file: &Body,
    inputs: &Inputs,
    evaluator: &mut Evaluator,
    errors: &mut Vec<SourceError>,
) -> Result<Vec<Diagnostic>, Diagnostic> {
    let declarations = declare(file, evaluator, errors);
    let warnings = take_inputs(evaluator, &declarations, inputs)?;
    for (&name, declaration) in &declarations {
        let value = evaluator.given.get(name).cloned().map_or(declaration.default.clone(), Ok);
        errors.extend(value.as_ref().err().cloned());
        evaluator.variables.insert(name.to_owned(), value.map(Rc::new));
    }
    for (name, declaration) in &declarations {
        let checks = declaration.validations.iter();
        errors.extend(checks.filter_map(|check| validate(name, check, evaluator).err()));
    }
    Ok(warnings)
}

fn declare<'a>(
    file: &'a Body,
    evaluator: &mut Evaluator,
    errors: &mut Vec<SourceError>,
) -> Declarations<'a> {
    let mut found = Vec::new();
    for item in file.get_blocks("variables").flat_map(|block| &block.body) {
        match item {
            Structure::Attribute(short) => {
                let default = evaluator.eval(&short.value);
                let kind = default.as_ref().map_or(Type::Any, Type::of);
                let declaration = Declaration { kind, default, validations: Vec::new() };
                found.push((short.key.as_str(), span(short).start, declaration));
            }
            Structure::Block(_) => errors.push(SourceError::new(item, "expected `name = value`")),
        }
    }
    for block in file.get_blocks("variable") {
        match &block.labels[..] {
            [name] => {
                let declaration = declaration(name, block, evaluator, errors);
                found.push((name.as_str(), span(block).start, declaration));
            }
            _ => errors.push(SourceError::new(block, "`variable` needs one name")),
        }
    }
    let mut declarations = Declarations::new();
    for (name, at, declaration) in found {
        if declarations.insert(name, declaration).is_some() {
            errors.push(SourceError {
                at,
                message: format!("variable {} is declared twice", quote(name)),
            });
        }
    }
    declarations
}

fn declaration<'a>(
    name: &str,
    block: &'a Block,
    evaluator: &mut Evaluator,
    errors: &mut Vec<SourceError>,
) -> Declaration<'a> {
    for item in &block.body {
        let is_known = match item {
            Structure::Attribute(a) => ["type", "default", "description"].contains(&a.key.as_str()),
            Structure::Block(block) => block.has_ident("validation"),
        };
        if !is_known {
            let message = "a variable has only `type`, `default`, `description` and `validation`";
            errors.push(SourceError::new(item, message));
        }
    }
    let declared = attribute(block, "type")
        .and_then(|expr| Type::parse(expr).map_err(|error| errors.push(error)).ok());
    let default = match attribute(block, "default") {
        Some(expr) => evaluator
            .eval(expr)
            .and_then(|value| declared.as_ref().unwrap_or(&Type::Any).convert(&value).at(expr)),
        None => {
            let name = name.escape_debug();
            Err(format!("variable \"{name}\" has no value: add --var {name}=...")).at(block)
        }
    };
    let kind = declared.unwrap_or_else(|| default.as_ref().map_or(Type::Any, Type::of));
    Declaration { kind, default, validations: block.body.get_blocks("validation").collect() }
}

fn validate(name: &str, check: &Block, evaluator: &mut Evaluator) -> Evaluation<()> {
    let parts = attribute(check, "condition").zip(attribute(check, "error_message"));
    let (condition, message) =
        parts.ok_or("`validation` needs `condition` and `error_message`").at(check)?;
    if evaluator.holds(condition)? {
        return Ok(());
    }
    let message = evaluator.eval(message)?.to_text().at(message)?;
    Err(format!("variable {} is not valid: {message}", quote(name))).at(check)
}

fn attribute<'a>(block: &'a Block, key: &str) -> Option<&'a Expression> {
    block.body.get_attribute(key).map(|attribute| &attribute.value)
}

fn take_inputs(
    evaluator: &mut Evaluator,
    declarations: &Declarations,
    inputs: &Inputs,
) -> Result<Vec<Diagnostic>, Diagnostic> {
    let (job, given, mut warnings) = (evaluator.source, &mut evaluator.given, Vec::new());
    let from_text = |origin: &str, name: &str, text: &str| {
        let value = match declarations.get(name) {
            Some(declaration) => parse_text(&declaration.kind, text),
            None => Err("the job declares no such variable".to_owned()),
        };
        let error = |cause| format!("{origin}{}: {cause}", name.escape_debug());
        value.map_err(|cause| job.diagnostic(Level::Error, None, error(cause)))
    };
    // The environment is shared by many jobs, so a variable that this job lacks is no error.
    for (name, text) in inputs.environment.iter().filter(|(n, _)| declarations.contains_key(&**n)) {
        given.insert(name.clone(), from_text("NOMAD_VAR_", name, text)?);
    }
    for file in &inputs.files {
        for (name, line, value) in read_file(file, &mut warnings)? {
            let report = |level, what| Diagnostic {
                line,
                ..file.diagnostic(level, None, format!("{}{what}", quote(&name)))
            };
            match declarations.get(name.as_str()).map(|found| found.kind.convert(&value)) {
                Some(Ok(value)) => drop(given.insert(name, value)),
                Some(Err(cause)) => return Err(report(Level::Error, format!(": {cause}"))),
                None => {
                    let what = " is ignored: the job declares no such variable".to_owned();
                    warnings.push(report(Level::Warning, what));
                }
            }
        }
    }
    for (name, text) in &inputs.flags {
        given.insert(name.clone(), from_text("--var ", name, text)?);
    }
    Ok(warnings)
}

fn parse_text(kind: &Type, text: &str) -> ValueResult {
    if kind.is_simple() {
        return kind.convert(&text.into());
    }
    let source = Source::from_bytes("", text.as_bytes()).map_err(|cause| cause.message)?;
    let expr = syntax::parse_expression(source.text.trim_end())?;
    kind.convert(&Evaluator::new(&source).eval(&expr).map_err(|error| error.message)?)
}

/// Each name in a variable file, with its line and its value.
fn read_file(
    file: &Source,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<(String, Option<usize>, Value)>, Diagnostic> {
    if file.is_json() {
        let members = Value::from_json(json::parse(file)?).and_then(|all| all.members().cloned());
        let members = members.map_err(|cause| file.diagnostic(Level::Error, None, cause))?;
        return Ok(members.into_iter().map(|(name, value)| (name, None, value)).collect());
    }
    let syntax::Parsed { source: file, body, warnings: repeats } = syntax::parse_file(file)?;
    let mut evaluator = Evaluator::new(&file);
    let entries = body.iter().map(|item| {
        let entry = item.as_attribute().ok_or("expected `name = value`").at(item)?;
        let line = file.line_of(span(entry).start);
        Ok((entry.key.as_str().to_owned(), Some(line), evaluator.eval(&entry.value)?))
    });
    let entries = entries.collect::<Evaluation<_>>().map_err(|error| error.in_file(&file))?;
    warnings.extend(repeats.into_iter().chain(evaluator.lost_line_ends()));
    Ok(entries)
}
