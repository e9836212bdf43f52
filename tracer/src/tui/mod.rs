//! `trace top`: a recording in the terminal, as it grows or afterwards.

mod screen;
mod table;
mod time;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

pub use self::screen::{Action, Screen};
use crate::analysis::Selection;
use crate::model::{Record, Recording};

/// Fails unless there is a terminal to draw on.
pub fn check_terminal() -> io::Result<()> {
    if io::stdout().is_terminal() {
        return Ok(());
    }
    Err(io::Error::other(
        "`trace top` needs a terminal\nRun it in one, or use `trace report` for text.",
    ))
}

/// Shows a finished recording until the user quits.
pub fn run(recording: Recording, selection: Selection) -> io::Result<()> {
    show(recording, Screen::new(selection, false), None, || {})
}

/// Shows the records as they come, until the user quits or their sender hangs up.
pub fn run_live(
    records: Receiver<Vec<Record>>,
    selection: Selection,
    take_snapshot: impl FnMut(),
) -> io::Result<()> {
    show(Recording::default(), Screen::new(selection, true), Some(records), take_snapshot)
}

fn show(
    mut recording: Recording,
    mut screen: Screen,
    records: Option<Receiver<Vec<Record>>>,
    mut take_snapshot: impl FnMut(),
) -> io::Result<()> {
    check_terminal()?;
    let mut terminal = ratatui::try_init()?;
    let (mut stale, mut due) = (true, Instant::now());
    let mut turn = || -> io::Result<bool> {
        while let Some(received) = records.as_ref().map(Receiver::try_recv) {
            match received {
                Ok(batch) => batch
                    .into_iter()
                    .try_for_each(|r| recording.apply(r))
                    .map_err(io::Error::other)?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(false),
            }
            stale = true;
        }
        if stale && Instant::now() >= due {
            let began = Instant::now();
            screen.refresh(&recording);
            // However long the recording grows, the analysis takes at most a tenth of a core.
            (stale, due) =
                (false, Instant::now() + (9 * began.elapsed()).max(Duration::from_millis(500)));
        }
        terminal.draw(|frame| screen.draw(frame))?;
        if let Some(Event::Key(key)) =
            event::poll(Duration::from_millis(200))?.then(event::read).transpose()?
        {
            let interrupts =
                key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
            match if interrupts { Action::Quit } else { screen.press(key.code) } {
                Action::Quit => return Ok(false),
                Action::Snapshot => take_snapshot(),
                Action::Refresh => (stale, due) = (true, Instant::now()),
                Action::Redraw => {}
            }
        }
        Ok(true)
    };
    let result = std::iter::repeat_with(&mut turn).find(|going| !matches!(going, Ok(true)));
    ratatui::restore();
    result.transpose().map(drop)
}
