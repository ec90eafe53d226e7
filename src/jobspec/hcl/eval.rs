//! Evaluates HCL expressions, within limits on their depth and size.

use std::collections::BTreeMap;
use std::rc::Rc;

use hcl::edit::Ident;
use hcl::edit::Span;
use hcl::edit::expr::{
    BinaryOp, BinaryOperator, Expression, ForExpr, FuncCall, Object, ObjectKey, UnaryOperator,
};

use super::names::Local;
use super::portable::Reads;
use super::value::{Value, ValueResult, rounded};
use super::{SourceError, functions};
use crate::jobspec::Source;

/// The bytes that all values made for one file may add up to. It bounds time as well as memory.
const BUDGET: usize = 32 << 20;
/// How deeply expressions may nest, counting those reached through locals.
pub(super) const MAX_DEPTH: usize = 200;

pub(super) type Evaluation<T = Value> = Result<T, SourceError>;

/// Gives an error the place of the node that caused it.
pub(super) trait At<T> {
    fn at(self, node: &impl Span) -> Evaluation<T>;
}

impl<T, E: Into<String>> At<T> for Result<T, E> {
    fn at(self, node: &impl Span) -> Evaluation<T> {
        self.map_err(|message| SourceError::new(node, message))
    }
}

pub(super) struct Evaluator<'a> {
    pub source: &'a Source,
    pub variables: BTreeMap<String, Evaluation<Rc<Value>>>,
    /// The values that came from flags, files or the environment.
    pub given: BTreeMap<String, Value>,
    pub locals: BTreeMap<&'a str, Local<'a>>,
    /// The variables of the enclosing loops, innermost last.
    pub bindings: Vec<(String, Rc<Value>)>,
    budget: usize,
    depth: usize,
    /// Once set, every evaluation fails with it, so that `try` cannot carry on past a limit.
    pub over_limit: Option<SourceError>,
    pub reads: Reads,
    pub failed_read: Option<SourceError>,
    /// The offset of the earliest heredoc that has been evaluated.
    pub first_heredoc: Option<usize>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(source: &'a Source) -> Self {
        Self {
            source,
            variables: BTreeMap::new(),
            given: BTreeMap::new(),
            locals: BTreeMap::new(),
            bindings: Vec::new(),
            budget: BUDGET,
            depth: 0,
            over_limit: None,
            reads: Reads::default(),
            failed_read: None,
            first_heredoc: None,
        }
    }

    pub(super) fn eval(&mut self, expr: &Expression) -> Evaluation {
        if self.depth >= MAX_DEPTH {
            self.exceed(expr, format!("expressions nest deeper than the limit of {MAX_DEPTH}"));
        }
        self.spend(size_of::<Value>(), expr)?;
        self.depth += 1;
        let value = self.eval_unmetered(expr);
        self.depth -= 1;
        self.spend(
            value.as_ref().map_or_else(|error| error.message.len(), Value::size_in_bytes),
            expr,
        )?;
        value
    }

    pub(super) fn spend(&mut self, bytes: usize, node: &impl Span) -> Evaluation<()> {
        match self.budget.checked_sub(bytes) {
            Some(left) => self.budget = left,
            None => self.exceed(node, "the file computes more than the limit of 32 MiB".to_owned()),
        }
        self.over_limit.clone().map_or(Ok(()), Err)
    }

    fn exceed(&mut self, node: &impl Span, message: String) {
        self.over_limit.get_or_insert(SourceError::new(node, message));
    }

    /// Defines a loop variable. The caller removes it with [`Self::unbind`].
    pub(super) fn bind(&mut self, name: &str, value: Value) {
        self.bindings.push((name.to_owned(), Rc::new(value)));
    }

    pub(super) fn unbind(&mut self) {
        self.bindings.pop();
    }

    /// Runs `body` for each entry of a collection, with the loop's names bound.
    pub(super) fn each(
        &mut self,
        (key_name, value_name): (Option<&Ident>, &Ident),
        collection: &Expression,
        mut body: impl FnMut(&mut Self) -> Evaluation<()>,
    ) -> Evaluation<()> {
        for (key, value) in self.eval(collection)?.into_entries().at(collection)? {
            self.bind(key_name.map_or("", Ident::as_str), key);
            self.bind(value_name, value);
            let result = body(self);
            self.unbind();
            self.unbind();
            result?;
        }
        Ok(())
    }

    fn eval_unmetered(&mut self, expr: &Expression) -> Evaluation {
        match expr {
            Expression::Null(_) => Ok(Value::Null),
            Expression::Bool(flag) => Ok(Value::Bool(**flag)),
            Expression::Number(number) => {
                Value::number(number.as_f64().unwrap_or(f64::NAN)).at(expr)
            }
            Expression::String(text) => Ok(text.as_str().into()),
            Expression::Array(items) => items.iter().map(|item| self.eval(item)).collect(),
            Expression::Object(object) => self.object(object),
            Expression::StringTemplate(template) => self.quoted(template),
            Expression::HeredocTemplate(heredoc) => self.heredoc(heredoc),
            Expression::Parenthesis(inner) => self.eval(inner.inner()),
            Expression::Variable(_) => self.traverse(expr, expr, &[]),
            Expression::Traversal(path) => self.traverse(expr, &path.expr, &path.operators),
            Expression::Conditional(choice) => {
                let holds = self.holds(&choice.cond_expr)?;
                self.eval(if holds { &choice.true_expr } else { &choice.false_expr })
            }
            Expression::FuncCall(call) => self.call(call),
            Expression::UnaryOp(operation) => match operation.operator.value() {
                UnaryOperator::Not => Ok((!self.holds(&operation.expr)?).into()),
                UnaryOperator::Neg => {
                    self.eval(&operation.expr)?.to_number().and_then(|n| Value::number(-n)).at(expr)
                }
            },
            Expression::BinaryOp(operation) => self.binary(operation),
            Expression::ForExpr(comprehension) => self.comprehension(comprehension),
        }
    }

    pub(super) fn holds(&mut self, condition: &Expression) -> Evaluation<bool> {
        self.eval(condition)?.to_bool().at(condition)
    }

    fn object(&mut self, object: &Object) -> Evaluation {
        let mut members = BTreeMap::new();
        for (key, value) in object {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str().to_owned(),
                ObjectKey::Expression(key) => self.eval(key)?.to_text().at(key)?,
            };
            members.insert(key, self.eval(value.expr())?);
        }
        Ok(Value::Map(members))
    }

    fn binary(&mut self, operation: &BinaryOp) -> Evaluation {
        let (left, right) = (self.eval(&operation.lhs_expr)?, self.eval(&operation.rhs_expr)?);
        operate(*operation.operator.value(), &left, &right).at(&operation.operator)
    }

    fn comprehension(&mut self, expr: &ForExpr) -> Evaluation {
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<String, Vec<Value>>::new());
        let names = (expr.intro.key_var.as_deref(), &*expr.intro.value_var);
        self.each(names, &expr.intro.collection_expr, |this| {
            if !expr.cond.as_ref().map_or(Ok(true), |cond| this.holds(&cond.expr))? {
                return Ok(());
            }
            let Some(key) = &expr.key_expr else {
                items.push(this.eval(&expr.value_expr)?);
                return Ok(());
            };
            let group = groups.entry(this.eval(key)?.to_text().at(key)?).or_default();
            if !group.is_empty() && !expr.grouping {
                return Err("two entries have the same key; `...` groups them").at(key);
            }
            group.push(this.eval(&expr.value_expr)?);
            Ok(())
        })?;
        if expr.key_expr.is_none() {
            return Ok(Value::List(items));
        }
        let members = groups.into_iter().filter_map(|(key, mut group)| {
            Some((key, if expr.grouping { Value::List(group) } else { group.pop()? }))
        });
        Ok(Value::Map(members.collect()))
    }

    fn call(&mut self, call: &FuncCall) -> Evaluation {
        let name = if call.name.namespace.is_empty() { call.name.name.as_str() } else { "::" };
        if name == "try" || name == "can" {
            let failed_read = self.failed_read.clone();
            let found = call.args.iter().find_map(|arg| self.eval(arg).ok());
            self.failed_read = failed_read;
            self.spend(0, call)?;
            return match name {
                "can" => Ok(found.is_some().into()),
                _ => found.ok_or("try: every argument failed").at(call),
            };
        }
        let mut args =
            call.args.iter().map(|arg| self.eval(arg)).collect::<Evaluation<Vec<_>>>()?;
        if call.args.expand_final()
            && let Some(last) = args.pop()
        {
            args.extend_from_slice(last.items().at(call)?);
        }
        let result = match (functions::read(name, &args), &args[..]) {
            (Some(Ok(content)), [path]) => {
                self.reads.record(call, path, &content);
                Ok(content)
            }
            (Some(result), _) => result.inspect_err(|cause| {
                self.failed_read.get_or_insert(SourceError::new(call, format!("{name}: {cause}")));
            }),
            (None, _) => functions::call(name, &args),
        };
        result.map_err(|cause| format!("{name}: {cause}")).at(call)
    }
}

