//! Turns the tables, views and inserts of a `.sql` file into sources, operators and sinks.

use std::collections::{BTreeMap, BTreeSet};

use super::cursor::{Name, Parsed, refuse};
use super::syntax::Query;
use super::text::quoted;
use headgate_data::event::time::Micros;
use headgate_model::expr::unknown;
use headgate_model::vars::{Entry, Shape, Spot, Tree};

pub(super) struct Column {
    pub name: Name,
    pub kind: String,
    pub is_optional: bool,
}

pub(super) struct Table {
    pub name: Name,
    pub columns: Vec<Column>,
    /// The computed columns, each with the text of its expression.
    pub computed: Vec<(Name, String)>,
    pub lateness: Option<Micros>,
    pub options: Vec<Entry>,
}

pub(super) struct View {
    pub name: Name,
    pub options: Vec<Entry>,
    pub text: Name,
    pub query: Query,
}

/// An INSERT statement. Its view is named after the sink.
pub(super) struct Insert {
    pub view: View,
    pub columns: Option<Vec<Name>>,
}

/// A view, or the name and options of another operator.
type Declared = Result<View, (Name, Vec<Entry>)>;

#[derive(Default)]
pub(super) struct Tables {
    pub tables: Vec<Table>,
    /// In file order.
    pub operators: Vec<Declared>,
    pub inserts: Vec<Insert>,
    /// The name and options of each lookup table.
    pub lookups: Vec<(Name, Vec<Entry>)>,
}

struct Builder<'a> {
    spot: &'a dyn Fn(usize) -> Spot,
    /// The tables that have computed columns.
    computed: BTreeSet<String>,
    /// The WATERMARK that reaches each node.
    lateness: BTreeMap<String, Micros>,
    /// The columns of the views that list theirs.
    columns: BTreeMap<String, Vec<String>>,
    operators: Vec<Entry>,
}

pub(super) fn entry(key: &str, spot: Spot, shape: Shape) -> Entry {
    Entry { key: key.into(), spot, value: Tree { spot, shape } }
}

fn text(key: &str, spot: Spot, text: &str) -> Entry {
    entry(key, spot, Shape::Text(text.into()))
}

/// The links that a node reads: the tables of its query, and its `from` option.
fn links(options: &[Entry], tables: Vec<Name>) -> Vec<String> {
    let mut links: Vec<_> = tables.into_iter().map(|table| table.text).collect();
    for from in options.iter().filter(|option| option.key == "from") {
        from.value.each_text(&mut |link| links.push(link.to_owned()));
    }
    links
}

/// Gives the `out` port of a node with these options a schema.
fn set_schema(options: &mut Vec<Entry>, columns: &[&Column], spot: Spot) {
    fn inside<'a>(entries: &'a mut Vec<Entry>, key: &str, spot: Spot) -> Option<&'a mut Vec<Entry>> {
        let place = entries.iter().position(|known| known.key == key).unwrap_or(entries.len());
        if place == entries.len() {
            entries.push(entry(key, spot, Shape::Map(Vec::new())));
        }
        if let Shape::Map(entries) = &mut entries[place].value.shape { Some(entries) } else { None }
    }
    let column = |column: &&Column| {
        text(&column.name.text, spot, &format!("{}{}", column.kind, if column.is_optional { "?" } else { "" }))
    };
    if columns.is_empty() {
        return;
    }
    if let Some(schema) =
        ["outputs", "out", "schema"].iter().try_fold(options, |entries, key| inside(entries, key, spot))
    {
        schema.extend(columns.iter().map(column));
    }
}

impl Tables {
    /// `settings` are those of SET.
    pub fn into_sections(
        self,
        settings: &mut [Entry],
        spot: &dyn Fn(usize) -> Spot,
    ) -> Parsed<[(&'static str, Vec<Entry>); 4]> {
        let Tables { tables, operators, inserts, lookups } = self;
        if let Some(stray) = inserts
            .iter()
            .map(|insert| &insert.view.name)
            .find(|name| !tables.iter().any(|table| table.name.text == name.text))
        {
            return refuse(stray.at, unknown("table", &stray.text, tables.iter().map(|table| &*table.name.text)));
        }
        let is_sink = |table: &Table| {
            inserts.iter().any(|insert| insert.view.name.text == table.name.text)
                || table.options.iter().any(|option| option.key == "from")
        };
        let (sinks, sources): (Vec<_>, Vec<_>) = tables.into_iter().partition(is_sink);
        let computed =
            sources.iter().filter(|table| !table.computed.is_empty()).map(|table| table.name.text.clone()).collect();
        let mut builder =
            Builder { spot, computed, lateness: BTreeMap::new(), columns: BTreeMap::new(), operators: Vec::new() };
        let sources = sources.into_iter().map(|table| builder.source(table)).collect::<Parsed<_>>()?;
        for control in settings.iter_mut().filter(|setting| setting.key == "control") {
            builder.relink(&mut control.value);
        }
        builder.spread_lateness(&operators);
        for operator in operators {
            match operator {
                Ok(view) => builder.view(view.name.text.clone(), view),
                Err((name, options)) => builder.operators.push(builder.node(&name, options)),
            }
        }
        let mut by_sink = BTreeMap::<_, Vec<_>>::new();
        for insert in inserts {
            by_sink.entry(insert.view.name.text.clone()).or_default().push(insert);
        }
        let sink = |table: Table| {
            let inserts = by_sink.remove(&table.name.text).unwrap_or_default();
            builder.sink(table, inserts)
        };
        let sinks = sinks.into_iter().map(sink).collect::<Parsed<_>>()?;
        let lookups = lookups.into_iter().map(|(name, options)| builder.node(&name, options)).collect();
        Ok([("sources", sources), ("operators", builder.operators), ("sinks", sinks), ("tables", lookups)])
    }
}

impl Builder<'_> {
    /// Redirects a link to the node that adds the table's computed columns, if the table has any.
    fn link(&self, link: &str) -> String {
        let node = link.strip_suffix(".out").unwrap_or(link);
        if self.computed.contains(node) { format!("{node}-computed") } else { link.into() }
    }

