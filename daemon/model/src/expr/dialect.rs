//! Parses expression text with `sqlparser`, in a dialect where any word can name a field.

use sqlparser::ast::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError, Whitespace};

pub(super) const MAX_DEPTH: usize = 1_000;
pub(super) const TOO_DEEP: &str = "the expression is nested deeper than 1,000 levels";
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Headgate;

impl Dialect for Headgate {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    fn supports_dollar_placeholder(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_dictionary_syntax(&self) -> bool {
        true
    }

    fn supports_named_fn_args_with_colon_operator(&self) -> bool {
        true
    }

    /// Logs have fields called `user`, `date` and `interval`, so a keyword is one only where its syntax follows.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        // The parser would try these again as field names after an error, which hides the real cause.
        if let keyword @ (Keyword::NOT | Keyword::CASE) = word.keyword {
            parser.advance_token();
            return Some(if keyword == Keyword::NOT { parser.parse_not() } else { parser.parse_case_expr() });
        }
        if matches!(word.keyword, Keyword::CURRENT_TIME | Keyword::LOCALTIME | Keyword::LOCALTIMESTAMP) {
            let why = format!("{word} is not supported; write now(), or \"{word}\" for a field of that name");
            return Some(Err(ParserError::ParserError(why)));
        }
        let is_syntax = match (word.keyword, &parser.peek_nth_token_ref(1).token) {
            (Keyword::TRUE | Keyword::FALSE | Keyword::NULL, _) => true,
            (Keyword::CURRENT_DATE | Keyword::CURRENT_TIMESTAMP | Keyword::SELECT, _) => true,
            (Keyword::ARRAY, Token::LBracket) | (Keyword::INTERVAL, Token::Number(..)) => true,
            (_, next) => matches!(next, Token::LParen | Token::SingleQuotedString(_)),
        };
        if is_syntax { None } else { Some(parser.parse_identifier().map(Expr::Identifier)) }
    }
}

pub(super) fn parse(text: &str) -> Result<Expr, String> {
    if text.len() > MAX_BYTES {
        return Err("the expression is longer than 1 MiB".into());
    }
    let mut parser = parser(tokenize(text).map_err(|error| plain(&error.to_string()))?)?;
    let parsed = parser.parse_expr().and_then(|expr| match parser.peek_token() {
        next if next.token == Token::EOF => Ok(expr),
        next => parser.expected("an operator or the end", next),
    });
    let is_vrl = text
        .trim_start_matches([' ', '(', '!'])
        .strip_prefix('.')
        .is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    let hint = if text.contains("${env:") || text.contains("${file:") {
        "; an expression cannot hold `${env:…}` or `${file:…}`, so put it under `variables` and write `$name` here"
    } else if is_vrl {
        "; this is SQL, where `.level == \"debug\"` is written `level = 'debug'`"
    } else {
        ""
    };
    parsed.map_err(|error| explain(error) + hint)
}

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    let mut tokens = Tokenizer::new(&Headgate, text).tokenize_with_location()?;
    blank_key_words(&mut tokens);
    // Otherwise `1_000` would be 1, in a column that is called `_000`.
    match tokens.windows(2).find(|pair| matches!((&pair[0].token, &pair[1].token), (Token::Number(..), Token::Word(_))))
    {
        Some(pair) => Err(TokenizerError {
            message: format!("`{}{}` is not a number", pair[0], pair[1]),
            location: pair[0].span.start,
        }),
        None => Ok(tokens),
    }
}

/// In `JSON_OBJECT(KEY 'a' VALUE x)`, the word KEY adds nothing, and the parser does not know it.
fn blank_key_words(tokens: &mut [TokenWithSpan]) {
    let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    for place in 0..tokens.len() {
        let mut words = tokens[place..].iter().map(|it| &it.token).filter(|it| !matches!(it, Token::Whitespace(_)));
        if is(&tokens[place].token, Keyword::KEY)
            && matches!(words.nth(1), Some(Token::SingleQuotedString(_)))
            && words.next().is_some_and(|word| is(word, Keyword::VALUE))
        {
            tokens[place].token = Token::Whitespace(Whitespace::Space);
        }
    }
}

pub fn parser(tokens: Vec<TokenWithSpan>) -> Result<Parser<'static>, String> {
    check_chains(&tokens)?;
    Ok(Parser::new(&Headgate).with_recursion_limit(MAX_DEPTH + 8).with_tokens_with_locations(tokens))
}

pub fn explain(error: ParserError) -> String {
    match error {
        ParserError::RecursionLimitExceeded => TOO_DEEP.into(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => plain(&message),
    }
}

fn plain(message: &str) -> String {
    let message =
        message.replace("Expected: ", "expected ").replace("found: EOF", "found the end").replace("found: ", "found ");
    message
        .replace(" at Line: 1, Column: ", " at character ")
        .replace("Line: ", "line ")
        .replace("Column: ", "character ")
}

/// The parser's own limit does not see `a+b+c…`, whose tree could overflow the stack just by being dropped.
/// This bounds the depth loosely, by tokens; lowering then applies the exact limit.
fn check_chains(tokens: &[TokenWithSpan]) -> Result<(), String> {
    #[derive(Default)]
    struct Level {
        chain: usize,
        inner: usize,
        deepest: usize,
    }
    let mut outer = Vec::new();
    let mut level = Level::default();
    for token in tokens {
        match &token.token {
            Token::Whitespace(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => outer.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default()).deepest;
                level.chain += 1;
                level.inner = level.inner.max(inner);
            }
            Token::Comma | Token::SemiColon => {
                level.chain = 0;
                level.inner = 0;
            }
            _ => level.chain += 1,
        }
        level.deepest = level.deepest.max(level.chain + level.inner);
        if level.deepest > 20 * MAX_DEPTH || outer.len() > MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
    }
    Ok(())
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}
