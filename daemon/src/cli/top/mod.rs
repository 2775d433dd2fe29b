//! `headgate top`.

mod board;
mod screen;

use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use board::Board;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::address::DaemonAddress;
use super::client::Client;
use crate::admin::wire::Pipelines;
use headgate_runtime::Failure;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

enum Message {
    Poll(Result<Pipelines, Failure>, Instant),
    Terminal(std::io::Result<Event>),
}

pub(super) fn top(daemon: &DaemonAddress) -> Result<(), Failure> {
    let client = Client::new(daemon)?;
    let mut board = Board::default();
    board.update(client.get("pipelines")?, Instant::now());
    if !std::io::stdout().is_terminal() {
        return Err(Failure::Config("error: `top` needs a terminal; `headgate status` prints the same once".into()));
    }
    let (polls, messages) = mpsc::channel();
    let keys = polls.clone();
    let shown = ratatui::try_init().and_then(|mut terminal| {
        // Polling and key input each have a thread, so that the keys still work while the daemon does not answer.
        headgate_runtime::spawn("survey", move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                if polls.send(Message::Poll(client.get("pipelines"), Instant::now())).is_err() {
                    break;
                }
            }
        });
        headgate_runtime::spawn("keys", move || while keys.send(Message::Terminal(event::read())).is_ok() {});
        show(&mut terminal, board, &messages)
    });
    ratatui::restore();
    shown.map_err(|error| Failure::Run(format!("cannot use the terminal: {error}")))
}

fn show(terminal: &mut DefaultTerminal, mut board: Board, messages: &mpsc::Receiver<Message>) -> std::io::Result<()> {
    loop {
        terminal.draw(|frame| screen::draw(frame, &mut board))?;
        let key = match messages.recv().map_err(std::io::Error::other)? {
            Message::Terminal(event) => event?.as_key_press_event(),
            Message::Poll(snapshot, time) => {
                match snapshot {
                    Ok(snapshot) => board.update(snapshot, time),
                    Err(failure) => board.poll_error = Some(failure.into_text()),
                }
                None
            }
        };
        let Some(key) = key else { continue };
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
            KeyCode::Down | KeyCode::Char('j') => board.cursor.select_next(),
            KeyCode::Up | KeyCode::Char('k') => board.cursor.select_previous(),
            KeyCode::PageDown => board.cursor.scroll_down_by(10),
            KeyCode::PageUp => board.cursor.scroll_up_by(10),
            KeyCode::Home | KeyCode::Char('g') => board.cursor.select_first(),
            KeyCode::End | KeyCode::Char('G') => board.cursor.select_last(),
            KeyCode::Char('s') => board.next_sort_order(),
            _ => {}
        }
    }
}
