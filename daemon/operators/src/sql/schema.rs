//! What is known of the rows between a query's steps. Events need no schema, so that may be nothing.

use indexmap::IndexMap;

use super::step::{
    Aggregate, Aggregation, Calc, Call, EventTime, Projection, RankFunction, Spread, SqlExpr, Step, TimeAttribute,
    WINDOW_COLUMNS, Window, WindowKind,
};
use super::terms::field_name;
use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_model::expr::{Kind, Term};

#[derive(Clone, Default)]
pub(super) struct Schema {
    pub columns: IndexMap<String, Column>,
    pub extent: Extent,
    /// Columns whose values no two rows share.
    pub key: Option<Vec<String>>,
    /// The rows come from an operator's state, so they have no metadata.
    pub is_derived: bool,
}

/// Whether the rows may have other fields than the schema's columns.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Extent {
    #[default]
    Open,
    /// They may, but the columns are meant to be all, so another name is likely a mistake.
    Declared,
    Closed,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub kind: Option<Kind>,
    pub attribute: Option<TimeAttribute>,
    pub window: Option<WindowColumn>,
}

/// One of the columns that a window adds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WindowColumn {
    /// With the size that all the windows have. Sessions have none.
    Start(Option<Micros>),
    End,
    Time,
}

impl WindowColumn {
    /// For the output of an operator that has sent all the windows which end by its watermark.
    pub fn attribute(self, is_ordered: bool) -> Option<TimeAttribute> {
        let lag = match self {
            WindowColumn::Start(size) => size?,
            WindowColumn::End => 0,
            WindowColumn::Time => MILLISECOND,
        };
        Some(TimeAttribute { lag, is_ordered })
    }
}

impl Column {
    pub fn of(kind: Option<Kind>) -> Column {
        Column { kind, ..Column::default() }
    }

    fn unite(self, other: Column) -> Column {
        let kind = self.kind.zip(other.kind).map_or(self.kind.or(other.kind), |(own, more)| own.unite(more));
        let lag = self.attribute.zip(other.attribute).map(|(own, more)| own.lag.max(more.lag));
        let window = self.window.filter(|_| self.window == other.window);
        Column { kind, attribute: lag.map(|lag| TimeAttribute { lag, is_ordered: false }), window }
    }
}

fn window_columns(window: &Window) -> [Column; 3] {
    let size = Some(window.size).filter(|_| window.kind != WindowKind::Session);
    [WindowColumn::Start(size), WindowColumn::End, WindowColumn::Time].map(|own| Column {
        kind: Some(Kind::Timestamp),
        attribute: None,
        window: Some(own),
    })
}

impl Schema {
    /// The columns' names, if rows have no other fields.
    pub fn names(&self) -> Option<Vec<&str>> {
        (self.extent == Extent::Closed).then(|| self.columns.keys().map(String::as_str).collect())
    }

    /// The column that a term copies, if it does.
    pub fn column(&self, term: &Term) -> Column {
        field_name(term).and_then(|name| self.columns.get(name)).copied().unwrap_or_default()
    }

    /// Tells a term over these rows of their types, and returns what its own column would be.
    pub fn declare(&self, term: &mut Term) -> Column {
        Column { kind: term.declare(&|leaf| self.column(leaf).kind), ..self.column(term) }
    }

    /// The schema of the rows of both.
    pub fn unite(&self, other: &Schema) -> Schema {
        let names = self.columns.keys().chain(other.columns.keys());
        let column = |schema: &Schema, name| schema.columns.get(name).copied().unwrap_or_default();
        Schema {
            columns: names.map(|name| (name.clone(), column(self, name).unite(column(other, name)))).collect(),
            extent: self.extent.min(other.extent),
            key: None,
            is_derived: self.is_derived || other.is_derived,
        }
    }

    /// The same rows behind an operator that holds some back, and does not say for how long.
    pub fn without_attributes(mut self) -> Schema {
        for column in self.columns.values_mut() {
            column.attribute = None;
        }
        self
    }

