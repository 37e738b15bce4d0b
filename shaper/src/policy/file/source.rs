//! A policy file's text: where things are in it, and its values as they would be typed after a flag.

use std::ops::Range;

use anyhow::{Context, Error, Result};
use toml::Spanned;
use toml::de::{DeString, DeValue};
use toml_parser::lexer::{Token, TokenKind};

use super::size_check::is_filler;
use crate::error::{invalid, quoted, require};
use crate::policy::key::Key;

pub type Value<'i> = Spanned<DeValue<'i>>;

pub struct Source<'i> {
    pub text: &'i str,
    pub name: &'i str,
}

impl<'i> Source<'i> {
    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    pub fn place_at(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line_at(offset))
    }

    pub fn place<T>(&self, item: &Spanned<T>) -> String {
        self.place_at(item.span().start)
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> Error {
        self.error_at(error.span().map_or(0, |span| span.start), error.message())
    }

    fn error_at(&self, offset: usize, message: &str) -> Error {
        let line = self.line_at(offset);
        let text = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        let message = message.trim().replace('\n', "; ");
        let mend = match text {
            _ if text.contains(['“', '”', '‘', '’']) => "; write straight quotes",
            _ if message.contains("duplicate") => "; write it once",
            _ if text.starts_with('[') => {
                "; a rule starts with [rules.NAME], or [rules.\"192.0.2.0/24\"]"
            }
            _ => "; write key = \"value\", with all but plain numbers in quotes",
        };
        invalid!("{}:{line}: {message} in {}{mend}", self.name, quoted(text))
    }

    /// Gives `take` each item of an array. One value may stand for an array of one.
    pub fn each(
        &self,
        value: &Value<'i>,
        mut take: impl FnMut(&Value<'i>) -> Result<()>,
    ) -> Result<()> {
        match value.get_ref().as_array() {
            None => take(value),
            Some(items) if !items.is_empty() => items.iter().try_for_each(take),
            // It may only look empty, since `size_check` blanks out a long one.
            Some(_) => self.each_written(value.span().start + 1..value.span().end - 1, take),
        }
    }

    fn each_written(
        &self,
        inside: Range<usize>,
        mut take: impl FnMut(&Value<'i>) -> Result<()>,
    ) -> Result<()> {
        let tokens = toml_parser::Source::new(&self.text[inside.clone()]).lex();
        let mut tokens = tokens.filter(|token| !is_filler(token));
        while let Some(token) = tokens.next() {
            let is_comma = |token: &Token| token.kind() == TokenKind::Comma;
            if let Some(stray) =
                Some(token).filter(is_comma).or_else(|| tokens.next().filter(|it| !is_comma(it)))
            {
                let at = inside.start + stray.span().start();
                return Err(self.error_at(at, "expected one comma between two items"));
            }
            let span = inside.start + token.span().start()..inside.start + token.span().end();
            let written = &self.text[span.clone()];
            let plain = written.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            let item = match plain.filter(|it| !it.contains(['\\', '"'])) {
                Some(text) => DeValue::String(text.into()),
                None => DeValue::parse(written)
                    .map_err(|error| self.error_at(span.start, error.message()))?
                    .into_inner(),
            };
            take(&Spanned::new(span, item))?;
        }
        Ok(())
    }

    /// The values of a rule's key.
    pub fn texts(&self, key: Key, value: &Value<'i>) -> Result<Vec<DeString<'i>>> {
        let mut texts = Vec::new();
        self.each(value, |item| {
            let added = text_of(item).map(|text| texts.push(text));
            added.and_then(|()| key.check_count(texts.len())).with_context(|| self.place(item))
        })?;
        // In a rule, no sources or ports would mean all of them.
        require!(
            !key.matches() || !texts.is_empty(),
            "{}: {key} is empty: fill it in, or remove it to match all",
            self.place(value)
        );
        Ok(texts)
    }
}

pub fn text_of<'i>(value: &Value<'i>) -> Result<DeString<'i>> {
    Ok(match value.get_ref() {
        DeValue::String(text) => text.clone(),
        DeValue::Integer(number) => number.to_string().into(),
        DeValue::Float(number) => number.to_string().into(),
        DeValue::Boolean(switch) => switch.to_string().into(),
        other => {
            return Err(invalid!(
                "unexpected {}: write a number or text in quotes",
                other.type_str()
            ));
        }
    })
}
