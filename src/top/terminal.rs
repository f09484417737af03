//! Taking the terminal, and giving it back whatever happens.

use std::io::{Seek, stdout};
use std::process::Command;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::{cursor, execute};

use crate::model::{Because, Error, Result};
use crate::os::files;

/// Never dropped itself, because it would print, and so panic, after a hang-up.
pub struct Screen(pub std::mem::ManuallyDrop<DefaultTerminal>);

impl Screen {
    pub fn take() -> Result<Self> {
        let screen = Self(std::mem::ManuallyDrop::new(ratatui::try_init().or_fail("cannot use the terminal")?));
        // Otherwise pasted text would be taken for keys.
        execute!(stdout(), EnableBracketedPaste).or_fail("cannot use the terminal")?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(stdout(), DisableBracketedPaste, cursor::Show);
        let _ = ratatui::try_restore();
    }
}

/// `attach` owns its process's input and signals, so it gets a process of its own.
pub fn attach(name: &str, interrupt: bool) -> Result<String> {
    let mut said = tempfile::tempfile().or_fail("cannot create a temporary file")?;
    let mut command = Command::new(files::own_program()?);
    command.args(["attach", name]).args(interrupt.then_some("--interrupt"));
    let status = said.try_clone().and_then(|said| command.stderr(said).status()).or_fail("cannot attach")?;
    let said = said.rewind().and_then(|()| std::io::read_to_string(said)).unwrap_or_default();
    if status.success() { Ok(format!("back from {name}")) } else { Err(Error::failed(said.trim())) }
}
