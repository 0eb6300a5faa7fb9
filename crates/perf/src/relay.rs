//! Relays and servers that only copy bytes, which no broker can beat.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::Error;
use crate::client::Client;
use crate::target::tuned;
use crate::wire::LARGEST_FRAME;

/// Two clients, and `count` relays in a row from the first to the second. The relays end when the clients do.
pub(crate) fn relayed_pair(count: u8) -> Result<(Client, Client), Error> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connect =
        || Ok::<_, Error>((tuned(TcpStream::connect(listener.local_addr()?)?)?, tuned(listener.accept()?.0)?));
    let (first, mut last) = connect()?;
    for _ in 0..count {
        let (mut to, next) = connect()?;
        let mut from = std::mem::replace(&mut last, next);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; LARGEST_FRAME];
            while from.read(&mut buffer).is_ok_and(|count| count > 0 && to.write_all(&buffer[..count]).is_ok()) {}
        })?;
    }
    Ok((Client::over(Box::new(first)), Client::over(Box::new(last))))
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
