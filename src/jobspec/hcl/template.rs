//! Strings with `${...}` and `%{...}` in them.

use std::collections::BTreeMap;

use hcl::edit::template::{Directive, Element, HeredocTemplate, Strip, Template};

use super::eval::{At, Evaluation, Evaluator};
use super::span;
use crate::jobspec::Diagnostic;
use crate::wire::job::Level;

/// A part of a template, after its directives have been flattened into the order of the text.
enum Piece {
    /// One line of a literal, or less. `of` is the literal's offset.
    Text {
        of: usize,
        text: String,
    },
    Marker(Strip),
}

/// The text of each literal as it is to be written, by its offset.
type Literals = BTreeMap<usize, String>;

impl Evaluator<'_> {
    /// A quoted string that is one interpolation and nothing else keeps the type of its value.
    pub(super) fn quoted(&mut self, template: &Template) -> Evaluation {
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.eval(&only.expr);
        }
        self.render(template, pieces(template, None))
    }

    pub(super) fn heredoc(&mut self, heredoc: &HeredocTemplate) -> Evaluation {
        self.first_heredoc = self.first_heredoc.into_iter().chain([span(heredoc).start]).min();
        // The parser stops removing indentation at a directive, so this works from the source.
        let mut pieces = pieces(&heredoc.template, Some(&self.source.text));
        if self.source.text.get(span(heredoc)).is_some_and(|text| text.starts_with("<<-")) {
            unindent(&mut pieces);
        }
        self.render(&heredoc.template, pieces)
    }

    /// Nomad's own command would keep the file's line ends in a heredoc.
    pub(super) fn lost_line_ends(&self) -> Option<Diagnostic> {
        let at = self.first_heredoc.filter(|_| self.source.had_crlf)?;
        let message = r#"this file has CRLF line ends, but its heredocs get LF; for CRLF, use replace(TEXT, "\n", "\r\n")"#;
        Some(self.source.diagnostic(Level::Warning, Some(at), message.to_owned()))
    }

    fn render(&mut self, template: &Template, pieces: Vec<Piece>) -> Evaluation {
        let mut literals = Literals::new();
        for piece in pieces {
            self.spend(size_of::<Piece>(), template)?;
            if let Piece::Text { of, text } = piece {
                self.spend(text.len(), template)?;
                literals.entry(of).or_default().push_str(&text);
            }
        }
        let mut text = String::new();
        self.write(template, &literals, &mut text)?;
        Ok(text.into())
    }

    fn write(
        &mut self,
        template: &Template,
        literals: &Literals,
        out: &mut String,
    ) -> Evaluation<()> {
        for element in template {
            match element {
                Element::Literal(literal) => {
                    self.spend(literal.len(), literal)?;
                    out.extend(literals.get(&span(literal).start).map(String::as_str));
                }
                Element::Interpolation(part) => {
                    out.push_str(&self.eval(&part.expr)?.to_text().at(&part.expr)?);
                }
                Element::Directive(directive) => match &**directive {
                    Directive::If(choice) if self.holds(&choice.if_expr.cond_expr)? => {
                        self.write(&choice.if_expr.template, literals, out)?;
                    }
                    Directive::If(choice) => {
                        if let Some(otherwise) = &choice.else_expr {
                            self.write(&otherwise.template, literals, out)?;
                        }
                    }
                    Directive::For(repeat) => {
                        let head = &repeat.for_expr;
                        let names = (head.key_var.as_deref(), &*head.value_var);
                        self.each(names, &head.collection_expr, |this| {
                            this.write(&head.template, literals, out)
                        })?;
                    }
                },
            }
        }
        Ok(())
    }
}

/// Applies each `~`, which trims the white space of the piece next to it.
fn pieces(template: &Template, heredoc_source: Option<&str>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    flatten(template, heredoc_source, &mut pieces);
    for index in 1..pieces.len() {
        match &mut pieces[index - 1..=index] {
            [Piece::Text { text, .. }, Piece::Marker(strip)] if strip.strip_start() => {
                text.truncate(text.trim_end().len());
            }
            [Piece::Marker(strip), Piece::Text { text, .. }] if strip.strip_end() => {
                *text = text.trim_start().to_owned();
            }
            _ => {}
        }
    }
    pieces
}

fn flatten(template: &Template, source: Option<&str>, pieces: &mut Vec<Piece>) {
    for element in template {
        match element {
            Element::Literal(literal) => {
                let of = span(literal).start;
                let Some(raw) = source.and_then(|source| source.get(span(literal))) else {
                    pieces.push(Piece::Text { of, text: literal.value().clone() });
                    continue;
                };
                let text = raw.replace("$${", "${").replace("%%{", "%{");
                pieces
                    .extend(text.split_inclusive('\n').map(|l| Piece::Text { of, text: l.into() }));
            }
            Element::Interpolation(part) => pieces.push(Piece::Marker(part.strip)),
            Element::Directive(directive) => {
                let (branches, end) = match &**directive {
                    Directive::If(choice) => {
                        let then = (choice.if_expr.strip, &choice.if_expr.template);
                        let otherwise = choice.else_expr.as_ref().map(|e| (e.strip, &e.template));
                        ([Some(then), otherwise], choice.endif_expr.strip)
                    }
                    Directive::For(repeat) => {
                        let body = (repeat.for_expr.strip, &repeat.for_expr.template);
                        ([Some(body), None], repeat.endfor_expr.strip)
                    }
                };
                for (strip, branch) in branches.into_iter().flatten() {
                    pieces.push(Piece::Marker(strip));
                    flatten(branch, source, pieces);
                }
                pieces.push(Piece::Marker(end));
            }
        }
    }
}

/// Removes the indent that all lines of a `<<-` heredoc share. Blank lines do not count.
fn unindent(pieces: &mut [Piece]) {
    let mut lines = Vec::new();
    let mut at_line_start = true;
    for piece in pieces {
        let Piece::Text { text, .. } = piece else {
            if at_line_start {
                return;
            }
            continue;
        };
        let ends_line = text.ends_with('\n');
        if at_line_start && !(ends_line && text.trim().is_empty()) {
            lines.push(text);
        }
        at_line_start = ends_line;
    }
    let indents = lines.iter().map(|line| line.chars().take_while(|c| c.is_whitespace()).count());
    let indent = indents.min().unwrap_or_default();
    for line in lines {
        *line = line.chars().skip(indent).collect();
    }
}
