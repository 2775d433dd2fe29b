//! Draws the board.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, Wrap};

use super::board::{Board, Entry, ORDERS};
use crate::admin::wire::Tone;
use headgate_model::node::Status;
use headgate_runtime::logging::printable;

const TITLES: [&str; 9] = ["PIPELINE", "OPERATOR", "NODE", "STATUS", "IN/s", "OUT/s", "ERRORS", "BUSY", "BUFFER"];
const FIRST_NUMBER: usize = 4;
const MAX_VERDICT_LINES: usize = 4;

fn plain(text: &str) -> String {
    printable(text).replace('\n', " ")
}

fn short(number: f64) -> String {
    match [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(size, _)| number >= *size) {
        Some((size, unit)) => format!("{:.1}{unit}", number / size),
        None => format!("{number:.0}"),
    }
}

fn status(entry: &Entry) -> Span<'static> {
    match (entry.live.status, entry.live.backpressure) {
        (Status::Paused, _) => "paused".red().bold(),
        (_, true) if entry.operator.role == "sink" => "full".red().bold(),
        _ if entry.live.error.is_some() => "failing".red().bold(),
        (_, true) => "held back".yellow(),
        (Status::Waiting, _) => "waiting".yellow(),
        (Status::Running, _) => "running".green(),
        (Status::Ended, _) => "ended".dim(),
    }
}

fn cells(entry: &Entry) -> [Span<'static>; 9] {
    let shown = |text: Option<String>| text.map_or("-".dim(), Span::raw);
    let share = |share: Option<f64>| shown(share.map(|share| format!("{:.0}%", share * 100.0)));
    [
        plain(&entry.pipeline).into(),
        plain(&entry.operator.name).bold(),
        plain(&entry.operator.node).into(),
        status(entry),
        shown(entry.in_rate.map(short)),
        shown(entry.out_rate().map(short)),
        if entry.errors() > 0 { short(entry.errors() as f64).red() } else { "0".dim() },
        share(entry.busy),
        share(entry.live.buffer_fill),
    ]
}

fn details(entry: &Entry) -> Paragraph<'static> {
    let port = |(port, count): (&String, &u64)| {
        let rate = entry.out_rates.get(port).map(|&rate| format!(" ({}/s)", short(rate))).unwrap_or_default();
        [plain(port).bold(), format!(" {count}{rate}   ").into()]
    };
    let lines = [Line::from_iter(
        entry.operator.ports.iter().filter_map(|own| entry.live.out.get_key_value(&own.name)).flat_map(port),
    )]
    .into_iter();
    let lines = lines
        .chain(entry.live.error.iter().map(|error| plain(error).red().into()))
        .chain([plain(&entry.operator.description).into()]);
    let frame = Block::new()
        .borders(Borders::TOP)
        .border_style(Color::DarkGray)
        .title(format!(" {} ", plain(&entry.operator.name)).reset().bold());
    Paragraph::new(Vec::from_iter(lines)).wrap(Wrap { trim: false }).block(frame)
}

pub(super) fn draw(frame: &mut Frame, board: &mut Board) {
    let alerts: Vec<_> = match &board.poll_error {
        Some(poll_error) => vec![(Tone::Bad, plain(poll_error))],
        None => board.verdict.iter().take(MAX_VERDICT_LINES).map(|(tone, line)| (*tone, plain(line))).collect(),
    };
    let width = usize::from(frame.area().width.max(1));
    let height =
        alerts.iter().map(|(_, alert)| (alert.chars().count() + 8).div_ceil(width).min(2)).sum::<usize>().max(1) as u16;
    let heights = [Constraint::Length(height + 1), Constraint::Fill(1), Constraint::Length(5), Constraint::Length(1)];
    let [top, middle, bottom, keys] = frame.area().layout(&Layout::vertical(heights));

    let line = |(tone, text): (Tone, String)| match tone {
        Tone::Good => Line::from(text.green()),
        Tone::Calm => text.into(),
        Tone::Warn => text.yellow().bold().into(),
        Tone::Bad => text.red().bold().into(),
    };
    let headline: Vec<_> = alerts.into_iter().map(line).collect();
    frame.render_widget(Paragraph::new(headline).wrap(Wrap { trim: false }), top);

    let rows: Vec<_> = board.entries.iter().map(cells).collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].width()).fold(TITLES[column].len(), usize::max) as u16;
    let widths = (0..TITLES.len()).map(|column| match column {
        ..3 => Constraint::Max(widest(column)),
        3 => Constraint::Length(9),
        _ => Constraint::Length(6),
    });
    let widths: Vec<_> = widths.collect();
    let row = |cells: [Span<'static>; 9]| {
        Row::new(
            cells
                .into_iter()
                .enumerate()
                .map(|(column, cell)| if column < FIRST_NUMBER { cell.into() } else { cell.into_right_aligned_line() }),
        )
    };
    let table = Table::new(rows.into_iter().map(row), widths).column_spacing(if width < 100 { 1 } else { 2 });
    let table = table.header(row(TITLES.map(Span::raw)).dim().bold()).row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, middle, &mut board.cursor);

    if let Some(entry) = board.selected() {
        frame.render_widget(details(entry), bottom);
    }
    let help = [
        "q".bold(),
        " quit   ".dim(),
        "↑↓".bold(),
        " select   ".dim(),
        "s".bold(),
        format!(" sort: {}", ORDERS[board.order]).dim(),
    ];
    frame.render_widget(Line::from_iter(help), keys);
}