    fn relink(&self, tree: &mut Tree) {
        match &mut tree.shape {
            Shape::Text(link) => *link = self.link(link),
            Shape::List(items) => {
                for item in items {
                    self.relink(item);
                }
            }
            Shape::Map(entries) => {
                for entry in entries {
                    self.relink(&mut entry.value);
                }
            }
            _ => {}
        }
    }

    fn node(&self, name: &Name, mut options: Vec<Entry>) -> Entry {
        for option in options.iter_mut().filter(|option| ["from", "control"].contains(&&*option.key)) {
            self.relink(&mut option.value);
        }
        entry(&name.text, (self.spot)(name.at), Shape::Map(options))
    }

    fn connector(&self, name: &Name, mut options: Vec<Entry>) -> Parsed<Entry> {
        if options.iter().filter(|option| ["connector", "type"].contains(&&*option.key)).count() != 1 {
            return refuse(name.at, format!("the table `{}` needs WITH ('connector' = '…'), once", name.text));
        }
        for option in options.iter_mut().filter(|option| option.key == "connector") {
            option.key = "type".into();
        }
        Ok(self.node(name, options))
    }

    fn generated(&mut self, name: &str, at: usize, query: &str) {
        let spot = (self.spot)(at);
        self.operators.push(entry(name, spot, Shape::Map(vec![text("type", spot, "sql"), text("query", spot, query)])));
    }

    fn source(&mut self, Table { name, columns, computed, lateness, mut options }: Table) -> Parsed<Entry> {
        set_schema(&mut options, &columns.iter().collect::<Vec<_>>(), (self.spot)(name.at));
        if let Some(lateness) = lateness {
            self.lateness.insert(name.text.clone(), lateness);
        }
        if let Some((first, _)) = computed.first() {
            let columns: String =
                computed.iter().map(|(name, expression)| format!(", {expression} AS {}", quoted(&name.text))).collect();
            self.generated(&self.link(&name.text), first.at, &format!("SELECT *{columns} FROM {}", quoted(&name.text)));
        }
        self.connector(&name, options)
    }

    /// Records and returns the greatest lateness among a node's inputs.
    fn inherit(&mut self, node: &str, links: &[String]) -> Option<Micros> {
        let reached = links.iter().filter_map(|link| self.lateness.get(link.split('.').next()?));
        let lateness = reached.chain(self.lateness.get(node)).copied().max()?;
        self.lateness.insert(node.into(), lateness);
        Some(lateness)
    }

    /// Propagates lateness until nothing changes, since a statement may read one that comes later in the file.
    fn spread_lateness(&mut self, operators: &[Declared]) {
        let links = |operator: &Declared| match operator {
            Ok(view) => (view.name.text.clone(), links(&view.options, view.query.tables())),
            Err((name, options)) => (name.text.clone(), links(options, Vec::new())),
        };
        let nodes: Vec<_> = operators.iter().map(links).collect();
        let mut before = BTreeMap::new();
        while before != self.lateness {
            before = self.lateness.clone();
            for (name, links) in &nodes {
                self.inherit(name, links);
            }
        }
    }

