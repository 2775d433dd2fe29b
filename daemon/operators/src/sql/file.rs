//! Reads the statements of a `.sql` file into the tree that the same pipeline would have in YAML.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Name, Parsed, SqlError, refuse};
use super::tables::{Column, Insert, Table, Tables, View, entry};
use headgate_data::event::Scanner;
use headgate_data::event::time::Micros;
use headgate_model::expr::{self, Constant, Term, Value, unknown};
use headgate_model::plan::{FunctionPlan, Language};
use headgate_model::vars::{Entry, Problem, Shape, Spot, Tree};

/// Bounds memory, since tokens and trees take up to 300 times the size of their text.
const MAX_BYTES: usize = 2 << 20;
const STATEMENTS: &str = "CREATE TABLE, LOOKUP TABLE, VIEW, OPERATOR, FUNCTION, VARIABLE or TEST, INSERT INTO, or SET";

/// `spot` turns a byte offset into a location. A statement with an error is skipped, and the rest are still read.
pub fn read_file(text: &str, spot: &dyn Fn(usize) -> Spot) -> Result<(Tree, Vec<FunctionPlan>), Vec<Problem>> {
    let problem = |SqlError { at, why }| Problem { spot: spot(at), message: why };
    if text.len() > MAX_BYTES {
        return Err(vec![Problem { spot: spot(0), message: "a `.sql` file is at most 2 MiB long".into() }]);
    }
    let cursor = Cursor::new(text).map_err(|error| vec![problem(error)])?;
    let mut reader = Reader {
        cursor,
        spot,
        tables: Tables::default(),
        functions: Vec::new(),
        top: Vec::new(),
        variables: Vec::new(),
        tests: Vec::new(),
    };
    let mut problems = Vec::new();
    while *reader.cursor.peek(0) != Token::EOF {
        if let Err(error) = reader.statement() {
            problems.push(problem(error));
            reader.cursor.recover();
        }
    }
    let Reader { tables, functions, mut top, variables, tests, .. } = reader;
    let start = Spot { line: 1, column: 1 };
    let section = |key: &str, shape| Entry { key: key.into(), spot: start, value: Tree { spot: start, shape } };
    if !variables.is_empty() {
        top.push(section("variables", Shape::Map(variables)));
    }
    match tables.into_sections(&mut top, spot) {
        Ok(sections) => top.extend(
            sections
                .into_iter()
                .filter(|(_, nodes)| !nodes.is_empty())
                .map(|(key, nodes)| section(key, Shape::Map(nodes))),
        ),
        Err(error) if problems.is_empty() => problems.push(problem(error)),
        Err(_) => {}
    }
    if !tests.is_empty() {
        top.push(section("tests", Shape::List(tests)));
    }
    if problems.is_empty() { Ok((Tree { spot: start, shape: Shape::Map(top) }, functions)) } else { Err(problems) }
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    spot: &'a dyn Fn(usize) -> Spot,
    tables: Tables,
    functions: Vec<FunctionPlan>,
    /// The top-level settings from SET statements.
    top: Vec<Entry>,
    variables: Vec<Entry>,
    tests: Vec<Tree>,
}

/// Adds an option. With `nests`, `batch.timeout` is the key `timeout` of `batch`.
fn insert(entries: &mut Vec<Entry>, at: usize, new: Entry, nests: bool) -> Parsed<()> {
    let nested = new.key.split_once('.').filter(|_| nests);
    let key = nested.map_or(&*new.key, |(outer, _)| outer);
    let place = entries.iter().position(|known| known.key == key);
    let Some((_, inner)) = nested else {
        if place.is_some() {
            return refuse(at, format!("`{key}` is given twice"));
        }
        entries.push(new);
        return Ok(());
    };
    let outer = match place {
        Some(place) => &mut entries[place],
        None => entries.push_mut(entry(key, new.spot, Shape::Map(Vec::new()))),
    };
    match &mut outer.value.shape {
        Shape::Map(entries) => insert(entries, at, Entry { key: inner.into(), ..new.clone() }, false),
        _ => refuse(at, format!("`{key}` is given twice")),
    }
}

fn option(cursor: &mut Cursor, spot: &dyn Fn(usize) -> Spot) -> Parsed<(usize, Entry)> {
    let Name { text: key, at } = match cursor.peek(0) {
        Token::Word(_) => cursor.name("an option's name")?,
        _ => cursor.string("an option's name in single quotes")?,
    };
    cursor.expect_token(&Token::Eq)?;
    Ok((at, Entry { key, spot: spot(at), value: value(cursor, spot)? }))
}

