//! The bridge's two clients: the window that shows the engine's terminal, and the engine's hooks.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::termios::{self, OptionalActions};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::model::{Because, Env, Result};
use crate::os::socket;

/// These describe a terminal, so the engine gets the pane's and not the caller's.
const TERMINAL_VARIABLES: &[&str] = &[
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "TMUX",
    "TMUX_PANE",
    "HERDR_ENV",
    "HERDR_PANE_ID",
    "HERDR_TAB_ID",
    "HERDR_WORKSPACE_ID",
    "HERDR_SOCKET_PATH",
];

/// Undoes what an engine that was killed leaves on: the other screen, a hidden cursor, and paste, mouse, focus
/// and key reports.
const RESET: &[u8] =
    b"\x1b[?1047l\x1b[?25h\x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[<u\x1b[>4m";

/// The first line of a connection to the bridge.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// After this line, keys go one way and the engine's output the other.
    Window {
        size: Size,
        variables: Vec<(String, Option<String>)>,
    },
    Resize(Size),
    /// Whatever comes back is the hook's output.
    Hook(Value),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

fn size() -> io::Result<Size> {
    let size = termios::tcgetwinsize(io::stdout())?;
    Ok(Size { rows: size.ws_row, columns: size.ws_col })
}

/// Shows the engine in this terminal until either of them ends.
pub fn show(bridge: &Path, env: &Env) -> Result<()> {
    let cooked = termios::tcgetattr(io::stdin()).or_fail("standard input is not a terminal")?;
    let mut raw = cooked.clone();
    raw.make_raw();
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).or_fail("cannot set up the terminal")?;
    let shown = relay(bridge, env);
    let _ = io::stdout().write_all(RESET).and_then(|()| io::stdout().flush());
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &cooked);
    shown.or_fail("cannot show the engine")
}

fn relay(bridge: &Path, env: &Env) -> io::Result<()> {
    let mut signals = Signals::new([SIGWINCH, SIGHUP, SIGINT, SIGTERM])?;
    let mut stream = socket::connect(bridge)?;
    let variables = TERMINAL_VARIABLES.iter().map(|name| (name.to_string(), env.get(name).map(String::from)));
    socket::write_line(&stream, &Call::Window { size: size()?, variables: variables.collect() })?;

    let (mut keys, ending, bridge) = (stream.try_clone()?, stream.try_clone()?, bridge.to_owned());
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut keys);
        keys.shutdown(std::net::Shutdown::Both)
    });
    std::thread::spawn(move || {
        for _ in signals.forever().take_while(|signal| *signal == SIGWINCH) {
            let _ = size().and_then(|size| socket::write_line(socket::connect(&bridge)?, &Call::Resize(size)));
        }
        ending.shutdown(std::net::Shutdown::Both)
    });
    // Either side may end in the middle of a write.
    let _ = io::copy(&mut stream, &mut File::from(io::stdout().as_fd().try_clone_to_owned()?));
    Ok(())
}

/// Passes a hook's payload to the bridge, and prints its answer.
pub fn hook(bridge: &Path) -> Result<()> {
    let relay = || -> io::Result<u64> {
        let payload = serde_json::from_reader(io::stdin().lock())?;
        let mut stream = socket::connect(bridge)?;
        socket::write_line(&stream, &Call::Hook(payload))?;
        io::copy(&mut stream, &mut io::stdout())
    };
    relay().map(drop).or_fail("cannot reach the run's supervisor")
}