    fn view(&mut self, name: String, View { name: Name { at, .. }, mut options, text: query, query: parsed }: View) {
        let spot = (self.spot)(at);
        let tables: BTreeSet<_> = parsed.tables().into_iter().map(|table| table.text).collect();
        let has = |options: &[Entry], key: &str| options.iter().any(|option| option.key == key);
        let lateness = self.inherit(&name, &Vec::from_iter(tables.iter().cloned()));
        if let Some(lateness) = lateness.filter(|_| parsed.may_have_watermark() && !has(&options, "lateness")) {
            let length = humantime::format_duration(std::time::Duration::from_micros(lateness as u64));
            options.push(text("lateness", spot, &length.to_string()));
        }
        let aliases: Vec<_> =
            tables.iter().filter(|table| self.link(table) != **table).map(|table| text(table, spot, table)).collect();
        match options.iter_mut().find(|option| option.key == "from").map(|from| &mut from.value.shape) {
            _ if aliases.is_empty() => {}
            Some(Shape::Map(own)) => {
                let missing: Vec<_> = aliases.into_iter().filter(|alias| !has(own, &alias.key)).collect();
                own.extend(missing);
            }
            // Any other form only repeats FROM.
            Some(other) => *other = Shape::Map(aliases),
            None => options.push(entry("from", spot, Shape::Map(aliases))),
        }
        if let Some(own) = parsed.columns() {
            self.columns.insert(name.clone(), own.into_iter().map(String::from).collect());
        }
        options.splice(..0, [text("type", spot, "sql"), text("query", (self.spot)(query.at), &query.text)]);
        self.operators.push(self.node(&Name { text: name, at }, options));
    }

    fn sink(
        &mut self,
        Table { name, columns, computed, lateness, mut options }: Table,
        inserts: Vec<Insert>,
    ) -> Parsed<Entry> {
        if !computed.is_empty() || lateness.is_some() {
            return refuse(
                name.at,
                format!("`{}` is written to, so it takes no computed column and no WATERMARK", name.text),
            );
        }
        let mut links = Vec::new();
        for (insert, number) in inserts.into_iter().zip(1..) {
            links.extend(self.insert(
                insert,
                &columns,
                if number == 1 { String::new() } else { format!("{number}") },
            )?);
        }
        if !links.is_empty() {
            if options.iter().any(|option| option.key == "from") {
                return refuse(name.at, format!("`{}` has INSERT INTO, so it takes no `from`", name.text));
            }
            options.push(entry("from", (self.spot)(name.at), Shape::List(links)));
        }
        self.connector(&name, options)
    }

    /// Returns the sink's input links. `suffix` distinguishes the nodes of this insert from those of earlier ones.
    fn insert(
        &mut self,
        Insert { view, columns: listed }: Insert,
        declared: &[Column],
        suffix: String,
    ) -> Parsed<Vec<Tree>> {
        let sink = view.name.clone();
        let spot = self.spot;
        let link = |name: &str, at| Tree { spot: spot(at), shape: Shape::Text(name.into()) };
        let find = |name: &Name| match declared.iter().find(|column| column.name.text == name.text) {
            None if !declared.is_empty() => {
                refuse(name.at, unknown("column", &name.text, declared.iter().map(|column| &*column.name.text)))
            }
            column => Ok(column),
        };
        let names: Vec<_> = listed
            .as_ref()
            .map_or_else(|| declared.iter().map(|column| &column.name).collect(), |listed| listed.iter().collect());
        let typed: Vec<_> =
            names.iter().map(|name| find(name)).collect::<Parsed<Vec<_>>>()?.into_iter().flatten().collect();
        if let Some(needed) = declared
            .iter()
            .find(|column| !column.is_optional && !names.iter().any(|name| name.text == column.name.text))
        {
            return refuse(sink.at, format!("`{}` is NOT NULL, and this INSERT leaves it out", needed.name.text));
        }
        if let Some(tables) = view.query.as_links().filter(|_| names.is_empty()) {
            return Ok(tables.iter().map(|table| link(&table.text, table.at)).collect());
        }
        // As in standard SQL, listed columns are matched by position. Those of a `*` are matched by name, unless they
        // come from a view that lacks one of the names.
        let wanted: Vec<_> = names.iter().map(|name| name.text.clone()).collect();
        let of_view = view.query.starred().and_then(|table| self.columns.get(&table.text));
        let of_view = of_view.filter(|own| !wanted.iter().all(|name| own.contains(name))).cloned();
        let own: Option<Vec<_>> =
            view.query.columns().map(|own| own.into_iter().map(String::from).collect()).or(of_view);
        if let Some(own) = own.as_ref().filter(|own| !wanted.is_empty() && own.len() != wanted.len()) {
            return refuse(
                view.text.at,
                format!("the query has {} columns, and `{}` takes {}", own.len(), sink.text, wanted.len()),
            );
        }
        let mut last = format!("{}-query{suffix}", sink.text);
        self.view(last.clone(), view);
        if !wanted.is_empty() && own.as_ref() != Some(&wanted) {
            let columns = own
                .as_ref()
                .unwrap_or(&wanted)
                .iter()
                .zip(&wanted)
                .map(|(own, name)| format!("{} AS {}", quoted(own), quoted(name)));
            let query = format!("SELECT {} FROM {}", columns.collect::<Vec<_>>().join(", "), quoted(&last));
            last = format!("{}-columns{suffix}", sink.text);
            self.generated(&last, sink.at, &query);
        }
        if let Some(Entry { value: Tree { shape: Shape::Map(options), .. }, .. }) = self.operators.last_mut() {
            set_schema(options, &typed, spot(sink.at));
        }
        Ok(vec![link(&last, sink.at)])
    }
}
