//! Sizes a policy up from its tokens, and takes its bulk out of the parser's way.
//!
//! The parser builds its whole tree before it gives any of it, and so takes 780 MB over a 10 MB array
//! of ports, where this takes 35. So a file with too many rules is turned away first, and long arrays and long runs of
//! comments are overwritten with spaces. Every offset stays as it was, and `source` reads those
//! arrays from the text, an item at a time.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use anyhow::Error;
use toml_parser::Source;
use toml_parser::lexer::{Token, TokenKind};

use crate::error::invalid;
use crate::policy::Kind;
use crate::policy::rules::check_count;

/// An array or a run of comments is long with more tokens than this.
const LONG: usize = 64;
/// What else the parser may be given: far more than any policy has, and than any rule.
const TOKENS_OF_FILE: usize = 500_000;
const TOKENS_OF_RULE: usize = 1000;

pub fn is_filler(token: &Token) -> bool {
    matches!(
        token.kind(),
        TokenKind::Whitespace | TokenKind::Comment | TokenKind::Newline | TokenKind::Eof
    )
}

/// The text for the parser; or else where it has too much, and what.
pub fn lighten(text: &str) -> Result<Cow<'_, str>, (usize, Error)> {
    let (mut names, mut bulk) = (Names::default(), Bulk::default());
    for token in Source::new(text).lex() {
        names.note(&token, text);
        bulk.note(&token);
        let (offset, rules) =
            (token.span().start(), names.all.iter().map(HashSet::len).sum::<usize>());
        for kind in Kind::ALL {
            check_count(kind, names.all[kind as usize].len()).map_err(|error| (offset, error))?;
        }
        if bulk.kept() > TOKENS_OF_FILE + TOKENS_OF_RULE * rules {
            let mend = "check that it is the right file, and that each [ has its ]";
            return Err((
                offset,
                invalid!("this is far more text than a policy of so few rules has: {mend}"),
            ));
        }
    }
    if bulk.blanks.is_empty() {
        return Ok(text.into());
    }
    let (mut light, mut done) = (String::with_capacity(text.len()), 0);
    for blank in bulk.blanks {
        light.push_str(&text[done..blank.start]);
        light.extend(std::iter::repeat_n(' ', blank.len()));
        done = blank.end;
    }
    Ok((light + &text[done..]).into())
}

/// Where something long may start, and the tokens before it.
#[derive(Clone, Copy)]
struct Start {
    offset: usize,
    tokens: usize,
}

#[derive(Default)]
struct Bulk {
    /// Those that are not blanked out.
    tokens: usize,
    /// Within an array that has nothing nested in it so far.
    array: Option<Start>,
    /// Past the first line break of a run of comments and empty lines.
    filler: Option<Start>,
    /// In their order, and apart.
    blanks: Vec<Range<usize>>,
    is_value_due: bool,
}

impl Bulk {
    /// The tokens that are sure to reach the parser.
    fn kept(&self) -> usize {
        self.array.or(self.filler).map_or(self.tokens, |start| start.tokens)
    }

    fn note(&mut self, token: &Token) {
        let span = token.span();
        if !is_filler(token) || token.kind() == TokenKind::Eof {
            let filler = self.filler.take();
            self.blank(filler, span.start());
        }
        if token.kind() == TokenKind::RightSquareBracket {
            let array = self.array.take();
            self.blank(array, span.start());
        }
        self.tokens += 1;
        let here = Some(Start { offset: span.end(), tokens: self.tokens });
        match token.kind() {
            TokenKind::Newline => self.filler = self.filler.or(here),
            TokenKind::LeftSquareBracket => self.array = here.filter(|_| self.is_value_due),
            TokenKind::LeftCurlyBracket | TokenKind::Equals | TokenKind::Eof => self.array = None,
            _ => {}
        }
        if !is_filler(token) {
            self.is_value_due = token.kind() == TokenKind::Equals;
        }
    }

    fn blank(&mut self, start: Option<Start>, end: usize) {
        if let Some(Start { offset, tokens }) = start.filter(|it| self.tokens - it.tokens > LONG) {
            while self.blanks.pop_if(|inner| inner.start >= offset).is_some() {}
            self.blanks.push(offset..end);
            self.tokens = tokens;
        }
    }
}

/// Follows the keys, to count the rules however they are written.
#[derive(Default)]
struct Names<'a> {
    /// By kind.
    all: [HashSet<&'a str>; 3],
    /// The keys that lead to this token, and how many of them belong to the table's header.
    path: Vec<&'a str>,
    header: usize,
    /// For each open inline table, how many keys lead to it; none for an array.
    open: Vec<Option<usize>>,
    is_in_value: bool,
}

impl<'a> Names<'a> {
    fn note(&mut self, token: &Token, text: &'a str) {
        let is_in_key = !self.is_in_value;
        match token.kind() {
            TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString if is_in_key => {
                let key = text.get(token.span().start()..token.span().end()).unwrap_or_default();
                self.path.push(key.trim_matches(['"', '\'']));
                if let [table, name] = self.path[..]
                    && let Some(kind) =
                        Kind::ALL.iter().find(|it| table.trim().eq_ignore_ascii_case(it.plural()))
                {
                    self.all[*kind as usize].insert(name);
                }
            }
            TokenKind::LeftSquareBracket if is_in_key => self.path.clear(),
            TokenKind::RightSquareBracket if is_in_key => self.header = self.path.len(),
            TokenKind::Equals => self.is_in_value = true,
            TokenKind::LeftSquareBracket => self.open.push(None),
            TokenKind::LeftCurlyBracket => {
                self.open.push(Some(self.path.len()));
                self.is_in_value = false;
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                self.open.pop();
                self.is_in_value = true;
            }
            TokenKind::Comma | TokenKind::Newline => {
                if let Some(depth) = self.open.last().copied().unwrap_or(Some(self.header)) {
                    self.path.truncate(depth);
                    self.is_in_value = false;
                }
            }
            _ => {}
        }
    }
}
