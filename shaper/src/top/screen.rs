//! Draws the live view. It fits 80 by 24, and gives more room to the sources.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{
    Block, Cell, Paragraph, RenderDirection, Row, Sparkline, Table, TableState, Wrap,
};

use shaper_common::abi::Direction;

use super::rates::{Rate, Rates};
use super::view::{Input, Order, View};
use crate::policy::prefix::Shown;
use crate::report::short;
use crate::report::text::time_left;

const MOST_RULES: usize = 4;
const KEYS: &str = "q quit  ↑↓ select  s sort  / filter  p pause  o in/out  d deny  a allow";

pub(super) fn draw(frame: &mut Frame, rates: &Rates, view: &View) {
    use Constraint::{Fill, Length};
    let side = rates.going(view.direction());
    let rules = side.rules.len().min(MOST_RULES) as u16;
    let (flood, height) = flood(rates, frame.area());
    // On a small screen, what is said of a flood takes the graphs' place.
    let graphs = if height > 0 && frame.area().height < 24 + height { 0 } else { 6 };
    let groups = side.groups.len().min(MOST_RULES) as u16;
    let [title, lead, graphs, groups, rules, sources, footer] = Layout::vertical([
        Length(1),
        Length(height),
        Length(graphs),
        Length(if groups == 0 { 0 } else { groups + 2 }),
        Length(rules + 2),
        Fill(1),
        Length(1),
    ])
    .areas(frame.area());
    frame.render_widget(flood, lead);
    let [passed, dropped] = Layout::horizontal([Fill(1); 2]).areas(graphs);
    frame.render_widget(headline(rates, view), title);
    draw_graph(
        frame,
        passed,
        ("passed", Color::Green),
        side.history.iter().map(|rate| rate.passed),
    );
    draw_graph(
        frame,
        dropped,
        ("dropped", Color::Red),
        side.history.iter().map(|rate| rate.dropped),
    );
    draw_groups(frame, groups, rates, view.direction());
    draw_rules(frame, rules, rates, view.direction());
    draw_sources(frame, sources, rates, view);
    let prompt = match view.input {
        Input::Confirm(action, source) => {
            Line::from(format!("{action} {} until it is removed? y/n", Shown(source))).reversed()
        }
        Input::Filter => Line::from(format!("filter by source or rule: {}_", view.filter)),
        Input::Keys => Line::from(if view.message.is_empty() { KEYS } else { &view.message }),
    };
    frame.render_widget(prompt, footer);
}

/// The words on the floods that are going on, and their height.
fn flood<'a>(rates: &Rates, screen: Rect) -> (Paragraph<'a>, u16) {
    let lines =
        Vec::from_iter(rates.report.flood_lines().into_iter().filter(|line| !line.is_empty()));
    // A word that does not fit leaves some of its line empty.
    let width = usize::from(screen.width).max(20);
    let rows =
        |line: &String| if line.len() <= width { 1 } else { line.len().div_ceil(width - 10) };
    let height = lines.iter().map(rows).sum::<usize>().min(usize::from(screen.height) / 2);
    (Paragraph::new(lines.join("\n")).wrap(Wrap { trim: false }).yellow(), height as u16)
}

fn headline<'a>(rates: &Rates, view: &View) -> Line<'a> {
    let report = &rates.report;
    let used = 100 * u64::from(report.table.used) / u64::from(report.table.capacity);
    let mut line = Line::from(format!(
        "shaper {} ({})  table {used}%  bans {}",
        report.interface.escape_debug(),
        report.mode,
        report.bans.len()
    ))
    .bold();
    if let Some(fleet) = report.fleet {
        let text = format!("  fleet of {}, {}", fleet.members, fleet.health());
        line.push_span(if fleet.connected { text.into() } else { text.yellow() });
    }
    if report.has_outgoing {
        line.push_span(view.direction().pick(["  COMING IN", "  GOING OUT"]).cyan());
    }
    if let Some(seconds) = report.trial_ends_in {
        line.push_span(format!("  trial: {}", time_left(seconds)).yellow());
    }
    if view.is_paused {
        line.push_span("  PAUSED".yellow());
    }
    line
}