fn options(cursor: &mut Cursor, spot: &dyn Fn(usize) -> Spot, nests: bool) -> Parsed<Vec<Entry>> {
    let listed = cursor.in_parentheses(|cursor| {
        if *cursor.peek(0) == Token::RParen { Ok(Vec::new()) } else { cursor.list(|cursor| option(cursor, spot)) }
    })?;
    let mut entries = Vec::new();
    for (at, entry) in listed {
        insert(&mut entries, at, entry, nests)?;
    }
    Ok(entries)
}

fn value(cursor: &mut Cursor, spot: &dyn Fn(usize) -> Spot) -> Parsed<Tree> {
    let at = cursor.at();
    let shape = match cursor.peek(0).clone() {
        Token::LParen => Shape::Map(options(cursor, spot, false)?),
        _ if cursor.takes("ARRAY") => Shape::List(cursor.enclosed([Token::LBracket, Token::RBracket], |cursor| {
            if *cursor.peek(0) == Token::RBracket { Ok(Vec::new()) } else { cursor.list(|cursor| value(cursor, spot)) }
        })?),
        _ if cursor.takes("NULL") => Shape::Null,
        _ if cursor.takes("TRUE") => Shape::Bool(true),
        _ if cursor.takes("FALSE") => Shape::Bool(false),
        Token::SingleQuotedString(text) | Token::Placeholder(text) => {
            cursor.advance();
            Shape::Text(text)
        }
        Token::Minus | Token::Number(..) => {
            cursor.takes_token(&Token::Minus);
            cursor.advance();
            match cursor.since(at) {
                number if Scanner::default().validate(number.as_bytes()).is_ok() => Shape::Number(number.into()),
                _ => return refuse(at, "write this number as JSON would, such as 0.5 or -7"),
            }
        }
        _ => {
            return cursor.expected("a value: 'text', a number, TRUE, FALSE, NULL, $name, ARRAY[…] or ('key' = value)");
        }
    };
    Ok(Tree { spot: spot(at), shape })
}

/// The type of a port's schema that an SQL type stands for.
fn column_type(cursor: &mut Cursor) -> Parsed<String> {
    const TYPES: [(&str, &[&str]); 10] = [
        ("string", &["STRING", "VARCHAR", "TEXT"]),
        ("int", &["BIGINT", "INT", "INTEGER", "SMALLINT", "TINYINT"]),
        ("float", &["DOUBLE", "FLOAT", "REAL"]),
        ("decimal", &["DECIMAL", "NUMERIC"]),
        ("date", &["DATE"]),
        ("bool", &["BOOLEAN", "BOOL"]),
        ("timestamp", &["TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMPTZ"]),
        ("object", &["OBJECT", "ROW", "MAP"]),
        ("array", &["ARRAY"]),
        ("any", &["ANY", "VARIANT"]),
    ];
    let Name { text, at } = cursor.name("a type")?;
    let Some((kind, _)) = TYPES.iter().find(|(_, names)| names.contains(&&*text.to_uppercase())) else {
        return refuse(at, unknown("type", &text, TYPES.iter().map(|(_, names)| names[0])));
    };
    cursor.takes("PRECISION");
    if *cursor.peek(0) == Token::Lt {
        return refuse(cursor.at(), format!("the types inside a column are not supported; write `{text}` alone"));
    } else if *cursor.peek(0) == Token::LParen && *kind == "timestamp" {
        cursor.in_parentheses(Cursor::expression)?;
    } else if *cursor.peek(0) == Token::LParen && *kind == "decimal" {
        let sizes = cursor.in_parentheses(|cursor| cursor.list(|cursor| cursor.expression().map(|size| size.text)))?;
        let exact = expr::Type::parse(&format!("DECIMAL({})", sizes.join(", "))).or_else(|why| refuse(at, why))?;
        return Ok(exact.name().to_lowercase());
    } else if *cursor.peek(0) == Token::LParen {
        return refuse(cursor.at(), format!("a length or precision is not supported; write `{text}` alone"));
    }
    Ok((*kind).into())
}

