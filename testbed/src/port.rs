use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A loopback TCP port that no other test will take, even while nothing listens on it.
///
/// It lies below the range that outgoing connections use, and is claimed by holding the UDP port of
/// the same number. The port 10,000 above it is free too, for a cluster's bus.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    /// Finds and claims one.
    pub fn reserve() -> Self {
        let is_free = |number| TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok();
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            (is_free(number) && is_free(number + 10_000)).then_some(Self { number, _claim: claim })
        };
        (0..100)
            .find_map(|_| claim(fastrand::u16(12_000..22_000)))
            .expect("no free port on loopback")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
