//! What a connection is for, as far as its address and its program's name tell.

use cordon_analysis::bounded::hash_of;

use cordon_model::linux::FIRST_EPHEMERAL_PORT;

/// The protocols that have advice of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerService {
    Postgres,
    Mysql,
    Redis,
    Memcached,
    Web,
    /// Another process, over pipes or a pair of sockets.
    Helper,
    Unknown,
}

impl PeerService {
    /// The address is the one that the server listens on.
    pub(super) fn of(address: Option<Address>, comm: &str) -> Self {
        let by_address = address.and_then(|address| match address.port() {
            Some(port) => Self::on_port(port),
            None => Self::on_path(address.0),
        });
        by_address
            .or_else(|| Self::of_program(comm))
            .unwrap_or(Self::Unknown)
    }

    /// Its clients can send several requests at once, or one that does the work of several.
    pub fn is_data_store(self) -> bool {
        matches!(
            self,
            Self::Postgres | Self::Mysql | Self::Redis | Self::Memcached
        )
    }

    fn on_port(port: u16) -> Option<Self> {
        Some(match port {
            5432 | 5433 | 6432 => Self::Postgres,
            3306 => Self::Mysql,
            6379 | 6380 => Self::Redis,
            11211 => Self::Memcached,
            80 | 443 | 8000 | 8080 | 8443 => Self::Web,
            _ => return None,
        })
    }

    fn on_path(path: &[u8]) -> Option<Self> {
        const WORDS: [(&[u8], PeerService); 5] = [
            (b".s.PGSQL.", PeerService::Postgres),
            (b"mysql", PeerService::Mysql),
            (b"redis", PeerService::Redis),
            (b"valkey", PeerService::Redis),
            (b"memcache", PeerService::Memcached),
        ];
        let has = |word: &[u8]| path.windows(word.len()).any(|part| part == word);
        let found = WORDS.iter().find(|(word, _)| has(word));
        found.map(|&(_, service)| service)
    }

    fn of_program(comm: &str) -> Option<Self> {
        const PREFIXES: [(&str, PeerService); 10] = [
            ("postgres", PeerService::Postgres),
            ("postmaster", PeerService::Postgres),
            ("psql", PeerService::Postgres),
            ("pgbench", PeerService::Postgres),
            ("pg_", PeerService::Postgres),
            ("mysql", PeerService::Mysql),
            ("mariadb", PeerService::Mysql),
            ("redis-", PeerService::Redis),
            ("valkey-", PeerService::Redis),
            ("memc", PeerService::Memcached),
        ];
        if is_web_program(comm) {
            return Some(Self::Web);
        }
        let found = PREFIXES.iter().find(|(prefix, _)| comm.starts_with(prefix));
        found.map(|&(_, service)| service)
    }
}

/// A web server, a proxy or a load generator. None of them chooses what requests there are.
pub fn is_web_program(comm: &str) -> bool {
    matches!(
        comm,
        "nginx" | "apache2" | "httpd" | "haproxy" | "wrk" | "ab" | "hey" | "h2load" | "siege"
    )
}

/// A socket's address, as [`cordon_model::Call::address`] writes it.
#[derive(Clone, Copy)]
pub(super) struct Address<'a>(pub &'a [u8]);

impl<'a> Address<'a> {
    pub fn is_unix(self) -> bool {
        matches!(self.0.first(), Some(b'/' | b'@' | b'.')) || !self.0.contains(&b':')
    }

    pub fn port(self) -> Option<u16> {
        let digits = self.0.get(self.host().len() + 1..)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }

    /// All of a path, or what comes before the port.
    pub fn host(self) -> &'a [u8] {
        match self.0.iter().rposition(|&byte| byte == b':') {
            Some(colon) if !self.is_unix() => &self.0[..colon],
            _ => self.0,
        }
    }

    pub fn is_on_this_host(self) -> bool {
        const LOOPBACK: [&[u8]; 4] = [b"127.", b"[::1]", b"[::ffff:127.", b"0.0.0.0"];
        self.is_unix() || LOOPBACK.iter().any(|prefix| self.0.starts_with(prefix))
    }

    pub fn has_ephemeral_port(self) -> bool {
        self.port().is_some_and(|port| port >= FIRST_EPHEMERAL_PORT)
    }

    /// The same for a listener and for the clients on its host, though it may listen on `0.0.0.0`.
    pub fn listener_key(self) -> u64 {
        self.port().map_or_else(|| hash_of(self.0), hash_of)
    }
}
