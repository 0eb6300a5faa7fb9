//! One connection, with channel 1 open.

use std::io;

use crate::Error;
use crate::target::{Duplex, Target};
use crate::wire::{FRAME_HEAD, FRAME_OVERHEAD, Fields, LARGEST_FRAME, METHOD, bytes_at, method, put_frame};

const SMALLEST_FRAME_MAX: usize = 4096;

pub(crate) struct Client {
    socket: Box<dyn Duplex>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    pub(crate) frame_max: usize,
}

impl Client {
    pub(crate) fn over(socket: Box<dyn Duplex>) -> Self {
        Self { socket, buffer: vec![0; SMALLEST_FRAME_MAX], start: 0, end: 0, frame_max: LARGEST_FRAME }
    }

    pub(crate) fn open(target: &Target) -> Result<Self, Error> {
        let mut client = Self::over(target.dial()?);
        client.write(b"AMQP\0\0\x09\x01")?;
        client.next_method().map_err(|error| match error {
            Error::Check(_) => Error::NotAmqp,
            error => error,
        })?;
        let capabilities = Fields::default().name("authentication_failure_close").raw(b"t\x01");
        let properties =
            Fields::default().entry("product", "wardmq perf").name("capabilities").raw(b"F").blob(&capabilities.0);
        let secret = [&[0][..], &target.user, &[0], &target.password].concat();
        let tune = client.call(0, method(10, 11).blob(&properties.0).name("PLAIN").blob(&secret).name("en_US"))?;
        client.frame_max = match u32::from_be_bytes(bytes_at(&tune, 6)?) as usize {
            0 => LARGEST_FRAME,
            offered => offered.clamp(SMALLEST_FRAME_MAX, LARGEST_FRAME),
        };
        client.send(0, method(10, 31).short(1).raw(&(client.frame_max as u32).to_be_bytes()).short(0))?;
        client.call(0, method(10, 40).name(&target.namespace).name("").raw(&[0]))?;
        client.call(1, method(20, 10).name(""))?;
        Ok(client)
    }

    /// Skips whatever was still on its way.
    pub(crate) fn close(mut self) -> Result<(), Error> {
        self.send(0, method(10, 50).short(200).name("").raw(&[0; 4]))?;
        while !self.next_method()?.starts_with(&[0, 10, 0, 51]) {}
        Ok(())
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.socket.write_all(bytes)?;
        Ok(self.socket.flush()?)
    }

    pub(crate) fn send(&mut self, channel: u16, fields: Fields) -> Result<(), Error> {
        let mut out = Vec::new();
        put_frame(&mut out, METHOD, channel, &fields.0);
        self.write(&out)
    }

    fn call(&mut self, channel: u16, fields: Fields) -> Result<Vec<u8>, Error> {
        self.send(channel, fields)?;
        self.next_method().map(<[u8]>::to_vec)
    }

    #[cold]
    fn fill(&mut self, need: usize) -> Result<(), Error> {
        if need > LARGEST_FRAME + FRAME_OVERHEAD {
            return Err(Error::Check("the answer is no AMQP frame of the agreed size".into()));
        }
        while self.end - self.start < need {
            if self.end == self.buffer.len() {
                self.buffer.resize((self.buffer.len() * 4).min(2 * LARGEST_FRAME), 0);
            }
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            match self.socket.read(&mut self.buffer[self.end..])? {
                0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                count => self.end += count,
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn next_frame(&mut self) -> Result<(u8, &[u8]), Error> {
        if self.end - self.start < FRAME_HEAD {
            self.fill(FRAME_HEAD)?;
        }
        let size = u32::from_be_bytes(bytes_at(&self.buffer, self.start + 3)?) as usize + FRAME_OVERHEAD;
        if self.end - self.start < size {
            self.fill(size)?;
        }
        let frame = &self.buffer[self.start..][..size];
        self.start += size;
        match (frame[0], &frame[FRAME_HEAD..size - 1]) {
            (METHOD, [0, 10, 0, 50, _, _, length, text @ ..] | [0, 20, 0, 40, _, _, length, text @ ..]) => {
                Err(Error::Refused(String::from_utf8_lossy(text.get(..usize::from(*length)).unwrap_or(text)).into()))
            }
            frame => Ok(frame),
        }
    }

    pub(crate) fn next_method(&mut self) -> Result<&[u8], Error> {
        loop {
            if let (METHOD, payload) = self.next_frame()? {
                let size = payload.len();
                return Ok(&self.buffer[self.start - 1 - size..][..size]);
            }
        }
    }

    /// A durable queue. Returns how many messages it holds.
    pub(crate) fn declare(&mut self, queue: &str, queue_type: Option<&str>) -> Result<u32, Error> {
        let arguments = queue_type.map(|word| Fields::default().entry("x-queue-type", word)).unwrap_or_default();
        let declared = self.call(1, method(50, 10).short(0).name(queue).raw(&[2]).blob(&arguments.0))?;
        bytes_at(&declared, 5 + queue.len()).map(u32::from_be_bytes)
    }

    /// An exchange that goes with its last binding.
    pub(crate) fn declare_exchange(&mut self, name: &str, kind: &str) -> Result<(), Error> {
        self.call(1, method(40, 10).short(0).name(name).name(kind).raw(&[4]).blob(&[])).map(drop)
    }

    pub(crate) fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> Result<(), Error> {
        self.call(1, method(50, 20).short(0).name(queue).name(exchange).name(key).raw(&[0]).blob(&[])).map(drop)
    }

    pub(crate) fn delete(&mut self, queue: &str) -> Result<(), Error> {
        self.call(1, method(50, 40).short(0).name(queue).raw(&[0])).map(drop)
    }

    pub(crate) fn select_confirms(&mut self) -> Result<(), Error> {
        self.call(1, method(85, 10).raw(&[0])).map(drop)
    }

    pub(crate) fn set_prefetch(&mut self, prefetch: u16) -> Result<(), Error> {
        self.call(1, method(60, 10).raw(&[0; 4]).short(prefetch).raw(&[0])).map(drop)
    }

    /// It does not wait for an answer, which might come behind another consumer's deliveries.
    pub(crate) fn consume(&mut self, queue: &str, tag: &str, no_ack: bool, arguments: &Fields) -> Result<(), Error> {
        self.send(
            1,
            method(60, 20).short(0).name(queue).name(tag).raw(&[8 | (u8::from(no_ack) * 2)]).blob(&arguments.0),
        )
    }
}
