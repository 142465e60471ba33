//! The lexer, and a cursor over its tokens.

use logos::Logos;

use super::Number;
use crate::error::Problem;

pub type Parsed<T> = Result<T, Problem>;

#[derive(Logos, Debug, Clone, Copy, PartialEq)]
#[logos(skip r"[ \t\r\n\f\x00\u{feff}]+|//[^\n]*")]
pub enum Token<'a> {
    #[regex(r"[a-zA-Z_$%][a-zA-Z0-9_$]*")]
    Name(&'a str),
    /// A directive or a modifier, without its dot.
    #[regex(r"\.[a-zA-Z0-9_$]+(::[a-zA-Z0-9_]+)*", |lexer| &lexer.slice()[1..])]
    Dotted(&'a str),
    #[regex(r"[0-9][0-9a-zA-Z]*|[0-9]+\.[0-9]*([eE][+-]?[0-9]+)?|[0-9]+[eE][+-][0-9]+", |lexer| number(lexer.slice()))]
    Number(Number),
    #[token("\"", string)]
    Text(&'a str),
    #[regex(r"[-+*,;:(){}\[\]<>=@!|]", |lexer| lexer.slice().as_bytes()[0] as char)]
    Mark(char),
    #[token("/*", block_comment)]
    Comment,
    Invalid,
    End,
}

fn string<'a>(lexer: &mut logos::Lexer<'a, Token<'a>>) -> Option<&'a str> {
    let mut escaped = false;
    let rest = lexer.remainder();
    let end = rest.bytes().position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    })?;
    lexer.bump(end + 1);
    Some(&rest[..end])
}

fn block_comment<'a>(lexer: &mut logos::Lexer<'a, Token<'a>>) -> bool {
    lexer.remainder().find("*/").map(|end| lexer.bump(end + 2)).is_some()
}

fn number(text: &str) -> Option<Number> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix)
            .ok()
            .map(|x| Number::Integer(x as i64))
    };
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        Some(("0f" | "0F", digits)) if digits.len() == 8 => {
            u32::from_str_radix(digits, 16).ok().map(Number::Single)
        }
        Some(("0d" | "0D", digits)) if digits.len() == 16 => {
            u64::from_str_radix(digits, 16).ok().map(|bits| Number::Double(f64::from_bits(bits)))
        }
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Number::Double),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}

pub struct Cursor<'a> {
    lexer: logos::Lexer<'a, Token<'a>>,
    pub token: Token<'a>,
    /// The byte offset of `token`.
    pub at: u32,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { lexer: Token::lexer(text), token: Token::End, at: 0 };
        cursor.advance();
        cursor
    }

    /// Returns the current token and moves to the next.
    pub fn advance(&mut self) -> Token<'a> {
        let next = self.lexer.find(|token| *token != Ok(Token::Comment));
        self.at = self.lexer.span().start as u32;
        std::mem::replace(
            &mut self.token,
            next.map_or(Token::End, |token| token.unwrap_or(Token::Invalid)),
        )
    }

    pub fn problem<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(Problem { at: self.at, message: message.into() })
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        match self.token {
            Token::End => self.problem(format!("expected {what}, but the text ends")),
            _ => self.problem(format!("expected {what}")),
        }
    }

    pub fn accept(&mut self, token: Token<'_>) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn eat(&mut self, mark: char) -> bool {
        self.accept(Token::Mark(mark))
    }

    pub fn expect(&mut self, mark: char) -> Parsed<()> {
        if self.eat(mark) { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        let Token::Name(name) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(name)
    }

    pub fn dotted(&mut self) -> Option<&'a str> {
        let Token::Dotted(word) = self.token else { return None };
        self.advance();
        Some(word)
    }

    pub fn count(&mut self) -> Parsed<u32> {
        let Token::Number(Number::Integer(count @ 0..=0xffff_ffff)) = self.token else {
            return self.expected("a whole number below 2^32");
        };
        self.advance();
        Ok(count as u32)
    }

    /// One or more items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items with commas between them, and then `close`.
    pub fn list<T>(
        &mut self,
        close: char,
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let items =
            if self.token == Token::Mark(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close)?;
        Ok(items)
    }

    pub fn skip_past(&mut self, mark: char) -> Parsed<()> {
        while !matches!(self.token, Token::End | Token::Invalid) && self.token != Token::Mark(mark)
        {
            self.advance();
        }
        self.expect(mark)
    }
}
