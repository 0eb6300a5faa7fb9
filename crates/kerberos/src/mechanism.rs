//! The SASL exchange (RFC 4752), without a security layer: that is TLS's job.

use std::sync::Arc;
use std::time::SystemTime;

use wardmq_sasl::{
    Conversation, Credentials, Mechanism, MechanismError, Peer, Proof, Reply, SetupError, UserDirectory, async_trait,
};

use crate::context::Context;
use crate::der::{Result, ensure, malformed};
use crate::keytab::Keytabs;

const NO_SECURITY_LAYER: u8 = 1;
/// Active Directory's limit.
const MAX_TOKEN_BYTES: usize = 65_535;

pub(crate) struct Gssapi(pub(crate) Keytabs);

impl Mechanism for Gssapi {
    fn start(&self, _: &Peer, _: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation> {
        Box::new(Awaiting::Ticket(self.0.clone()))
    }

    fn sends_secret(&self) -> bool {
        false
    }

    fn check(&self) -> std::result::Result<(), SetupError> {
        if self.0.all().is_empty() {
            return Err(SetupError::new("GSSAPI needs the module `kerberos` in the listener's chain"));
        }
        Ok(())
    }
}

enum Awaiting {
    Ticket(Keytabs),
    Acknowledgement(Context),
    Choice(Context),
    Nothing,
}

#[async_trait]
impl Conversation for Awaiting {
    async fn step(&mut self, response: &[u8]) -> Result<Reply> {
        ensure(response.len() <= MAX_TOKEN_BYTES, "the token is over 64 KiB")?;
        let (next, challenge) = match std::mem::replace(self, Self::Nothing) {
            Self::Ticket(keytabs) if response.is_empty() => (Self::Ticket(keytabs), Vec::new()),
            Self::Ticket(keytabs) => {
                let (context, reply) = Context::accept(response, &keytabs, SystemTime::now())?;
                (Self::Acknowledgement(context), reply)
            }
            Self::Acknowledgement(context) => {
                ensure(response.is_empty(), "the answer to the server's token is not empty")?;
                let offer = context.wrap(&[NO_SECURITY_LAYER, 0, 0, 0])?;
                (Self::Choice(context), offer)
            }
            Self::Choice(context) => return finish(context, response).map(Reply::Finished),
            Self::Nothing => return Err(MechanismError::new("the exchange is over")),
        };
        *self = next;
        Ok(Reply::Challenge(challenge))
    }
}

fn finish(context: Context, response: &[u8]) -> Result<Credentials> {
    let (ticket, choice) = context.unwrap(response)?;
    let ([layer, ..], wanted) = choice.split_first_chunk::<4>().ok_or_else(malformed)?;
    ensure(*layer == NO_SECURITY_LAYER, "the client chose a security layer, and none is offered")?;
    let (name, wanted) = (ticket.client.to_string(), str::from_utf8(wanted).map_err(|_| malformed())?);
    // Many clients repeat their principal there, which is not how the chain spells the user.
    let wanted = if wanted == name { "" } else { wanted };
    Ok(Credentials::new(name, Proof::Custom(Arc::new(ticket))).acting_as(wanted))
}
