//! Constraints on the node.

use super::fields::Fields;
use crate::model::constraint::OPERATORS;
use crate::model::job::{Constraint, Operator};

pub(super) fn list(owner: &mut Fields) -> Vec<Constraint> {
    owner.objects("Constraints").into_iter().filter_map(decode).collect()
}

fn decode(mut fields: Fields) -> Option<Constraint> {
    let name = fields.text("Operand").unwrap_or_else(|| "=".to_owned());
    if name == "distinct_hosts" || name == "distinct_property" {
        fields.warn("", format!("`{name}` is ignored: every allocation runs on this node"));
        return None;
    }
    let constraint = Constraint {
        attribute: fields.text("LTarget").unwrap_or_default(),
        operator: fields.choose("Operand", "operator", &name, &OPERATORS)?,
        value: fields.text("RTarget").unwrap_or_default(),
    };
    if constraint.attribute.is_empty() {
        fields.error("", "a `constraint` needs an `attribute`");
    }
    if constraint.operator == Operator::Regexp
        && let Err(cause) = regex_lite::Regex::new(&constraint.value)
    {
        fields.error("RTarget", format!("the constraint's pattern is not valid: {cause}"));
    }
    fields.finish(&[]);
    Some(constraint)
}
