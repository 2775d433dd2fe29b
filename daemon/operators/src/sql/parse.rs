//! Parses a query, refusing by name each clause that does not run.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Name, Parsed, refuse};
use super::step::{JoinKind, WindowKind};
use super::syntax::{
    Branch, Ending, GroupBy, Item, Join, Joined, OrderKey, Query, Select, Table, Windowed, default_name,
};

const MAX_BYTES: usize = 1 << 20;

/// Clauses that other engines have, each with its error message.
const UNSUPPORTED: [(&[&str], &str); 7] = [
    (&["NATURAL"], "NATURAL JOIN is not supported; name the columns in USING (…)"),
    (&["INTERSECT", "EXCEPT"], "{} between queries is not supported; UNION and UNION ALL are"),
    (&["WINDOW"], "a WINDOW clause is not supported; write the window in OVER (…)"),
    (&["VALUES"], "VALUES is not supported; an `inline` source holds literal events"),
    (&["WITH"], "WITH is not supported here"),
    (&["UNNEST"], "UNNEST is supported only after a table, as in FROM t CROSS JOIN UNNEST(t.list) AS u(item)"),
    (&["MATCH_RECOGNIZE", "LATERAL", "FOR", "INTO", "TABLESAMPLE", "PIVOT", "UNPIVOT"], "{} is not supported"),
];
/// The words that make a JOIN one of a kind which does not run. They must not be taken for a table's alias.
const OTHER_JOINS: [&str; 4] = ["SEMI", "ANTI", "ASOF", "POSITIONAL"];
const MAX_JOINS: usize = 64;

/// Parses text that must be exactly one query.
pub(super) fn parse(text: &str) -> Parsed<Query> {
    parse_with_text(text).map(|(query, _)| query)
}

/// A query without the comments and the `;` around it.
pub fn trimmed_query(text: &str) -> &str {
    parse_with_text(text).map_or(text, |(_, trimmed)| trimmed)
}

