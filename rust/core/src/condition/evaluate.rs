use super::{Comparison, Condition, Expr};
use crate::ledger::{Ledger, Miss};
use crate::path::{Path, Source};
use crate::value::{Leaf, Value, View, equal, is_truthy, order, text_as_bool};

/// What a condition is evaluated against.
pub struct Scope<'a, L> {
    ledger: &'a mut Ledger<L>,
    /// A node whose record a person has just typed: its "no" or "nope" must not pass for true.
    answered: Option<usize>,
}

impl<'a, L: Leaf> Scope<'a, L> {
    #[inline(always)]
    pub fn new(ledger: &'a mut Ledger<L>, answered: Option<usize>) -> Self {
        Scope { ledger, answered }
    }
}

type Outcome<T> = Result<T, Box<str>>;

impl<L: Leaf> Condition<L> {
    #[inline(always)]
    pub fn holds(&self, scope: &mut Scope<'_, L>) -> Outcome<bool> {
        self.quick_truth(&self.root, scope)
    }

    /// Most tests compare a field with a literal, and need no copy of either.
    #[inline(always)]
    fn quick_truth(&self, expr: &Expr<L>, scope: &mut Scope<'_, L>) -> Outcome<bool> {
        if let (Expr::Compare(comparison, sides), None) = (expr, scope.answered)
            && let [Expr::Read(index), Expr::Literal(literal)] = &**sides
            && let Some(value) = scope.ledger.peek(&self.paths[*index])
        {
            return compare(*comparison, value, literal);
        }
        self.truth(expr, scope)
    }

    fn truth(&self, expr: &Expr<L>, scope: &mut Scope<'_, L>) -> Outcome<bool> {
        Ok(match expr {
            Expr::Compare(comparison, sides) => {
                let (left, right) = (self.value(&sides[0], scope)?, self.value(&sides[1], scope)?);
                if scope.answered.is_some() {
                    for (expr, value, other) in [(&sides[0], &left, &right), (&sides[1], &right, &left)] {
                        if matches!(other.view(), View::Bool(_)) {
                            self.demand_boolean(expr, value, true, scope)?;
                        }
                    }
                }
                compare(*comparison, &left, &right)?
            }
            Expr::Not(inner) => !self.truth(inner, scope)?,
            Expr::All(operands) => !self.any_is(false, operands, scope)?,
            Expr::Any(operands) => self.any_is(true, operands, scope)?,
            Expr::Exists(inner) => !self.value(inner, scope)?.is_null(),
            Expr::Empty(inner) => is_empty(&self.value(inner, scope)?),
            Expr::Contains(sides) => {
                contains(&self.value(&sides[0], scope)?, &self.value(&sides[1], scope)?)?
            }
            Expr::Matches(inner, pattern) => {
                let subject = self.value(inner, scope)?;
                match subject.view() {
                    View::Text(text) => pattern.is_match(&text),
                    View::Null => false,
                    _ => return Err(format!("`matches` needs text, not {}", subject.kind_name()).into()),
                }
            }
            Expr::Literal(_) | Expr::Read(_) | Expr::ReadOrNull(_) | Expr::Len(_) => {
                let value = self.value(expr, scope)?;
                self.demand_boolean(expr, &value, false, scope)?;
                is_truthy(&value)
            }
        })
    }

    fn any_is(&self, wanted: bool, operands: &[Expr<L>], scope: &mut Scope<'_, L>) -> Outcome<bool> {
        for operand in operands {
            if self.quick_truth(operand, scope)? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn value(&self, expr: &Expr<L>, scope: &mut Scope<'_, L>) -> Outcome<Value<L>> {
        match expr {
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Read(index) | Expr::ReadOrNull(index) => {
                let path = &self.paths[*index];
                let lenient = matches!(expr, Expr::ReadOrNull(_));
                scope.ledger.read(path).or_else(|miss| absent(path, &miss, lenient, scope.ledger))
            }
            Expr::Len(inner) => self.length(inner, scope),
            _ => self.truth(expr, scope).map(Value::bool),
        }
    }

    fn length(&self, expr: &Expr<L>, scope: &mut Scope<'_, L>) -> Outcome<Value<L>> {
        let value = self.value(expr, scope)?;
        let len = if value.is_null() { Some(0) } else { value.length() };
        let len = len.ok_or_else(|| format!("{} has no `len`", value.kind_name()))?;
        Ok(Value::Int(len as i64))
    }

    /// `is_compared` is with a boolean; otherwise the value is tested by itself, as a number or list may be.
    fn demand_boolean(
        &self,
        expr: &Expr<L>,
        value: &Value<L>,
        is_compared: bool,
        scope: &Scope<'_, L>,
    ) -> Outcome<()> {
        let (Some(node), Expr::Read(index)) = (scope.answered, expr) else { return Ok(()) };
        let found = match value.view() {
            _ if self.paths[*index].source != Source::Node(node) => return Ok(()),
            View::Text(text) if text_as_bool(&text).is_none() => {
                format!("{:?}", String::from_utf8_lossy(&text))
            }
            View::Text(_) | View::Bool(_) | View::Null => return Ok(()),
            _ if is_compared => value.kind_name().to_owned(),
            _ => return Ok(()),
        };
        Err(format!("`{}` must be true or false, not {found}", self.paths[*index].text).into())
    }
}

#[cold]
fn absent<L: Leaf>(path: &Path<L>, miss: &Miss<L>, lenient: bool, ledger: &Ledger<L>) -> Outcome<Value<L>> {
    match miss {
        Miss::NoRecord | Miss::ErrorRecord(_) => Ok(Value::Null),
        Miss::NoField { .. } if lenient => Ok(Value::Null),
        Miss::NoField { .. } | Miss::Dropped => {
            Err(format!("can't read `{}`: {}", path.text, ledger.explain(path, miss)).into())
        }
    }
}

#[inline(always)]
fn compare<L: Leaf>(comparison: Comparison, left: &Value<L>, right: &Value<L>) -> Outcome<bool> {
    let ordering = match (left.as_int(), right.as_int()) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ if comparison == Comparison::Equal => return Ok(equal(left, right)),
        _ if comparison == Comparison::NotEqual => return Ok(!equal(left, right)),
        _ => match order(left, right) {
            Some(ordering) => ordering,
            None => return unordered(left, right),
        },
    };
    Ok(comparison as u8 >> (ordering as i8 + 1) & 1 != 0)
}

#[cold]
fn unordered<L: Leaf>(left: &Value<L>, right: &Value<L>) -> Outcome<bool> {
    // Two numbers have no order only if one is NaN.
    if left.is_null() || right.is_null() || (left.is_number() && right.is_number()) {
        return Ok(false);
    }
    let (left, right) = (left.kind_name(), right.kind_name());
    Err(format!("can't order {left} and {right}; only two numbers or two texts have an order").into())
}

fn is_empty<L: Leaf>(value: &Value<L>) -> bool {
    match value.view() {
        View::Null => true,
        View::Text(text) => text.is_empty(),
        _ => value.length() == Some(0),
    }
}

fn contains<L: Leaf>(whole: &Value<L>, part: &Value<L>) -> Outcome<bool> {
    whole
        .contains(part)
        .ok_or_else(|| format!("can't look for {} in {}", part.kind_name(), whole.kind_name()).into())
}
