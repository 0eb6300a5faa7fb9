//! Who a client is, behind a load balancer and not.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use wardmq_transport::{EstablishError, Listener, ListenerSettings};

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5672\r\n";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// The address that the listener reports, and what is left to read.
async fn establish(trusted: &str, header: &[u8]) -> Result<(String, Vec<u8>), EstablishError> {
    let mut settings = ListenerSettings::new("127.0.0.1:0".parse().unwrap());
    settings.proxy_protocol_from = vec![trusted.parse().unwrap()];
    let listener = Listener::bind(settings).unwrap();
    let mut client = TcpStream::connect(listener.local_addr()).await.unwrap();
    client.write_all(&[header, b"payload"].concat()).await.unwrap();
    client.shutdown().await.unwrap();

    let (mut stream, peer) = listener.accept().await.establish().await?;
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).await.unwrap();
    Ok((peer.ip().unwrap().to_string(), rest))
}

#[tokio::test]
async fn a_balancer_names_the_client_in_either_version() {
    let v2_with_extension = b"\x21\x11\0\x10\xc0\0\x02\x08\xc0\0\x02\x01\x0f\xa0\x16\x28\x04\0\x01\0";
    let cases = [
        (V1.to_vec(), "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 5672\r\n".to_vec(), "2001:db8::7"),
        ([V2_SIGNATURE, v2_with_extension].concat(), "192.0.2.8"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        ([V2_SIGNATURE, b"\x20\0\0\0"].concat(), "127.0.0.1"),
    ];
    for (header, address) in cases {
        assert_eq!(establish("127.0.0.0/8", &header).await.unwrap(), (address.to_owned(), b"payload".to_vec()));
    }
}

#[tokio::test]
async fn nobody_else_can_name_a_client() {
    let established = establish("192.0.2.0/24", V1).await.unwrap();
    assert_eq!(established, ("127.0.0.1".to_owned(), [V1, b"payload"].concat()));
}

#[tokio::test]
async fn a_balancer_must_send_a_valid_header() {
    let headers = [
        b"AMQP\0\0\x09\x01".to_vec(),
        b"PROXY TCP4 nowhere 192.0.2.1 4000 5672\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 5672\n".to_vec(),
        [b"PROXY UNKNOWN ", &[b'x'; 200][..]].concat(),
        [V2_SIGNATURE, b"\x21\x11\0\x04\0\0\0\0"].concat(),
        [V2_SIGNATURE, b"\x21\x11\xff\xff"].concat(),
    ];
    for header in headers {
        let result = establish("127.0.0.1", &header).await;
        assert!(matches!(result, Err(EstablishError::ProxyHeader)), "{header:?} gave {result:?}");
    }
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let first = Listener::bind(ListenerSettings::new("127.0.0.1:0".parse().unwrap())).unwrap();
    let error = Listener::bind(ListenerSettings::new(first.local_addr())).unwrap_err().to_string();
    assert!(error.contains(&first.local_addr().to_string()) && error.contains("in use"), "{error}");
}
