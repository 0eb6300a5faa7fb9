//! Relays and servers that do only what any broker has to.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;

use crate::Error;
use crate::client::Client;
use crate::target::tuned;
use crate::wire::{FRAME_HEAD, FRAME_OVERHEAD, LARGEST_FRAME, METHOD, ack, put_frame, u64_at};

/// The size of the file that a syncing relay writes over, again and again.
const SYNCED_FILE: usize = 64 << 20;
/// An ack's frame: the method's id, a tag and a flag.
const ACK_FRAME: usize = FRAME_OVERHEAD + 4 + 8 + 1;

/// What a relay does beside copying. It knows the size of a message's frames, and so parses nothing.
#[derive(Clone, Copy)]
pub(crate) enum Duty<'a> {
    None,
    /// It leaves no more than `prefetch` messages unacknowledged.
    Window {
        stride: usize,
        prefetch: u16,
    },
    /// It syncs messages to a file in `folder`, and then confirms them. The publisher awaits `window` at most.
    Sync {
        stride: usize,
        folder: &'a Path,
        window: u32,
    },
}

/// Two clients, and `count` relays in a row from the first to the second. The relays end when the clients do.
pub(crate) fn relayed_pair(count: u8, duty: Duty) -> Result<(Client, Client), Error> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connect =
        || Ok::<_, Error>((tuned(TcpStream::connect(listener.local_addr()?)?)?, tuned(listener.accept()?.0)?));
    let (first, mut last) = connect()?;
    for _ in 0..count {
        let (to, next) = connect()?;
        let (from, thread) = (std::mem::replace(&mut last, next), std::thread::Builder::new());
        match duty {
            Duty::None => thread.spawn(move || copy(from, to)),
            Duty::Window { stride, prefetch } => thread.spawn(move || copy_within_window(from, to, stride, prefetch)),
            Duty::Sync { stride, folder, window } => {
                let file = full_file(folder)?;
                thread.spawn(move || copy_and_sync(from, to, stride, window, &file))
            }
        }?;
    }
    Ok((Client::over(Box::new(first)), Client::over(Box::new(last))))
}

fn copy(mut from: TcpStream, mut to: TcpStream) -> Result<(), Error> {
    let mut buffer = vec![0; LARGEST_FRAME];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn copy_within_window(mut from: TcpStream, mut to: TcpStream, stride: usize, prefetch: u16) -> Result<(), Error> {
    let (mut buffer, mut acks) = (vec![0; LARGEST_FRAME], [0; 16 * ACK_FRAME]);
    let (mut sent, mut acked) = (0, 0);
    while let count @ 1.. = from.read(&mut buffer)? {
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            let room = ((acked + u64::from(prefetch)) * stride as u64 - sent) as usize;
            if room == 0 {
                let read = to.read(&mut acks)?;
                let end = read.max(1).next_multiple_of(ACK_FRAME);
                to.read_exact(&mut acks[read..end])?;
                acked = u64_at(&acks, end - ACK_FRAME + FRAME_HEAD + 4)?;
            }
            let (now, later) = rest.split_at(room.min(rest.len()));
            to.write_all(now)?;
            (rest, sent) = (later, sent + now.len() as u64);
        }
    }
    Ok(())
}

/// Writing over a file that has its full size is the disk's best case. The file has no name.
fn full_file(folder: &Path) -> Result<File, Error> {
    let fill = |mut file: File| file.write_all(&vec![0; SYNCED_FILE]).and_then(|()| file.sync_all()).map(|()| file);
    let file = tempfile::tempfile_in(folder).and_then(fill);
    file.map_err(|error| Error::Usage(format!("cannot write a file in {folder:?}: {error}")))
}

/// A lone message is synced on this thread. With more on their way, another syncs while this one reads on.
fn copy_and_sync(from: TcpStream, mut to: TcpStream, stride: usize, window: u32, file: &File) -> Result<(), Error> {
    let confirm = |written: u64| {
        let mut frame = Vec::new();
        put_frame(&mut frame, METHOD, 1, &ack(written / stride as u64, true).0);
        file.sync_data().and_then(|()| (&from).write_all(&frame))
    };
    std::thread::scope(|scope| {
        let (progress, unsynced) = mpsc::channel();
        std::thread::Builder::new().spawn_scoped(scope, move || {
            unsynced.iter().try_for_each(|written| confirm(unsynced.try_iter().last().unwrap_or(written)))
        })?;
        let (mut buffer, mut written) = (vec![0; 2 * LARGEST_FRAME], 0);
        while let count @ 1.. = (&from).read(&mut buffer)? {
            file.write_all_at(&buffer[..count], written % (SYNCED_FILE - buffer.len()) as u64)?;
            written += count as u64;
            if window > 1 {
                _ = progress.send(written);
            }
            to.write_all(&buffer[..count])?;
            if window == 1 && written.is_multiple_of(stride as u64) {
                confirm(written)?;
            }
        }
        Ok(())
    })
}

/// Opens `count` connections, one after another, and has the round trips of a login answered on each.
pub(crate) fn bare_logins(count: u32) -> Result<Vec<TcpStream>, Error> {
    /// The protocol header, `start-ok`, `open` and `channel.open`.
    const ROUND_TRIPS: usize = 4;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let answer = move |_| {
        let mut socket = tuned(listener.accept()?.0)?;
        (0..ROUND_TRIPS).try_for_each(|_| socket.read_exact(&mut [0]).and_then(|()| socket.write_all(&[0])))?;
        Ok::<_, Error>(socket)
    };
    std::thread::Builder::new().spawn(move || (0..count).map(answer).collect::<Result<Vec<_>, _>>())?;
    let ask = |_| {
        let mut socket = tuned(TcpStream::connect(address)?)?;
        (0..ROUND_TRIPS).try_for_each(|_| socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0])))?;
        Ok(socket)
    };
    (0..count).map(ask).collect()
}
