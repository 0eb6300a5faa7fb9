//! The header by which a load balancer names the real client: HAProxy's PROXY protocol, versions 1 and 2.

use std::net::SocketAddr;

use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::EstablishError;

/// The longest version 1 line. A longer one drops the connection.
const MAX_V1_LENGTH: usize = 107;
/// The most that may follow the fixed part of a version 2 header. More drops the connection.
const MAX_V2_PAYLOAD: usize = 4096;
const V2_LOCAL: u8 = 0x20;
const V2_FIXED_LENGTH: usize = 16;

/// Reads the header and not a byte more. A balancer's own connection, such as a health check, names no client.
pub(crate) async fn read(socket: &mut (impl AsyncRead + Unpin)) -> Result<Option<SocketAddr>, EstablishError> {
    let mut header = vec![0; 6];
    socket.read_exact(&mut header).await?;
    match header.as_slice() {
        b"PROXY " => {
            while !header.ends_with(b"\n") && header.len() < MAX_V1_LENGTH {
                header.push(socket.read_u8().await?);
            }
        }
        b"\r\n\r\n\0\r" => {
            extend(socket, &mut header, V2_FIXED_LENGTH).await?;
            let payload = usize::from(u16::from_be_bytes([header[14], header[15]]));
            if payload > MAX_V2_PAYLOAD {
                return Err(EstablishError::ProxyHeader);
            }
            extend(socket, &mut header, V2_FIXED_LENGTH + payload).await?;
            // Its family and addresses are to be ignored, whatever they are.
            if header[12] == V2_LOCAL {
                return Ok(None);
            }
        }
        _ => return Err(EstablishError::ProxyHeader),
    }
    match ProxyHeader::parse(&header, ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true }) {
        Ok((parsed, used)) if used == header.len() => Ok(parsed.proxied_address().map(|address| address.source)),
        _ => Err(EstablishError::ProxyHeader),
    }
}

async fn extend(socket: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, length: usize) -> std::io::Result<()> {
    let known = header.len();
    header.resize(length, 0);
    socket.read_exact(&mut header[known..]).await.map(drop)
}