/// The nodes and ports that a query reads, each once.
pub fn tables_of(text: &str) -> Vec<String> {
    let tables = parse(text).into_iter().flat_map(|query| query.tables()).map(|table| table.text);
    tables.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

fn parse_with_text(text: &str) -> Parsed<(Query, &str)> {
    if text.len() > MAX_BYTES {
        return refuse(0, "the query is longer than 1 MiB");
    }
    let mut cursor = Cursor::new(text)?;
    let at = cursor.at();
    let query = cursor.query()?;
    let trimmed = cursor.since(at);
    cursor.takes_token(&Token::SemiColon);
    if *cursor.peek(0) == Token::EOF { Ok((query, trimmed)) } else { cursor.expected("the end of the query") }
}

impl Cursor<'_> {
    pub(super) fn query(&mut self) -> Parsed<Query> {
        if self.sees("WITH RECURSIVE") {
            return refuse(self.at(), "WITH RECURSIVE is not supported; a loop repeats a block");
        }
        let with = if self.takes("WITH") { self.list(Self::cte)? } else { Vec::new() };
        let mut branches = vec![self.branch()?];
        let mut distinct_branches = 0;
        while self.takes("UNION") {
            if !self.takes("ALL") {
                self.takes("DISTINCT");
                distinct_branches = branches.len() + 1;
            }
            branches.push(self.branch()?);
        }
        let ending = self.ending()?;
        self.refuse_unsupported()?;
        Ok(Query { with, branches, distinct_branches, ending })
    }

    fn ending(&mut self) -> Parsed<Option<Ending>> {
        let at = self.at();
        let order = if self.takes("ORDER BY") { self.list(Self::order_key)? } else { Vec::new() };
        let mut limit = self.takes("LIMIT").then(|| self.expression()).transpose()?;
        let offset = self.takes("OFFSET").then(|| self.expression()).transpose()?;
        let _ = offset.is_some() && (self.takes("ROWS") || self.takes("ROW"));
        if limit.is_none() && (self.takes("FETCH FIRST") || self.takes("FETCH NEXT")) {
            limit = Some(self.expression()?);
            if !self.takes("ROWS ONLY") && !self.takes("ROW ONLY") {
                return self.expected("ROWS ONLY");
            }
        }
        Ok((self.at() != at).then_some(Ending { at, order, limit, offset }))
    }

    fn order_key(&mut self) -> Parsed<OrderKey> {
        if self.sees("ALL") {
            return refuse(self.at(), "ORDER BY ALL is not supported; list the columns");
        }
        let by = self.expression()?;
        let descending = !self.takes("ASC") && self.takes("DESC");
        Ok(OrderKey { by, descending, nulls_first: !self.takes("NULLS LAST") && self.takes("NULLS FIRST") })
    }

    fn refuse_unsupported(&self) -> Parsed<()> {
        let word = self.word(0).unwrap_or_default();
        let found = UNSUPPORTED.iter().find(|(words, _)| words.contains(&&*word));
        found.map_or(Ok(()), |(_, why)| refuse(self.at(), why.replace("{}", &word)))
    }

    fn cte(&mut self) -> Parsed<(Name, Query)> {
        let name = self.name("a table's name")?;
        self.refuse_column_list()?;
        self.expect("AS")?;
        Ok((name, self.in_parentheses(Self::query)?))
    }

    pub(super) fn refuse_column_list(&self) -> Parsed<()> {
        match self.peek(0) {
            Token::LParen => {
                refuse(self.at(), "a list of column names is not supported here; name them with AS in the SELECT")
            }
            _ => Ok(()),
        }
    }

    fn branch(&mut self) -> Parsed<Branch> {
        let at = self.at();
        if *self.peek(0) == Token::LParen {
            return Ok(Branch::Nested(at, self.in_parentheses(Self::query)?.into()));
        }
        self.refuse_unsupported()?;
        self.expect("SELECT")?;
        if self.sees("DISTINCT ON") {
            return refuse(self.at(), "DISTINCT ON is not supported; write QUALIFY ROW_NUMBER() OVER (…) = 1");
        }
        let is_distinct = self.takes("DISTINCT");
        if !matches!(self.peek(1), Token::Comma | Token::Period)
            && !matches!(self.word(1).as_deref(), Some("FROM" | "AS"))
        {
            self.takes("ALL");
        }
        let items = self.list(Self::item)?;
        self.refuse_unsupported()?;
        self.expect("FROM")?;
        let from = self.table()?;
        let alias = self.alias("a table's name")?;
        self.refuse_column_list()?;
        let joins = self.joins()?;
        let condition = self.takes("WHERE").then(|| self.expression()).transpose()?;
        let group_by = self.takes("GROUP BY").then(|| self.group_by()).transpose()?;
        let having = self.takes("HAVING").then(|| self.expression()).transpose()?;
        let qualify = self.takes("QUALIFY").then(|| self.expression()).transpose()?;
        Ok(Branch::Select(Box::new(Select {
            at,
            is_distinct,
            items,
            from,
            alias,
            joins,
            condition,
            group_by,
            having,
            qualify,
        })))
    }

    fn joins(&mut self) -> Parsed<Vec<Join>> {
        let (mut joins, mut has_comma) = (Vec::new(), false);
        loop {
            let at = self.at();
            let is_comma = self.takes_token(&Token::Comma);
            let is_cross = is_comma || self.takes("CROSS JOIN");
            let Some(kind) = (if is_cross { Some(JoinKind::Inner) } else { self.join_kind()? }) else {
                return Ok(joins);
            };
            has_comma |= is_comma;
            if has_comma && kind.pads(0) {
                return refuse(at, "a RIGHT or FULL JOIN after a comma is not supported; write JOIN for the comma");
            } else if joins.len() == MAX_JOINS {
                return refuse(at, "a FROM has at most 64 joins");
            }
            let (table, alias) = self.joined_table()?;
            let mut join = Join { at, kind, table, alias, condition: None, using: Vec::new() };
            if is_cross {
                // The equality of such a join stands in WHERE.
            } else if self.takes("USING") {
                join.using = self.in_parentheses(|cursor| cursor.list(|cursor| cursor.name("a column's name")))?;
            } else {
                self.expect("ON")?;
                join.condition = Some(self.expression()?);
            }
            joins.push(join);
        }
    }

    fn join_kind(&mut self) -> Parsed<Option<JoinKind>> {
        let kinds = [
            ("INNER", JoinKind::Inner),
            ("LEFT", JoinKind::Left),
            ("RIGHT", JoinKind::Right),
            ("FULL", JoinKind::Full),
        ];
        let kind = kinds.into_iter().find(|(word, _)| self.takes(word)).map(|(_, kind)| kind);
        if let Some(word) = OTHER_JOINS.iter().find(|word| self.sees(word)) {
            return refuse(self.at(), format!("{word} JOIN is not supported; INNER, LEFT, RIGHT and FULL are"));
        } else if kind.is_none() {
            return Ok(self.takes("JOIN").then_some(JoinKind::Inner));
        }
        self.takes("OUTER");
        self.expect("JOIN").map(|()| kind)
    }

    fn joined_table(&mut self) -> Parsed<(Joined, Option<Name>)> {
        if self.takes("LATERAL UNNEST") || (*self.peek(1) == Token::LParen && self.takes("UNNEST")) {
            let list = Box::new(self.in_parentheses(Self::expression)?);
            let (count, alias) = (1 + usize::from(self.takes("WITH ORDINALITY")), self.alias("a table's name")?);
            let (at, mut columns) = (self.at(), Vec::new());
            if *self.peek(0) == Token::LParen {
                columns = self.in_parentheses(|cursor| cursor.list(|cursor| cursor.name("a column's name")))?;
            }
            if alias.is_none() || (columns.len() != count && (count, columns.len()) != (1, 0)) {
                return refuse(at, "write UNNEST(list) AS u(item), or UNNEST(list) WITH ORDINALITY AS u(item, number)");
            }
            return Ok((Joined::Unnest { list, columns }, alias));
        }
        let table = match self.table()? {
            Table::Named(name) if self.takes("FOR SYSTEM_TIME AS OF") => {
                self.expression().map(|_| Joined::Lookup(name))?
            }
            table => Joined::Table(table),
        };
        let alias = self.alias("a table's name")?;
        self.refuse_column_list().map(|()| (table, alias))
    }

    fn alias(&mut self, what: &str) -> Parsed<Option<Name>> {
        if let Some(word @ ("ISNULL" | "NOTNULL")) = self.word(0).as_deref() {
            return refuse(self.at(), format!("{word} is not supported; write IS NULL or IS NOT NULL"));
        }
        let is_clause = ["TABLESAMPLE", "PIVOT", "UNPIVOT"].iter().any(|word| self.sees(word))
            || (self.sees("USING") && *self.peek(1) == Token::LParen)
            || (OTHER_JOINS.iter().any(|word| self.sees(word))
                && matches!(self.word(1).as_deref(), Some("JOIN" | "LEFT")));
        (self.takes("AS") || (self.sees_name() && !is_clause)).then(|| self.name(what)).transpose()
    }

    fn item(&mut self) -> Parsed<Item> {
        let at = self.at();
        let is_qualified =
            matches!((self.peek(0), self.peek(1), self.peek(2)), (Token::Word(_), Token::Period, Token::Mul));
        let of = if is_qualified {
            let table = self.name("a table's name")?;
            self.advance();
            Some(table)
        } else {
            None
        };
        if !self.takes_token(&Token::Mul) {
            let expression = self.expression()?;
            let name = self.alias("a column's name")?.unwrap_or_else(|| default_name(&expression));
            return Ok(Item::Column(Box::new(expression), name));
        }
        let column = |cursor: &mut Self| cursor.name("a column's name");
        let has_except = self.takes("EXCEPT") || self.takes("EXCLUDE");
        let except = if !has_except {
            Vec::new()
        } else if *self.peek(0) == Token::LParen {
            self.in_parentheses(|cursor| cursor.list(column))?
        } else {
            vec![column(self)?]
        };
        if let Some(word) = self.word(0).filter(|word| word == "REPLACE" || word == "RENAME") {
            return refuse(self.at(), format!("* {word} is not supported; write `*, expression AS name`"));
        }
        Ok(Item::Star { at, of, except })
    }

    fn group_by(&mut self) -> Parsed<GroupBy> {
        if self.takes("ALL") {
            return Ok(GroupBy::All);
        }
        let key = |cursor: &mut Self| match cursor.word(0).filter(|_| *cursor.peek(1) == Token::LParen).as_deref() {
            _ if cursor.sees("GROUPING SETS") => refuse(cursor.at(), "GROUPING SETS is not supported"),
            Some(word @ ("ROLLUP" | "CUBE")) => refuse(cursor.at(), format!("{word} is not supported")),
            Some(word @ ("TUMBLE" | "HOP" | "SESSION")) => refuse(
                cursor.at(),
                format!("{word} in GROUP BY is not supported; write FROM TABLE({word}(TABLE t, DESCRIPTOR(time), …))"),
            ),
            _ => cursor.expression(),
        };
        self.list(key).map(GroupBy::Keys)
    }

    fn table(&mut self) -> Parsed<Table> {
        if self.sees("TABLE") && *self.peek(1) == Token::LParen {
            self.advance();
            return self.in_parentheses(Self::table_function);
        }
        if matches!((self.peek(0), self.peek(1)), (Token::Word(_), Token::LParen)) || self.sees("LATERAL") {
            self.refuse_unsupported()?;
            return self.table_function();
        }
        self.plain_table()
    }

    fn plain_table(&mut self) -> Parsed<Table> {
        if *self.peek(0) == Token::LParen {
            return Ok(Table::Nested(self.in_parentheses(Self::query)?.into()));
        }
        let mut name = self.name("a table's name")?;
        if self.takes_token(&Token::Period) {
            name.text = format!("{}.{}", name.text, self.name("a port's name")?.text);
        }
        if *self.peek(0) == Token::Minus {
            return refuse(name.at, "a name that holds `-` needs double quotes");
        }
        Ok(Table::Named(name))
    }

    fn table_function(&mut self) -> Parsed<Table> {
        let name = self.name("a function's name")?;
        let kind = match &*name.text.to_uppercase() {
            "TUMBLE" => Some(WindowKind::Tumble),
            "HOP" => Some(WindowKind::Hop),
            "SESSION" => Some(WindowKind::Session),
            "CUMULATE" => return refuse(name.at, "CUMULATE is not supported; TUMBLE, HOP and SESSION are"),
            _ => None,
        };
        self.in_parentheses(|cursor| {
            cursor.expect("TABLE")?;
            let table = cursor.plain_table()?;
            match kind {
                Some(kind) => cursor.window(name.at, kind, table),
                None => Ok(Table::Call(name, Box::new(table))),
            }
        })
    }

    fn window(&mut self, at: usize, kind: WindowKind, table: Table) -> Parsed<Table> {
        let mut partition = Vec::new();
        if self.sees("PARTITION BY") && kind != WindowKind::Session {
            return refuse(self.at(), "only SESSION takes PARTITION BY");
        } else if self.takes("PARTITION BY") {
            let is_listed = *self.peek(0) == Token::LParen;
            partition = if is_listed {
                self.in_parentheses(|cursor| cursor.list(Self::expression))?
            } else {
                vec![self.expression()?]
            };
        }
        self.expect_token(&Token::Comma)?;
        while !partition.is_empty() && !self.sees("DESCRIPTOR") {
            partition.push(self.expression()?);
            self.expect_token(&Token::Comma)?;
        }
        self.expect("DESCRIPTOR")?;
        let time = self.in_parentheses(Self::expression)?;
        self.expect_token(&Token::Comma)?;
        Ok(Table::Windowed(Box::new(Windowed {
            at,
            kind,
            table,
            partition,
            time,
            lengths: self.list(Self::expression)?,
        })))
    }
}