fn draw_graph(
    frame: &mut Frame,
    area: Rect,
    (name, colour): (&str, Color),
    history: impl Iterator<Item = f64>,
) {
    let history: Vec<_> = history.take(area.width.saturating_sub(2).into()).collect();
    let (now, peak) =
        (history.first().copied().unwrap_or(0.0), history.iter().copied().fold(0.0, f64::max));
    let block =
        Block::bordered().title(format!(" {name} {} pps, peak {} ", short(now), short(peak)));
    let graph = Sparkline::default()
        .data(history.iter().map(|rate| rate.ceil() as u64))
        .direction(RenderDirection::RightToLeft);
    frame.render_widget(graph.block(block).fg(colour), area);
}

/// Two columns of text, and four of numbers.
fn row<'a>(texts: [String; 2], numbers: [String; 4]) -> Row<'a> {
    Row::new(
        texts
            .into_iter()
            .map(Cell::from)
            .chain(numbers.map(|number| Line::from(number).right_aligned().into())),
    )
}

/// In monitor mode, what would be dropped stands in brackets.
fn numbers(rate: Rate) -> [String; 4] {
    let dropped = if rate.would_drop > 0.0 {
        format!("({})", short(rate.would_drop))
    } else {
        short(rate.dropped)
    };
    [short(rate.passed + rate.dropped), short(rate.passed), dropped, short(rate.bits)]
}

fn table<'a>(
    titles: [String; 2],
    widths: [u16; 2],
    order: Option<Order>,
    rows: impl Iterator<Item = Row<'a>>,
) -> Table<'a> {
    use Constraint::{Fill, Length};
    let columns = [
        (Order::Offered, "PPS"),
        (Order::Passed, "PASSED"),
        (Order::Dropped, "DROPPED"),
        (Order::Bits, "BIT/S"),
    ];
    let headings = columns
        .map(|(column, name)| format!("{}{name}", if order == Some(column) { "▼" } else { "" }));
    Table::new(rows, [Fill(widths[0]), Fill(widths[1]), Length(6), Length(7), Length(8), Length(7)])
        .header(row(titles, headings).bold().underlined())
}

fn draw_groups(frame: &mut Frame, area: Rect, rates: &Rates, way: Direction) {
    let rows = rates.report.groups_to_show(way, MOST_RULES).into_iter().map(|group| {
        let busiest = rates.report.rules_in(group, way).into_iter().take(3).map(|it| &*it.name);
        let note = if group.is_full(way) {
            format!("full: {}", Vec::from_iter(busiest).join(", "))
        } else {
            String::new()
        };
        let rate = rates.going(way).groups.get(&group.name).copied().unwrap_or_default();
        row([format!("{}{}", " ".repeat(group.depth), group.name), note], numbers(rate))
    });
    frame.render_widget(table(["GROUP".into(), String::new()], [3, 5], None, rows), area);
}

fn draw_rules(frame: &mut Frame, area: Rect, rates: &Rates, way: Direction) {
    let note = |name: &String| {
        let rule = rates.report.rules.iter().find(|rule| rule.name == *name);
        let notes = rule.into_iter().flat_map(|rule| {
            let reached = (rule.going(way).total_reached == Some(true)).then_some("total reached");
            [
                rule.parent.as_ref().map(|parent| format!("in {parent}")),
                rule.going(way).portion(),
                reached.map(String::from),
                rule.differs.then(|| "differs".into()),
            ]
        });
        Vec::from_iter(notes.flatten()).join(", ")
    };
    let rows = rates
        .going(way)
        .rules
        .iter()
        .take(MOST_RULES)
        .map(|(name, rate)| row([name.clone(), note(name)], numbers(*rate)));
    frame.render_widget(table(["RULE".into(), String::new()], [3, 5], None, rows), area);
}

fn draw_sources(frame: &mut Frame, area: Rect, rates: &Rates, view: &View) {
    let (rows, selected) = view.rows(rates);
    let rows = rows.into_iter().map(|source| {
        let rule = if source.is_banned {
            format!("{} (banned)", source.rule)
        } else {
            source.rule.clone()
        };
        let to = if source.is_destination { "to " } else { "" };
        row([format!("{to}{}", source.source), rule], numbers(source.rate))
            .fg(if source.rate.dropped > 0.0 { Color::Red } else { Color::Reset })
    });
    let title =
        if view.filter.is_empty() { "SOURCE".into() } else { format!("SOURCE /{}", view.filter) };
    let table = table([title, "RULE".into()], [5, 3], Some(view.order), rows)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}
