//! Relays that only copy bytes, which no broker can beat.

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
