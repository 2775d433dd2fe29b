//! Plans GROUP BY: finds the keys, and makes the SELECT list and HAVING read only those and the aggregates.

use super::cursor::{Name, Parsed, SourceExpr, SqlError, refuse};
use super::lowering::{Lowering, RANK};
use super::step::{Aggregation, Call, Projection, SqlExpr, WINDOW_COLUMNS, Window, WindowKind};
use super::syntax::GroupBy;
use super::terms::{check_fixed, descend, is_field, search};
use headgate_data::event::Path;
use headgate_model::expr::{Constant, Term, Value};

pub(super) type Columns = Vec<(Name, SqlExpr)>;

fn has_aggregate(formula: &SqlExpr) -> bool {
    search(&formula.term, |term| matches!(term, Term::Slot(_)).then_some(())).is_some()
}

fn field_among(term: &Term, names: &[&str]) -> Option<String> {
    search(term, |term| match term {
        Term::Field(path) if names.contains(&&*path.name) => Some(path.name.to_string()),
        _ => None,
    })
}

/// The grouping keys, each with its offset. A key may refer to a column of the SELECT list by number or by name.
pub(super) fn keys(group_by: &GroupBy, columns: &Columns, lowering: &mut Lowering) -> Parsed<Vec<(usize, SqlExpr)>> {
    let keys = match group_by {
        GroupBy::Keys(keys) => {
            keys.iter().map(|key| Ok((key.at, one_key(key, columns, lowering)?))).collect::<Parsed<Vec<_>>>()?
        }
        GroupBy::All => {
            let reads_row = |formula: &SqlExpr| {
                search(&formula.term, |term| matches!(term, Term::Field(_) | Term::Metadata(_)).then_some(()))
            };
            let keys = columns.iter().filter(|(_, formula)| !has_aggregate(formula) && reads_row(formula).is_some());
            keys.map(|(name, formula)| (name.at, formula.clone())).collect()
        }
    };
    for (at, key) in &keys {
        check_fixed(key, "a grouping key").or_else(|why| refuse(*at, why))?;
        if has_aggregate(key) {
            return refuse(*at, "an aggregate cannot stand in GROUP BY");
        }
    }
    Ok(keys)
}

fn one_key(expression: &SourceExpr, columns: &Columns, lowering: &mut Lowering) -> Parsed<SqlExpr> {
    let key = lowering.any(expression, &columns.iter().map(|(name, _)| &*name.text).collect::<Vec<_>>())?;
    if let Term::Constant(Constant::Plain(Value::Int(number))) = key.term {
        let column = usize::try_from(number).ok().and_then(|number| columns.get(number.checked_sub(1)?));
        return column.map_or_else(
            || refuse(expression.at, format!("the SELECT list has no column {number}")),
            |(_, formula)| Ok(formula.clone()),
        );
    }
    // An input field takes precedence over an alias. Without a schema, only a use elsewhere shows that the field
    // exists.
    let is_input = |name: &str| match lowering.names.listed() {
        Some(known) => known.contains(&name),
        None => {
            let mut formulas =
                columns.iter().map(|(_, formula)| formula).chain(lowering.calls.values().map(|call| &call.argument));
            formulas.any(|formula| field_among(&formula.term, &[name]).is_some())
        }
    };
    let aliased = columns.iter().find(|(name, _)| is_field(&key.term, &name.text) && !is_input(&name.text));
    Ok(aliased.map_or(key, |(_, formula)| formula.clone()))
}

/// Warns of column aliases that are used where only the table's fields are in scope. This is not an error, since a
/// table without a schema may have such a field.
pub(super) fn unseen_aliases(
    columns: &Columns,
    condition: Option<&SqlExpr>,
    qualify: Option<&SqlExpr>,
    lowering: &Lowering,
) -> Vec<SqlError> {
    let ranking = lowering
        .ranking
        .iter()
        .flat_map(|(_, ranking, _)| ranking.keys.iter().chain(ranking.order.iter().map(|sort| &sort.by)));
    let computed = columns.iter().map(|(_, formula)| formula).filter(|formula| !matches!(formula.term, Term::Field(_)));
    let readers: Vec<_> = condition.into_iter().chain(qualify).chain(ranking).chain(computed).collect();
    let reads =
        |formula: &SqlExpr, name: &str| formula.text.contains(name) && field_among(&formula.term, &[name]).is_some();
    let warning = |(Name { text: name, at }, own): &(Name, SqlExpr)| {
        let mut arguments = lowering.calls.values().map(|call| &call.argument);
        let is_field = reads(own, name) || arguments.any(|argument| reads(argument, name));
        let is_meant = |reader: &&&SqlExpr| reads(reader, name) && !reader.text.contains(&format!(".{name}"));
        let reader = readers.iter().find(is_meant).filter(|_| !is_field && !matches!(own.term, Term::Slot(RANK)))?;
        let why = format!(
            "in `{}`, `{name}` is the event's field and not this column; repeat the expression, or qualify the field with its table's name",
            reader.text
        );
        Some(SqlError { at: *at, why })
    };
    columns.iter().filter(|_| lowering.names.listed().is_none()).filter_map(warning).collect()
}

