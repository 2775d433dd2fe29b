//! Parses a query, refusing by name each clause that does not run.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Name, Parsed, refuse};
use super::step::WindowKind;
use super::syntax::{Branch, GroupBy, Item, Query, Select, Table, Windowed, default_name};

const MAX_BYTES: usize = 1 << 20;
const NO_JOIN: &str =
    "JOIN is not supported; use `lookup()` with a lookup table, or export the job to Flink and join there";

/// Clauses that other engines have, each with its error message.
const UNSUPPORTED: [(&[&str], &str); 9] = [
    (&["JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL"], NO_JOIN),
    (&["ORDER"], "ORDER BY is not supported, since a stream has no end to sort at"),
    (&["LIMIT", "OFFSET", "FETCH"], "{} is not supported; `throttle` and `split` thin a stream out"),
    (&["INTERSECT", "EXCEPT"], "{} between queries is not supported; UNION ALL is"),
    (&["UNION"], "UNION without ALL is not supported; write UNION ALL, and GROUP BY to remove repeats"),
    (&["WINDOW"], "a WINDOW clause is not supported; write the window in OVER (…)"),
    (&["VALUES"], "VALUES is not supported; an `inline` source holds literal events"),
    (&["WITH"], "WITH is not supported here"),
    (
        &["MATCH_RECOGNIZE", "LATERAL", "UNNEST", "FOR", "INTO", "TABLESAMPLE", "PIVOT", "UNPIVOT"],
        "{} is not supported",
    ),
];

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
    let tables = parse(text).into_iter().flat_map(|query| query.summary().tables).map(|table| table.text);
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
        while self.takes("UNION ALL") {
            branches.push(self.branch()?);
        }
        self.refuse_unsupported()?;
        Ok(Query { with, branches })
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
            return Ok(Branch::Nested(at, self.in_parentheses(Self::query)?));
        }
        self.refuse_unsupported()?;
        self.expect("SELECT")?;
        if self.sees("DISTINCT") {
            return refuse(self.at(), "SELECT DISTINCT is not supported; GROUP BY the same columns");
        }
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
        if *self.peek(0) == Token::Comma {
            return refuse(self.at(), NO_JOIN);
        }
        let condition = self.takes("WHERE").then(|| self.expression()).transpose()?;
        let group_by = self.takes("GROUP BY").then(|| self.group_by()).transpose()?;
        let having = self.takes("HAVING").then(|| self.expression()).transpose()?;
        let qualify = self.takes("QUALIFY").then(|| self.expression()).transpose()?;
        Ok(Branch::Select(Box::new(Select { at, items, from, alias, condition, group_by, having, qualify })))
    }

    fn alias(&mut self, what: &str) -> Parsed<Option<Name>> {
        if let Some(word @ ("ISNULL" | "NOTNULL")) = self.word(0).as_deref() {
            return refuse(self.at(), format!("{word} is not supported; write IS NULL or IS NOT NULL"));
        }
        let is_clause = ["TABLESAMPLE", "PIVOT", "UNPIVOT"].iter().any(|word| self.sees(word));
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
            return self.in_parentheses(Self::query).map(Table::Nested);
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