/// The lateness that `FOR ts AS ts - INTERVAL '5' SECOND` stands for.
fn watermark(cursor: &mut Cursor, table: &Table) -> Parsed<Micros> {
    let column = cursor.name("a column's name")?;
    let declared = || {
        table
            .columns
            .iter()
            .map(|column| &column.name)
            .chain(table.computed.iter().map(|(name, _)| name))
            .map(|name| &*name.text)
    };
    if !table.columns.is_empty() && declared().all(|name| name != column.text) {
        return refuse(column.at, unknown("column", &column.text, declared()));
    }
    cursor.expect("AS")?;
    let expression = cursor.expression()?;
    let is_column = |term: &Term| super::terms::is_field(term, &column.text);
    match expr::lower(&expression.expr, &mut Default::default(), &mut ()).or_else(|why| refuse(expression.at, why))? {
        ref term if is_column(term) => Ok(0),
        Term::Arithmetic(expr::Arithmetic::Subtract, ref pair)
            if let (true, Term::Constant(Constant::Plain(Value::Interval(lateness @ 0..)))) =
                (is_column(&pair[0]), &pair[1]) =>
        {
            Ok(*lateness)
        }
        _ => refuse(expression.at, format!("a WATERMARK is `{0}` or `{0} - INTERVAL '5' SECOND`", column.text)),
    }
}

fn table_element(cursor: &mut Cursor, table: &mut Table) -> Parsed<()> {
    if let Some(words) = ["PRIMARY KEY", "UNIQUE", "CONSTRAINT"].into_iter().find(|words| cursor.sees(words)) {
        return refuse(cursor.at(), format!("{words} is not supported"));
    } else if cursor.takes("WATERMARK FOR") {
        table.lateness = Some(watermark(cursor, table)?);
        return Ok(());
    }
    let name = cursor.name("a column's name")?;
    if table
        .columns
        .iter()
        .map(|column| &column.name)
        .chain(table.computed.iter().map(|(name, _)| name))
        .any(|known| known.text == name.text)
    {
        return refuse(name.at, format!("two columns are called `{}`", name.text));
    } else if cursor.takes("AS") {
        let at = cursor.expression()?.at;
        table.computed.push((name, cursor.since(at).into()));
        return Ok(());
    }
    let kind = column_type(cursor)?;
    if cursor.sees("METADATA") {
        return refuse(cursor.at(), "METADATA is not supported; write `name AS META('kafka.offset')`");
    }
    table.columns.push(Column { name, kind, is_optional: !cursor.takes("NOT NULL") });
    Ok(())
}

