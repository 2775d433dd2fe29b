//! A cursor over SQL tokens that tracks their offsets. `sqlparser` parses expressions, but the clauses around them are
//! parsed here, so that no clause can be accepted and then ignored.

use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::text::RESERVED;
use headgate_data::event::json::excerpt;
use headgate_model::expr::dialect;

const MAX_DEPTH: usize = 64;

/// An error or warning about SQL text, and its byte offset.
#[derive(Clone)]
pub struct SqlError {
    pub at: usize,
    pub why: String,
}

pub(super) type Parsed<T> = Result<T, SqlError>;

pub(super) fn refuse<T>(at: usize, why: impl Into<String>) -> Parsed<T> {
    Err(SqlError { at, why: why.into() })
}

#[derive(Clone)]
pub(super) struct Name {
    pub text: String,
    pub at: usize,
}

/// An expression with its offset, and its text on one line.
pub(super) struct SourceExpr {
    pub expr: Expr,
    pub at: usize,
    pub text: String,
}

pub(super) struct Cursor<'a> {
    pub text: &'a str,
    parser: Parser<'static>,
    /// The offset of each token, and then the text's length.
    starts: Vec<usize>,
    depth: usize,
}

/// Converts lines and columns, which must be in ascending order, to byte offsets.
fn offsets(text: &str, locations: impl Iterator<Item = Location>) -> Vec<usize> {
    let mut letters = text.chars();
    let mut here = (1, 1);
    let offset = |wanted: Location| {
        while here < (wanted.line, wanted.column)
            && let Some(letter) = letters.next()
        {
            here = if letter == '\n' { (here.0 + 1, 1) } else { (here.0, here.1 + 1) };
        }
        text.len() - letters.as_str().len()
    };
    locations.map(offset).collect()
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Parsed<Cursor<'a>> {
        let tokens = dialect::tokenize(text).or_else(|error| {
            refuse(offsets(text, [error.location].into_iter())[0], error.message.replacen("Un", "un", 1))
        })?;
        let mut starts = offsets(text, tokens.iter().map(|token| token.span.start));
        starts.push(text.len());
        Ok(Cursor { text, parser: dialect::parser(tokens).or_else(|why| refuse(0, why))?, starts, depth: 0 })
    }

    fn is_space(&self, index: usize) -> bool {
        matches!(self.parser.token_at(index).token, Token::Whitespace(_))
    }

    fn offset(&self, index: usize) -> usize {
        self.starts.get(index).copied().unwrap_or(self.text.len())
    }

    /// Where the next token starts.
    pub fn at(&self) -> usize {
        self.offset((self.parser.index()..).find(|&index| !self.is_space(index)).unwrap_or(usize::MAX))
    }

    /// The text from `at` to the end of the last token that was taken.
    pub fn since(&self, at: usize) -> &'a str {
        let last = (0..self.parser.index()).rfind(|&index| !self.is_space(index));
        &self.text[at..last.map_or(at, |last| self.offset(last + 1)).max(at)]
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub fn advance(&mut self) {
        self.parser.advance_token();
    }

    /// The token `ahead` tokens on, in upper case, if it is an unquoted word.
    pub fn word(&self, ahead: usize) -> Option<String> {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
            _ => None,
        }
    }

    /// Whether these words come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word(ahead).as_deref() == Some(word))
    }

    pub fn takes(&mut self, words: &str) -> bool {
        let sees = self.sees(words);
        if sees {
            for _ in words.split(' ') {
                self.advance();
            }
        }
        sees
    }

    pub fn takes_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found = match self.peek(0) {
            Token::EOF => "the end".into(),
            token => format!("`{}`", excerpt(&token.to_string())),
        };
        refuse(self.at(), format!("expected {what}, found {found}"))
    }

    pub fn expect(&mut self, words: &str) -> Parsed<()> {
        if self.takes(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn expect_token(&mut self, token: &Token) -> Parsed<()> {
        if self.takes_token(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn sees_name(&self) -> bool {
        matches!(self.peek(0), Token::Word(_)) && !self.word(0).is_some_and(|word| RESERVED.contains(&&*word))
    }

    /// Reads a name. Reserved words are accepted, since only a name can stand here.
    pub fn name(&mut self, what: &str) -> Parsed<Name> {
        let (at, text) = match self.peek(0) {
            Token::Word(word) => (self.at(), word.value.clone()),
            Token::Placeholder(name) => {
                return refuse(
                    self.at(),
                    format!("{what} is fixed when the pipeline is built, so it cannot be {name}"),
                );
            }
            _ => return self.expected(what),
        };
        self.advance();
        Ok(Name { text, at })
    }

    pub fn string(&mut self, what: &str) -> Parsed<Name> {
        let Token::SingleQuotedString(text) = self.peek(0) else { return self.expected(what) };
        let found = Name { text: text.clone(), at: self.at() };
        self.advance();
        Ok(found)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn in_parentheses<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.enclosed([Token::LParen, Token::RParen], inner)
    }

    pub fn enclosed<T>(&mut self, [open, close]: [Token; 2], inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return refuse(self.at(), "this is nested deeper than 64 levels");
        }
        self.expect_token(&open)?;
        self.depth += 1;
        let found = inner(self)?;
        self.depth -= 1;
        self.expect_token(&close).map(|()| found)
    }

    /// Skips past the end of the statement, after an error.
    pub fn recover(&mut self) {
        self.depth = 0;
        while !matches!(self.parser.next_token().token, Token::SemiColon | Token::EOF) {}
    }

    pub fn expression(&mut self) -> Parsed<SourceExpr> {
        let at = self.at();
        let first = self.parser.index();
        // Any other word can name a field.
        if self.sees("FROM") || self.sees("WHERE") || self.sees("GROUP BY") {
            return self.expected("an expression");
        }
        let expr = self.parser.parse_expr().map_err(|error| self.locate_error(error, at))?;
        let mut text = String::new();
        for index in first..self.parser.index() {
            if !self.is_space(index) {
                text.push_str(&self.text[self.offset(index)..self.offset(index + 1)]);
            } else if !text.ends_with(' ') {
                text.push(' ');
            }
        }
        Ok(SourceExpr { expr, at, text: text.trim().into() })
    }

    /// Converts a `sqlparser` error, which gives its location only in its message.
    fn locate_error(&self, error: sqlparser::parser::ParserError, fallback: usize) -> SqlError {
        let message = error.to_string();
        let place = message.rsplit_once(" at Line: ").and_then(|(_, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some(offsets(self.text, [Location::new(line.parse().ok()?, column.parse().ok()?)].into_iter())[0])
        });
        let mut why = dialect::explain(error);
        if place.is_some() {
            why.truncate(why.rfind(" at character ").max(why.rfind(" at line ")).unwrap_or(why.len()));
        }
        SqlError { at: place.unwrap_or(fallback), why }
    }
}
