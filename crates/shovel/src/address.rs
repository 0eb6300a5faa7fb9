//! AMQP URIs, with RabbitMQ's options. No error quotes one, since it may hold a password.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;
use wardmq_access::DEFAULT_NAMESPACE;
use zeroize::Zeroizing;

/// What stands for a password wherever a URI is shown.
pub(crate) const MASK: &str = "****";
const MALFORMED: &str = "write amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, or amqp:///VHOST for this broker, with %XX for each of @ / ? # in a name or a password";
/// They tune what a link chooses for itself.
const IGNORED_OPTIONS: [&str; 6] =
    ["channel_max", "frame_max", "depth", "fail_if_no_peer_cert", "versions", "customize_hostname_check"];

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) shown: String,
    pub(crate) vhost: String,
    /// `None` for this broker.
    pub(crate) remote: Option<Remote>,
}

#[derive(Clone, Default)]
pub(crate) struct Remote {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: Zeroizing<String>,
    /// Whether it logs in by its certificate.
    pub(crate) is_external: bool,
    pub(crate) heartbeat: u16,
    pub(crate) timeout: Duration,
    pub(crate) has_tls: bool,
    pub(crate) server_name: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
}

fn password_in(uri: &str) -> Option<Range<usize>> {
    let (start, end) = (uri.find("//")? + 2, uri.rfind('@')?);
    Some(start + uri.get(start..end)?.find(':')? + 1..end)
}

/// The same text with `****` in place of its password.
pub fn hide_password(uri: &str) -> String {
    password_in(uri).map_or_else(|| uri.into(), |secret| [&uri[..secret.start], MASK, &uri[secret.end..]].concat())
}

/// Whether it names a host. One that cannot be read may.
pub fn is_remote(uri: &str) -> bool {
    !Address::parse(uri).is_ok_and(|address| address.remote.is_none())
}

pub(crate) fn is_masked(uri: &str) -> bool {
    password_in(uri).is_some_and(|secret| uri[secret] == *MASK)
}

fn decode(text: &str) -> Result<String, String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| MALFORMED)?.into())
}

impl Address {
    pub(crate) fn parse(uri: &str) -> Result<Self, String> {
        let (scheme, rest) =
            uri.split_once("://").filter(|(scheme, _)| ["amqp", "amqps"].contains(scheme)).ok_or(MALFORMED)?;
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let url = Url::parse(&format!("{scheme}://{place}")).map_err(|_| MALFORMED)?;
        if login.contains(['/', '?', '#']) || url.fragment().is_some() || uri.contains(char::is_control) {
            return Err(MALFORMED.into());
        }
        let vhost = Some(decode(url.path().strip_prefix('/').unwrap_or_default())?).filter(|name| !name.is_empty());
        let (vhost, has_tls) = (vhost.unwrap_or_else(|| DEFAULT_NAMESPACE.into()), scheme == "amqps");
        if vhost.len() > usize::from(u8::MAX) {
            return Err("the name of a virtual host has at most 255 bytes".into());
        }
        let (user, password) =
            if login.is_empty() { ("guest", "guest") } else { login.split_once(':').unwrap_or((login, "")) };
        let mut remote = Remote {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(if has_tls { 5671 } else { 5672 }),
            user: decode(user)?,
            password: decode(password)?.into(),
            heartbeat: 10,
            timeout: Duration::from_secs(10),
            has_tls,
            ..Remote::default()
        };
        url.query_pairs().try_for_each(|(option, value)| remote.set(&option, &value))?;
        remote.check()?;
        Ok(Self { shown: hide_password(uri), vhost, remote: Some(remote).filter(|remote| !remote.host.is_empty()) })
    }
}

impl Remote {
    fn set(&mut self, option: &str, value: &str) -> Result<(), String> {
        let not_a_number = |_| format!("the option {option} takes a whole number");
        match option {
            "heartbeat" => self.heartbeat = value.parse().map_err(not_a_number)?,
            "connection_timeout" => self.timeout = Duration::from_millis(value.parse::<u32>().map_err(not_a_number)?.max(1).into()),
            "auth_mechanism" => self.is_external |= value.eq_ignore_ascii_case("external"),
            "server_name_indication" => self.server_name = Some(value.into()).filter(|name| name != "disable"),
            "cacertfile" => self.ca_file = Some(value.into()),
            "certfile" => self.cert_file = Some(value.into()),
            "keyfile" => self.key_file = Some(value.into()),
            "verify" if value == "verify_peer" => {}
            "verify" => return Err("a server's certificate is always verified; name its authority with cacertfile".into()),
            "password" => return Err("a key file must not be encrypted".into()),
            _ if IGNORED_OPTIONS.contains(&option) => {}
            _ => return Err("it has an unknown option; they are heartbeat, connection_timeout, auth_mechanism, cacertfile, certfile, keyfile and server_name_indication".into()),
        }
        Ok(())
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.cert_file.is_some() != self.key_file.is_some() {
            Err("certfile and keyfile go together")
        } else if !self.has_tls && (self.ca_file.is_some() || self.cert_file.is_some()) {
            Err("certificates need amqps://")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_without_a_host_names_this_broker() {
        for (uri, vhost) in
            [("amqp://", "/"), ("amqp:///%2F", "/"), ("amqp:///shop", "shop"), ("amqp://ann:pw@/shop", "shop")]
        {
            let address = Address::parse(uri).unwrap();
            assert_eq!((address.remote.is_none(), &*address.vhost), (true, vhost), "{uri}");
        }
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let address = Address::parse("amqps://ann:s%2Fe:c@ret@[::1]/shop?heartbeat=5").unwrap();
        assert_eq!(address.shown, "amqps://ann:****@[::1]/shop?heartbeat=5");
        let Remote { host, port, password, heartbeat, .. } = address.remote.unwrap();
        assert_eq!((&*host, port, &**password, heartbeat), ("::1", 5671, "s/e:c@ret", 5));
    }

    #[test]
    fn a_mistake_is_refused_without_quoting_the_uri() {
        for uri in [
            "amqp://ann:12/secret@host",
            "amqp://ann:secret",
            "http://ann:secret@host",
            "amqp://host?secret",
            "amqps://host?password=secret",
        ] {
            assert!(Address::parse(uri).is_err_and(|why| !why.contains("secret")), "{uri}");
        }
    }
}
