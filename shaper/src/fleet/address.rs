//! Where a fleet's store is.

use std::fmt;

use anyhow::Result;
use redis::{Client, ConnectionInfo, IntoConnectionInfo};

use crate::error::{invalid, quoted, require};
use crate::policy::check_name;

/// A server, and the name of a fleet on it. It shows as the server's address alone.
#[derive(Clone)]
pub struct Address {
    server: ConnectionInfo,
    pub name: String,
}

impl Address {
    pub fn new(url: &str, name: &str) -> Result<Self> {
        require!(
            check_name(name).is_ok(),
            "invalid fleet name {}: write up to 64 letters, digits and _ - . : /",
            quoted(name)
        );
        let server = url.trim().into_connection_info().map_err(|_| {
            invalid!(
                "invalid URL of the fleet's store: write redis://HOST:PORT, rediss://HOST:PORT for TLS, or unix:///PATH; \
                 a password goes as in redis://:PASSWORD@HOST, with %-escapes for / ? # and @"
            )
        })?;
        Ok(Self { server, name: name.to_owned() })
    }

    pub(super) fn client(&self) -> redis::RedisResult<Client> {
        Client::open(self.server.clone())
    }

    /// What a server has said, fit for a log. Some servers repeat the command that they refuse.
    pub(super) fn censor(&self, text: &str) -> String {
        let password = self.server.redis_settings().password().filter(|it| !it.is_empty());
        let text = password.map_or(text.to_owned(), |password| text.replace(password, "***"));
        text.chars().filter(|it| !it.is_control()).take(300).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.censor(&self.server.addr().to_string()))
    }
}
