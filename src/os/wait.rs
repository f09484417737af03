//! Sleeping until something happens.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use jiff::Timestamp;
use rustix::event::{PollFd, Timespec};

/// Returns when a descriptor is ready, a signal has come, or it is `until`.
pub fn until(fds: &mut [PollFd], until: Option<Instant>) {
    // macOS counts this time in milliseconds, in 32 bits.
    let left =
        until.map(|until| until.saturating_duration_since(Instant::now()).min(std::time::Duration::from_secs(86_400)));
    let _ = rustix::event::poll(fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
}

/// The instant at which the clock will read `time`.
pub fn instant_of(time: Timestamp) -> Instant {
    Instant::now() + time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// The earliest of the instants that are set.
pub fn earliest(instants: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    instants.into_iter().flatten().min()
}

/// A stream that gets a byte for each of these signals, which then do nothing else.
pub fn signals(signals: &[i32]) -> io::Result<UnixStream> {
    let (read, write) = UnixStream::pair()?;
    read.set_nonblocking(true)?;
    for signal in signals {
        signal_hook::low_level::pipe::register(*signal, write.try_clone()?)?;
    }
    Ok(read)
}

/// Passes on what a blocking stream gives, as it comes, until it ends.
pub fn each_read(mut source: impl Read, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match source.read(&mut buffer) {
            Ok(length @ 1..) => take(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// Whether the other side of a non-blocking stream is still there. It discards what that side has sent.
pub fn is_open(mut stream: &UnixStream) -> bool {
    stream.read(&mut [0; 512]).map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |length| length > 0)
}
