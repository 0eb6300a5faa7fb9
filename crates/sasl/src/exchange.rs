//! One client's SASL exchange, from its first response to a login.

use std::time::Duration;

use crate::contain::contain;
use crate::{Authenticator, Conversation, Login, LoginError, MechanismError, Peer, Reply};

/// The most responses in one exchange. A client that needs more is refused.
const MAX_STEPS: u32 = 16;
/// How long a mechanism may take over one response.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// A SASL exchange in progress. Made by [`Authenticator::start`].
#[derive(derive_more::Debug)]
#[debug("Exchange({})", authenticator.0.names[*mechanism])]
pub struct Exchange {
    authenticator: Authenticator,
    mechanism: usize,
    peer: Peer,
    steps: u32,
    state: State,
}

enum State {
    New,
    Talking(Box<dyn Conversation>),
    /// AMQP has no field for a server's last message, so that went out as one more challenge.
    Confirming(Box<Login>),
    Over,
}

/// What follows a client's response.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Step {
    /// Send this as `connection.secure`, and pass the answer to [`Exchange::step`].
    Challenge(Vec<u8>),
    /// The client is in.
    Done(Login),
}

impl Authenticator {
    /// Begins a SASL exchange with the mechanism that the client chose.
    pub fn start(&self, mechanism: &str, peer: &Peer) -> Result<Exchange, LoginError> {
        match self.0.names.iter().position(|name| name == mechanism) {
            Some(mechanism) => {
                Ok(Exchange { authenticator: self.clone(), mechanism, peer: peer.clone(), steps: 0, state: State::New })
            }
            None => Err(self.report("", format!("the mechanism {mechanism:.20} is not offered here"), peer)),
        }
    }
}

impl Exchange {
    /// Takes the response of `connection.start-ok`, and then that of each `connection.secure-ok`.
    pub async fn step(&mut self, response: &[u8]) -> Result<Step, LoginError> {
        let parts = &self.authenticator.0;
        let begun = match std::mem::replace(&mut self.state, State::Over) {
            State::New => None,
            State::Talking(conversation) => Some(conversation),
            State::Confirming(login) if response.is_empty() => return Ok(Step::Done(*login)),
            State::Confirming(login) => {
                let reason = format!("{}: the answer to the last message is not empty", parts.names[self.mechanism]);
                return Err(self.authenticator.refuse(login.identity().name(), reason, &self.peer).await);
            }
            State::Over => return Err(LoginError::new("the exchange is over")),
        };
        self.steps += 1;
        let talked = contain(STEP_TIMEOUT, async {
            if self.steps > MAX_STEPS {
                return Err(MechanismError::new(format_args!("more than {MAX_STEPS} steps")));
            }
            let start = || parts.mechanisms[self.mechanism].start(&self.peer, parts.chain.directory.clone());
            let mut conversation = begun.unwrap_or_else(start);
            Ok((conversation.step(response).await?, conversation))
        });
        match talked.await.map_err(MechanismError::from).flatten() {
            Ok((Reply::Challenge(challenge), conversation)) => {
                self.state = State::Talking(conversation);
                Ok(Step::Challenge(challenge))
            }
            Ok((Reply::Finished(credentials), _)) => {
                Ok(Step::Done(self.authenticator.login(&self.peer, credentials).await?))
            }
            Ok((Reply::FinishedWith(credentials, last), _)) => {
                self.state = State::Confirming(Box::new(self.authenticator.login(&self.peer, credentials).await?));
                Ok(Step::Challenge(last))
            }
            Err(error) => {
                let reason = format!("{}: {error}", parts.names[self.mechanism]);
                Err(self.authenticator.refuse("", reason, &self.peer).await)
            }
        }
    }
}
