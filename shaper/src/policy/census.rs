//! Counts a policy's rules from its tokens. The parser builds its whole tree before it gives any
//! of it, at some 2 kB a rule, so a file with far too many must be turned away before that.

use std::collections::HashSet;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// Where the rule after the first `most` starts, if there is one.
pub fn rule_past(most: usize, text: &str) -> Option<usize> {
    let mut names = HashSet::new();
    // The keys that lead to this token, and how many of them belong to the table's header.
    let (mut path, mut header) = (Vec::new(), 0);
    // For each open inline table, how many keys lead to it; none for an array.
    let mut open: Vec<Option<usize>> = Vec::new();
    let mut is_in_key = true;
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString if is_in_key => {
                let span = token.span();
                let key = text.get(span.start()..span.end())?.trim_matches(['"', '\'']);
                path.push(key);
                let is_rule = path.len() == 2 && path[0].trim().eq_ignore_ascii_case("rules");
                if is_rule && names.insert(key) && names.len() > most {
                    return Some(span.start());
                }
            }
            TokenKind::LeftSquareBracket if is_in_key => path.clear(),
            TokenKind::RightSquareBracket if is_in_key => header = path.len(),
            TokenKind::Equals => is_in_key = false,
            TokenKind::LeftSquareBracket => open.push(None),
            TokenKind::LeftCurlyBracket => {
                open.push(Some(path.len()));
                is_in_key = true;
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                open.pop();
                is_in_key = false;
            }
            TokenKind::Comma | TokenKind::Newline => {
                if let Some(depth) = open.last().copied().unwrap_or(Some(header)) {
                    path.truncate(depth);
                    is_in_key = true;
                }
            }
            _ => {}
        }
    }
    None
}
