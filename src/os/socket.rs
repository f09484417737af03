//! Unix sockets at paths of any length, and lines of JSON over them.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What fits in a socket address on both Linux and macOS.
const LONGEST_ADDRESS: usize = 100;
const LONGEST_MESSAGE: u64 = 64 << 20;

pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    by_short_path(path, |path| UnixListener::bind(path))
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| UnixStream::connect(path))
}

fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(dir), Some(name)) if path.as_os_str().len() > LONGEST_ADDRESS => {
            #[cfg(target_os = "linux")]
            {
                let dir = std::fs::File::open(dir)?;
                open(&Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&dir))).join(name))
            }
            #[cfg(not(target_os = "linux"))]
            {
                let link = tempfile::Builder::new().make(|link| std::os::unix::fs::symlink(dir, link))?;
                open(&link.path().join(name))
            }
        }
        _ => open(path),
    }
}

pub fn write_line(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub fn read_line<T: DeserializeOwned>(stream: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(LONGEST_MESSAGE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// Lends the other side this process's standard input, output and error.
pub fn send_stdio(stream: &UnixStream, stdio: &[BorrowedFd<'_>; 3]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(stdio));
    net::sendmsg(stream, &[IoSlice::new(b"\n")], &mut control, net::SendFlags::empty())?;
    Ok(())
}

pub fn receive_stdio(stream: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, net::RecvFlags::empty())?;
    let mut received = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            received.extend(descriptors);
        }
    }
    for descriptor in &received {
        rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC)?;
    }
    received.try_into().map_err(|_| io::Error::other("expected three descriptors"))
}
