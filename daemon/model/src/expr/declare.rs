//! Works out the kind of each part of a term, and has the term read its fields as those kinds.

use super::decimal::{Decimal, MAX_DIGITS};
use super::kind::Kind;
use super::operators::Arithmetic;
use super::{Constant, Term, Value};

fn is_decimal(kind: &Option<Kind>) -> bool {
    matches!(kind, Some(Kind::Decimal(_)))
}

impl Term {
    /// Makes the term treat each field and slot as the kind that `kind_of` gives for it, and returns the term's own kind.
    /// The term's signature stays the same.
    pub fn declare(&mut self, kind_of: &dyn Fn(&Term) -> Option<Kind>) -> Option<Kind> {
        let kinds: Vec<_> = self.children().map(|child| child.declare(kind_of)).collect();
        match self {
            Term::Field(_) | Term::Slot(_) => {
                let kind = kind_of(self)?;
                // A timestamp stays text until it is compared, so that it keeps its spelling.
                if kind != Kind::Timestamp {
                    self.wrap(|term| Term::Declared(kind, term));
                }
                Some(kind)
            }
            Term::Constant(constant) => match constant.value() {
                Value::Time(_) => Some(Kind::Timestamp),
                Value::Date(_) => Some(Kind::Date),
                Value::Decimal(exact) => Some(Kind::Decimal(Some(exact.scale()))),
                _ => None,
            },
            Term::Cast { to, .. } => Kind::of(*to),
            Term::Arithmetic(arithmetic, pair) => {
                let kind = kind_of_arithmetic(*arithmetic, pair, [kinds[0], kinds[1]]);
                for (operand, _) in pair.iter_mut().zip(&kinds).filter(|(_, kind)| **kind == Some(Kind::Timestamp)) {
                    operand.wrap(|term| Term::Declared(Kind::Timestamp, term));
                }
                self.read_exactly_beside_decimals(&kinds);
                kind
            }
            Term::Compare(..) | Term::Distinct(_) | Term::In(..) => {
                self.declare_comparison(&kinds);
                None
            }
            Term::Coalesce(_) => self.declare_choice(kinds.into_iter()),
            Term::Case { subject, arms } => {
                let arm_kinds = &kinds[usize::from(subject.is_some())..];
                let is_result = |place: &usize| place % 2 == 1 || place + 1 == arms.len();
                let results: Vec<_> = (0..arms.len()).filter(is_result).map(|place| arm_kinds[place]).collect();
                self.declare_choice(results.into_iter())
            }
            Term::Call(function, _) => match function.name() {
                "between" => {
                    self.declare_comparison(&kinds);
                    None
                }
                "greatest" | "least" => {
                    self.declare_comparison(&kinds);
                    self.declare_choice(kinds.into_iter())
                }
                "abs" | "nullif" => kinds[0],
                "round" | "trunc" | "ceil" | "floor" if is_decimal(&kinds[0]) => Some(Kind::Decimal(None)),
                _ => function.kind,
            },
            _ => None,
        }
    }

    fn wrap(&mut self, outer: impl FnOnce(Box<Term>) -> Term) {
        *self = outer(Box::new(std::mem::replace(self, Term::NULL)));
    }

    fn read_exactly_beside_decimals(&mut self, kinds: &[Option<Kind>]) {
        if kinds.iter().any(is_decimal) {
            for operand in self.children().filter(|operand| matches!(operand, Term::Field(_))) {
                operand.wrap(|term| Term::Declared(Kind::Decimal(None), term));
            }
        }
    }

    fn declare_comparison(&mut self, kinds: &[Option<Kind>]) {
        self.read_exactly_beside_decimals(kinds);
        if kinds.contains(&Some(Kind::Timestamp)) {
            self.wrap(Term::AsTimes);
        }
    }

    /// For a term that gives one of several values. With a decimal among them, `coalesce(price, 0)` is 0.00.
    fn declare_choice(&mut self, kinds: impl Iterator<Item = Option<Kind>>) -> Option<Kind> {
        let mut known = kinds.flatten();
        let first = known.next()?;
        let kind = known.try_fold(first, Kind::unite)?;
        if matches!(kind, Kind::Decimal(_)) {
            self.wrap(|term| Term::Declared(kind, term));
        }
        Some(kind)
    }
}

fn kind_of_arithmetic(arithmetic: Arithmetic, pair: &[Term; 2], kinds: [Option<Kind>; 2]) -> Option<Kind> {
    let constants = pair.each_ref().map(|term| match term {
        Term::Constant(Constant::Plain(value)) => Some(*value),
        _ => None,
    });
    let is_sum = matches!(arithmetic, Arithmetic::Add | Arithmetic::Subtract);
    let is_interval = |value: &Option<Value>| matches!(value, Some(Value::Interval(_) | Value::Months(_)));
    if constants.iter().any(is_interval) {
        return Some(Kind::Timestamp).filter(|_| is_sum && !constants.iter().all(is_interval));
    } else if !kinds.iter().any(is_decimal) {
        return Some(Kind::Date)
            .filter(|_| is_sum && matches!(kinds, [Some(Kind::Date), None] | [None, Some(Kind::Date)]));
    }
    let scale = |side: usize| match kinds[side] {
        Some(Kind::Decimal(scale)) => scale,
        _ => constants[side]?.decimal().ok().map(Decimal::scale),
    };
    Some(Kind::Decimal(scale(0).zip(scale(1)).and_then(|(left, right)| match arithmetic {
        Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Remainder => Some(left.max(right)),
        Arithmetic::Multiply => Some(left + right).filter(|&scale| scale <= MAX_DIGITS),
        Arithmetic::Divide => None,
    })))
}
