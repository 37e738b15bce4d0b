//! What the user has chosen to see, and what each key does.

use anyhow::Result;
use ipnet::IpNet;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use shaper_common::abi::Direction;

use super::rates::{Rates, Row};
use crate::doctor::{self, Session};
use crate::error::shell_word;
use crate::kernel::{Attachment, Change};
use crate::policy::lists::{Action, ListEdit};
use crate::policy::prefix::Shown;
use crate::report::Party;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Offered,
    Dropped,
    Passed,
    Bits,
}

#[derive(Default)]
pub enum Input {
    #[default]
    Keys,
    Filter,
    /// The source is fixed when the question is asked, however the list moves.
    Confirm(Action, IpNet),
}

/// What the user has chosen to see.
#[derive(Default)]
pub struct View {
    pub order: Order,
    pub filter: String,
    pub is_paused: bool,
    pub is_outgoing: bool,
    pub input: Input,
    /// The selected source and its rule. Until a key moves it, the first row.
    selected: Option<(Party, String)>,
    pub message: String,
}

impl View {
    pub fn direction(&self) -> Direction {
        if self.is_outgoing { Direction::Out } else { Direction::In }
    }

    /// The rows to show, and the place of the selected one.
    pub fn rows<'a>(&self, rates: &'a Rates) -> (Vec<&'a Row>, usize) {
        const MOST_ROWS: usize = 500;
        let is_wanted = |row: &&Row| {
            self.filter.is_empty()
                || row.rule.contains(&self.filter)
                || row.source.to_string().contains(&self.filter)
        };
        let key = |row: &Row| match self.order {
            Order::Offered => row.rate.passed + row.rate.dropped,
            Order::Dropped => row.rate.dropped + row.rate.would_drop,
            Order::Passed => row.rate.passed,
            Order::Bits => row.rate.bits,
        };
        let by_key = |a: &&Row, b: &&Row| key(b).total_cmp(&key(a)).then(a.source.cmp(&b.source));
        let mut rows: Vec<_> =
            rates.going(self.direction()).sources.iter().filter(is_wanted).collect();
        if rows.len() > MOST_ROWS {
            rows.select_nth_unstable_by(MOST_ROWS, by_key);
            rows.truncate(MOST_ROWS);
        }
        rows.sort_unstable_by(by_key);
        let place = rows.iter().position(|row| {
            self.selected
                .as_ref()
                .is_some_and(|(source, rule)| (source, rule) == (&row.source, &row.rule))
        });
        (rows, place.unwrap_or(0))
    }

    /// Says whether to go on.
    pub fn press(&mut self, key: KeyEvent, rates: &Rates, interface: &str) -> bool {
        if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL {
            return false;
        }
        self.message.clear();
        match (std::mem::take(&mut self.input), key.code) {
            (Input::Keys, KeyCode::Char('q')) => return false,
            (Input::Keys, code) => self.command(code, rates),
            (Input::Filter, KeyCode::Enter) => {}
            (Input::Filter, KeyCode::Esc) => self.filter.clear(),
            (Input::Filter, code) => {
                match code {
                    KeyCode::Backspace => drop(self.filter.pop()),
                    code => self.filter.extend(code.as_char()),
                }
                self.input = Input::Filter;
            }
            (Input::Confirm(action, source), KeyCode::Char('y' | 'Y')) => {
                self.message = match add_to_list(interface, action, source) {
                    Ok(Some(lockout)) => lockout,
                    Ok(None) => format!(
                        "Undo with: shaper {action} {} {} --remove",
                        shell_word(interface),
                        Shown(source)
                    ),
                    Err(error) => format!("{error:#}"),
                };
            }
            (Input::Confirm(..), _) => self.message = "Nothing changed".into(),
        }
        true
    }

    fn command(&mut self, code: KeyCode, rates: &Rates) {
        let (rows, place) = self.rows(rates);
        let at = |place: usize| {
            rows.get(place.min(rows.len().saturating_sub(1)))
                .map(|row| (row.source.clone(), row.rule.clone()))
        };
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.selected = at(place.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.selected = at(place + 1),
            KeyCode::Char('s') => {
                self.order = [Order::Dropped, Order::Passed, Order::Bits, Order::Offered]
                    [self.order as usize]
            }
            KeyCode::Char('/' | 'f') => self.input = Input::Filter,
            KeyCode::Esc => (self.filter, self.selected) = (String::new(), None),
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('o') if rates.report.has_outgoing => self.is_outgoing ^= true,
            KeyCode::Char('o') => self.message = "No rule limits what goes out".into(),
            KeyCode::Char('a' | 'd') if rows.get(place).is_some_and(|row| row.is_destination) => {
                self.message = "That row is a destination, and the lists hold sources".into()
            }
            KeyCode::Char(letter @ ('a' | 'd')) => match at(place) {
                Some((Party::Interface { .. }, _)) => {
                    self.message = "That row is an interface, and the lists hold sources".into()
                }
                Some((Party::Addresses(source), _)) if source.prefix_len() == 0 => {
                    self.message = "That row stands for every address".into()
                }
                Some((Party::Addresses(source), _)) => {
                    self.input = Input::Confirm(
                        if letter == 'a' { Action::Allow } else { Action::Deny },
                        source,
                    )
                }
                None => {}
            },
            _ => {}
        }
    }
}

/// Gives a warning, if the entry shuts out the gateway.
fn add_to_list(interface: &str, action: Action, source: IpNet) -> Result<Option<String>> {
    let edit = ListEdit {
        action,
        list: String::new(),
        prefixes: [source].into_iter().collect(),
        clear: false,
        remove: false,
        lifetime: None,
        max_removed: None,
    };
    let mut attachment = Attachment::lock(interface)?;
    let session = Session::through(
        attachment.members()?.links(),
        "run `shaper deny` with --trial or --force",
    );
    attachment.commit(None, |stored| {
        Session::spare(session.as_ref(), stored, Change::to_lists(stored, &edit)?)
    })?;
    Ok((action == Action::Deny)
        .then(|| {
            doctor::denied_gateways(&attachment, &Change::default(), Some(&edit.prefixes)).pop()
        })
        .flatten())
}