    pub fn add_window_columns(&mut self, window: &Window) {
        for (name, column) in WINDOW_COLUMNS.into_iter().zip(window_columns(window)) {
            self.columns.shift_remove(name);
            self.columns.insert(name.into(), column);
        }
        self.key = None;
    }

    /// The window that rows belong to, if its start and its end are among these terms.
    pub fn window_among<'a>(&self, formulas: impl Iterator<Item = &'a SqlExpr> + Clone) -> Option<EventTime> {
        let find = |is_it: fn(WindowColumn) -> bool| {
            formulas.clone().find(|formula| self.column(&formula.term).window.is_some_and(is_it)).cloned()
        };
        let (start, end) = (find(|own| matches!(own, WindowColumn::Start(_)))?, find(|own| own == WindowColumn::End)?);
        Some(EventTime { attribute: self.column(&end.term).attribute, time: end, window_start: Some(start) })
    }

    /// Tells a step that reads these rows of their types, and returns the schema of its output.
    pub fn apply(&self, step: &mut Step) -> Schema {
        match step {
            Step::Calc(Calc { condition, select }) => {
                if let Some(condition) = condition {
                    self.declare(&mut condition.term);
                }
                return self.project(select);
            }
            Step::Local(aggregation) | Step::Global(aggregation) => return self.aggregate(aggregation),
            Step::Over(over) => {
                let mut own = self.clone().without_attributes();
                for aggregate in &mut over.aggregates {
                    let kind = self.declare_call(&mut aggregate.call);
                    own.columns.insert(aggregate.column.name.to_string(), Column::of(kind));
                }
                for lag in &mut over.lags {
                    self.declare(&mut lag.default.term);
                    own.columns.insert(lag.column.name.to_string(), Column::of(self.declare(&mut lag.value.term).kind));
                }
                for formula in over.keys.iter_mut().chain(over.ties.iter_mut().map(|sort| &mut sort.by)) {
                    self.declare(&mut formula.term);
                }
                if let Some(time) = &mut over.time {
                    time.attribute = self.declare(&mut time.time.term).attribute;
                    if let Some(name) = field_name(&time.time.term) {
                        let column = own.columns.entry(name.into()).or_default();
                        column.attribute = Some(TimeAttribute { lag: 0, is_ordered: true });
                    }
                }
                return Schema { is_derived: true, ..own };
            }
            _ => {}
        }
        for term in step.terms() {
            self.declare(term);
        }
        let names = |keys: &[SqlExpr]| -> Option<Vec<String>> {
            keys.iter().map(|key| field_name(&key.term).map(String::from)).collect()
        };
        let mut own = self.clone();
        match step {
            Step::Windows(window) => own.add_window_columns(window),
            Step::Deduplicate(ranking) => own = Schema { key: names(&ranking.keys), ..own.without_attributes() },
            Step::Rank(rank) => {
                own.is_derived = true;
                for column in own.columns.values_mut() {
                    column.attribute =
                        column.window.filter(|_| rank.window.is_some()).and_then(|it| it.attribute(true));
                }
                if let Some(column) = &rank.column {
                    own.columns.insert(column.name.to_string(), Column::default());
                    let keys = names(&rank.ranking.keys).filter(|_| rank.function == RankFunction::RowNumber);
                    own.key = keys.map(|keys| [keys, vec![column.name.to_string()]].concat()).or(own.key);
                }
            }
            _ => {}
        }
        own
    }

    fn project(&self, select: &mut Projection) -> Schema {
        let mut own = Schema { is_derived: self.is_derived, extent: Extent::Closed, ..Schema::default() };
        // For each column of the input that is copied, its new name.
        let mut copies = IndexMap::new();
        if select.except.is_some() && select.spread.is_empty() {
            own.columns.clone_from(&self.columns);
            own.extent = self.extent;
            copies.extend(self.columns.keys().map(|name| (name.clone(), name.clone())));
        }
        for part in &mut select.spread {
            own.extent = Extent::Open;
            match part {
                Spread::Column(name, formula) => {
                    own.columns.entry(name.name.to_string()).or_insert(self.column(&formula.term));
                }
                Spread::Members(row) => {
                    let prefix = row.name.trim_end_matches('*');
                    for (name, column) in self.columns.iter().filter(|(name, _)| **name != *row.name) {
                        if let Some(name) = name.strip_prefix(prefix) {
                            own.columns.entry(name.into()).or_insert(*column);
                        }
                    }
                }
            }
        }
        for path in select.except.iter().flatten() {
            own.columns.shift_remove(&*path.name);
            copies.shift_remove(&*path.name);
        }
        for (path, formula) in &mut select.columns {
            copies.retain(|_, new| **new != *path.name);
            if let Some(name) = field_name(&formula.term) {
                copies.entry(name.into()).or_insert(path.name.to_string());
            }
            own.columns.insert(path.name.to_string(), self.declare(&mut formula.term));
        }
        own.key = self.key.as_ref().and_then(|key| key.iter().map(|name| copies.get(name).cloned()).collect());
        own
    }

    /// Returns the kind of the call's result.
    fn declare_call(&self, call: &mut Call) -> Option<Kind> {
        for sort in &mut call.order {
            self.declare(&mut sort.by.term);
        }
        let kind = self.declare(&mut call.argument.term).kind;
        let is_decimal = matches!(kind, Some(Kind::Decimal(_)));
        call.kind = kind;
        match call.function {
            Aggregate::Sum if is_decimal => call.function = Aggregate::DecimalSum,
            Aggregate::Avg if is_decimal => call.function = Aggregate::DecimalAvg,
            _ => {}
        }
        match call.function {
            Aggregate::DecimalSum | Aggregate::SumDistinct => kind.filter(|_| is_decimal),
            Aggregate::DecimalAvg | Aggregate::AvgDistinct => is_decimal.then_some(Kind::Decimal(None)),
            function => {
                kind.filter(|_| function.is_extreme() || matches!(function, Aggregate::First | Aggregate::Last))
            }
        }
    }

    fn aggregate(&self, aggregation: &mut Aggregation) -> Schema {
        let Aggregation { window, condition, keys, key_kinds, calls, having, select } = aggregation;
        let mut slots = vec![Column::default(); WINDOW_COLUMNS.len()];
        if let Some(window) = window {
            window.attribute = self.declare(&mut window.time.term).attribute;
            let closed =
                |column: Column| Column { attribute: column.window.and_then(|it| it.attribute(true)), ..column };
            slots = window_columns(window).map(closed).into();
        }
        if let Some(condition) = condition {
            self.declare(&mut condition.term);
        }
        slots.extend(calls.iter_mut().map(|call| Column::of(self.declare_call(call))));
        *key_kinds = keys.iter_mut().map(|key| self.declare(&mut key.term).kind).collect();
        let key_slots = slots.len()..slots.len() + keys.len();
        slots.extend(key_kinds.iter().map(|&kind| Column::of(kind)));

        let slot_of = |term: &Term| if let Term::Slot(slot) = term.bare() { Some(*slot) } else { None };
        let column = |term: &Term| slot_of(term).and_then(|slot| slots.get(slot)).copied().unwrap_or_default();
        let declare = |term: &mut Term| Column { kind: term.declare(&|leaf| column(leaf).kind), ..column(term) };
        if let Some(having) = having {
            declare(&mut having.term);
        }
        let columns =
            select.columns.iter_mut().map(|(path, formula)| (path.name.to_string(), declare(&mut formula.term)));
        let columns = columns.collect();
        let name_of = |slot: usize| {
            let found = select.columns.iter().find(|(_, formula)| slot_of(&formula.term) == Some(slot));
            found.map(|(path, _)| path.name.to_string())
        };
        let window_key = window.as_ref().map(|_| (0..WINDOW_COLUMNS.len()).find_map(name_of));
        let key = window_key.into_iter().chain(key_slots.map(name_of)).collect();
        Schema { columns, extent: Extent::Closed, key, is_derived: true }
    }
}