pub(super) fn is_window_column(key: &SqlExpr) -> bool {
    WINDOW_COLUMNS.iter().any(|name| is_field(&key.term, name))
}

/// A SELECT with GROUP BY or aggregates, as it was written.
pub(super) struct Grouped {
    pub at: usize,
    /// The window and its PARTITION BY keys.
    pub window: Option<(Window, Vec<SqlExpr>)>,
    pub condition: Option<SqlExpr>,
    pub keys: Vec<(usize, SqlExpr)>,
    pub columns: Columns,
    pub having: Option<(usize, SqlExpr)>,
}

impl Grouped {
    pub fn plan(self, calls: Vec<Call>) -> Parsed<Aggregation> {
        let Grouped { at, window, condition, keys, mut columns, having } = self;
        let keys = keys.into_iter().map(|(_, key)| key).filter(|key| window.is_none() || !is_window_column(key));
        let keys: Vec<_> = keys.collect();
        let own = keys.iter().map(|key| key.term.clone()).zip(WINDOW_COLUMNS.len() + calls.len()..);
        let windows =
            WINDOW_COLUMNS.iter().map(|name| Term::Field(Path::field(name))).zip(0..).filter(|_| window.is_some());
        let slots = Slots(own.chain(windows).map(|(term, slot)| (term.signature(), term, slot)).collect());
        for (name, formula) in &mut columns {
            slots.rewrite(&mut formula.term, &[]).or_else(|why| refuse(name.at, why))?;
        }
        let having = having.map(|(at, mut having)| match slots.rewrite(&mut having.term, &columns) {
            Ok(()) => Ok(having),
            Err(why) => Err(SqlError { at, why }),
        });
        let having = having.transpose()?;
        if let Some((window, partition)) = &window {
            let mut read = condition.iter().chain(&keys).chain(calls.iter().map(|call| &call.argument));
            if let Some(name) = read.find_map(|formula| field_among(&formula.term, &WINDOW_COLUMNS)) {
                return refuse(
                    at,
                    format!(
                        "`{name}` is known once rows are grouped, so it can stand only in the SELECT list, in HAVING, and bare in GROUP BY"
                    ),
                );
            }
            let signatures = |formulas: &[SqlExpr]| {
                formulas.iter().map(|key| key.term.signature()).collect::<std::collections::BTreeSet<_>>()
            };
            if window.kind == WindowKind::Session && signatures(partition) != signatures(&keys) {
                return refuse(
                    at,
                    "a SESSION's PARTITION BY must have the same keys as GROUP BY, besides the window's columns",
                );
            }
        }
        let columns = columns.into_iter().map(|(name, formula)| (Path::field(&name.text), formula)).collect();
        let window = window.map(|(window, _)| window);
        Ok(Aggregation {
            window,
            condition,
            keys,
            key_kinds: Vec::new(),
            calls,
            having,
            select: Projection::of(columns),
        })
    }
}

/// The keys, each with its signature and its slot.
struct Slots(Vec<(String, Term, usize)>);

impl Slots {
    fn rewrite(&self, term: &mut Term, aliases: &[(Name, SqlExpr)]) -> Result<(), String> {
        let mut alike =
            self.0.iter().filter(|(_, key, _)| std::mem::discriminant(key) == std::mem::discriminant(term)).peekable();
        let signature = alike.peek().map(|_| term.signature());
        if let Some(&(.., slot)) = alike.find(|(known, ..)| Some(known) == signature.as_ref()) {
            *term = Term::Slot(slot);
            return Ok(());
        }
        let ungrouped = |what: String| format!("`{what}` must be in GROUP BY or inside an aggregate");
        *term = match &*term {
            Term::Field(path) => {
                let alias = || {
                    aliases.iter().find(|(name, _)| is_field(term, &name.text)).map(|(_, formula)| formula.term.clone())
                };
                self.inside_key(path).or_else(alias).ok_or_else(|| ungrouped(path.to_string()))?
            }
            Term::Metadata(path) => return Err(ungrouped(format!("META('{path}')"))),
            _ => return term.children().try_for_each(|child| self.rewrite(child, aliases)),
        };
        Ok(())
    }

    /// Resolves a path below a key, such as `user.country` where `user` is a key.
    fn inside_key(&self, path: &Path) -> Option<Term> {
        let (slot, rest) = self.0.iter().find_map(|(_, key, slot)| match key {
            Term::Field(key) if key.name == path.name => Some((*slot, path.steps.strip_prefix(&key.steps[..])?)),
            _ => None,
        })?;
        Some(descend(Term::Slot(slot), rest))
    }
}