fn operate(operator: BinaryOperator, left: &Value, right: &Value) -> ValueResult {
    let numbers = || Ok::<_, String>((left.to_number()?, right.to_number()?));
    let order = || numbers().map(|(a, b)| rounded(a).total_cmp(&rounded(b)));
    let are_equal = || match (left, right) {
        (Value::Number(a), Value::Number(b)) => rounded(*a) == rounded(*b),
        _ => left == right,
    };
    match operator {
        BinaryOperator::Eq => Ok(are_equal().into()),
        BinaryOperator::NotEq => Ok((!are_equal()).into()),
        BinaryOperator::And => Ok((left.to_bool()? & right.to_bool()?).into()),
        BinaryOperator::Or => Ok((left.to_bool()? | right.to_bool()?).into()),
        BinaryOperator::Less => Ok(order()?.is_lt().into()),
        BinaryOperator::LessEq => Ok(order()?.is_le().into()),
        BinaryOperator::Greater => Ok(order()?.is_gt().into()),
        BinaryOperator::GreaterEq => Ok(order()?.is_ge().into()),
        BinaryOperator::Div | BinaryOperator::Mod if right.to_number()? == 0.0 => {
            Err("this divides by zero".to_owned())
        }
        BinaryOperator::Plus => numbers().and_then(|(a, b)| Value::number(a + b)),
        BinaryOperator::Minus => numbers().and_then(|(a, b)| Value::number(a - b)),
        BinaryOperator::Mul => numbers().and_then(|(a, b)| Value::number(a * b)),
        BinaryOperator::Div => numbers().and_then(|(a, b)| Value::number(a / b)),
        BinaryOperator::Mod => numbers().and_then(|(a, b)| Value::number(a % b)),
    }
}