impl Reader<'_> {
    fn with(&mut self) -> Parsed<Vec<Entry>> {
        let has_options =
            self.cursor.sees("WITH") && *self.cursor.peek(1) == Token::LParen && self.cursor.takes("WITH");
        if has_options { options(&mut self.cursor, self.spot, true) } else { Ok(Vec::new()) }
    }

    fn statement(&mut self) -> Parsed<()> {
        let cursor = &mut self.cursor;
        // Statement sets are accepted and ignored, since all INSERTs of a file run together anyway.
        if cursor.takes_token(&Token::SemiColon) || cursor.takes("EXECUTE STATEMENT SET BEGIN") {
            return Ok(());
        } else if cursor.takes("BEGIN STATEMENT SET") || cursor.takes("END") {
        } else if cursor.takes("SET") {
            let (at, entry) = option(cursor, self.spot)?;
            let section = entry.key.split('.').next().unwrap_or_default();
            if !["name", "control", "daemon"].contains(&section) {
                return refuse(at, unknown("setting", section, ["name", "control", "daemon"]));
            }
            insert(&mut self.top, at, entry, true)?;
        } else if cursor.takes("INSERT INTO") {
            let sink = cursor.name("a table's name")?;
            let is_listed =
                *cursor.peek(0) == Token::LParen && !matches!(cursor.word(1).as_deref(), Some("SELECT" | "WITH"));
            let columns = is_listed
                .then(|| cursor.in_parentheses(|cursor| cursor.list(|cursor| cursor.name("a column's name"))))
                .transpose()?;
            let view = self.view(sink, Vec::new())?;
            self.tables.inserts.push(Insert { view, columns });
        } else if cursor.takes("CREATE") {
            cursor.takes("TEMPORARY");
            self.create()?;
        } else {
            return cursor.expected(STATEMENTS);
        }
        if *self.cursor.peek(0) == Token::EOF { Ok(()) } else { self.cursor.expect_token(&Token::SemiColon) }
    }

    fn view(&mut self, name: Name, options: Vec<Entry>) -> Parsed<View> {
        let at = self.cursor.at();
        let query = self.cursor.query()?;
        Ok(View { name, options, text: Name { text: self.cursor.since(at).into(), at }, query })
    }

    fn create(&mut self) -> Parsed<()> {
        if self.cursor.takes("LOOKUP TABLE") {
            let name = self.cursor.name("a name")?;
            let options = self.with()?;
            self.tables.lookups.push((name, options));
            return Ok(());
        }
        let what = self.cursor.word(0).unwrap_or_default();
        if !["TABLE", "VIEW", "OPERATOR", "FUNCTION", "VARIABLE", "TEST"].contains(&&*what) {
            return self.cursor.expected("TABLE, LOOKUP TABLE, VIEW, OPERATOR, FUNCTION, VARIABLE or TEST");
        }
        self.cursor.advance();
        let name = if what == "TEST" {
            self.cursor.string("the test's name in single quotes")?
        } else {
            self.cursor.name("a name")?
        };
        let spot = (self.spot)(name.at);
        match &*what {
            "TABLE" => {
                let mut table =
                    Table { name, columns: Vec::new(), computed: Vec::new(), lateness: None, options: Vec::new() };
                if *self.cursor.peek(0) == Token::LParen {
                    self.cursor.in_parentheses(|cursor| cursor.list(|cursor| table_element(cursor, &mut table)))?;
                }
                table.options = self.with()?;
                self.tables.tables.push(table);
            }
            "VIEW" => {
                self.cursor.refuse_column_list()?;
                let options = self.with()?;
                self.cursor.expect("AS")?;
                let view = self.view(name, options)?;
                self.tables.operators.push(Ok(view));
            }
            "OPERATOR" => {
                let options = self.with()?;
                self.tables.operators.push(Err((name, options)));
            }
            "VARIABLE" => {
                self.cursor.expect("DEFAULT")?;
                let value = value(&mut self.cursor, self.spot)?;
                insert(&mut self.variables, name.at, Entry { key: name.text, spot, value }, false)?;
            }
            "TEST" => {
                let mut entries = vec![entry("name", spot, Shape::Text(name.text))];
                for option in self.with()? {
                    insert(&mut entries, name.at, option, false)?;
                }
                self.tests.push(Tree { spot, shape: Shape::Map(entries) });
            }
            _ => self.function(&name)?,
        }
        Ok(())
    }

    fn function(&mut self, name: &Name) -> Parsed<()> {
        let parameter = |cursor: &mut Cursor| match cursor.name("a parameter's name")? {
            Name { text, .. } if text.is_ascii() && expr::is_variable_name(&text) => Ok(text),
            Name { at, .. } => refuse(at, "a parameter's name has ASCII letters, digits and `_`"),
        };
        let list = |cursor: &mut Cursor| {
            if *cursor.peek(0) == Token::RParen { Ok(Vec::new()) } else { cursor.list(parameter) }
        };
        let parameters =
            (*self.cursor.peek(0) == Token::LParen).then(|| self.cursor.in_parentheses(list)).transpose()?;
        self.cursor.expect("AS")?;
        let body = self.cursor.string("the function's body in single quotes")?;
        self.cursor.expect("LANGUAGE")?;
        let Some((_, language)) = Language::ALL.into_iter().find(|(word, _)| self.cursor.takes(word)) else {
            return self.cursor.expected("VRL or PLUGIN");
        };
        let options = self.with()?;
        let own = name.text.to_lowercase();
        let fault = match (language, &parameters) {
            _ if !expr::is_variable_name(&own) => "a function's name has letters, digits and `_`",
            _ if self.functions.iter().any(|known| known.name == own) => "this function is defined twice",
            _ if options.iter().any(|option| ["script", "script_file", "plugin"].contains(&&*option.key)) => {
                "a function's script or plugin goes after AS"
            }
            (Language::Plugin, Some(_)) => "a plugin takes a table, so it has no parameters",
            (Language::Rust, None) => "a closure takes values, so it needs a list of parameters",
            (_, Some(_)) if !options.is_empty() => "only a function that takes a table has options",
            _ => "",
        };
        if !fault.is_empty() {
            return refuse(name.at, fault);
        }
        let body = Tree { spot: (self.spot)(body.at), shape: Shape::Text(body.text) };
        self.functions.push(FunctionPlan { name: own, parameters, language, body, options, native: None });
        Ok(())
    }
}
