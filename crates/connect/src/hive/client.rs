//! The connection to a metastore. If several are listed, the first that answers is used.

use std::time::{Duration, Instant};

use calve_core::{Error, Result};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::thrift::{self, Record};
use crate::network::CONNECT_TIMEOUT;
use crate::settings::{Settings, without_secrets};

/// A connection that has been idle for longer than this may have been closed, so it is not reused.
const MAX_IDLE: Duration = Duration::from_secs(20);

type Connection = BufReader<TcpStream>;

pub(super) struct Client {
    hosts: Vec<String>,
    pub user: String,
    read_timeout: Duration,
    idle: Mutex<Option<(Connection, Instant)>>,
}

/// An exception that the metastore threw: its field id in the method's `throws` list, and its
/// message.
pub(super) struct MetastoreException(pub i16, pub String);

impl From<MetastoreException> for Error {
    fn from(MetastoreException(_, message): MetastoreException) -> Self {
        Error::io(format!("the metastore refused: {}", message.lines().next().unwrap_or_default()))
    }
}

impl Client {
    pub fn new(uri: &str, settings: &Settings) -> Result<Self> {
        let kerberos = "signing in to a metastore with Kerberos";
        settings.reject_unsupported(&[
            ("hive.kerberos-authentication", kerberos),
            ("hive.metastore.sasl.enabled", kerberos),
            ("hive.metastore.use.SSL", "TLS to a metastore"),
        ])?;
        let host = |uri: &str| match without_secrets(uri.trim())
            .strip_prefix("thrift://")
            .map(|host| host.trim_end_matches('/'))
        {
            Some(host) if host.contains(':') => Ok(host.to_owned()),
            Some(host) => Ok(format!("{host}:9083")),
            None => Err(Error::invalid("write a metastore as thrift://HOST:PORT")),
        };
        let named = settings.get("ugi").and_then(|ugi| ugi.split(':').next()).map(str::to_owned);
        let user = named.or_else(|| {
            ["HADOOP_USER_NAME", "USER"].iter().find_map(|name| std::env::var(name).ok())
        });
        Ok(Self {
            hosts: uri.split(',').map(host).collect::<Result<_>>()?,
            user: user.unwrap_or_else(|| "calve".to_owned()),
            read_timeout: Duration::from_secs(
                settings.parsed("hive.metastore.client.socket.timeout")?.unwrap_or(60),
            ),
            idle: Mutex::default(),
        })
    }

    async fn connect(&self) -> Result<Connection> {
        let mut failures = Vec::new();
        for host in &self.hosts {
            let greet = async {
                let stream = TcpStream::connect(host).await?;
                stream.set_nodelay(true)?;
                let (mut connection, groups): (_, &[String]) = (BufReader::new(stream), &[]);
                thrift::call(
                    &mut connection,
                    "set_ugi",
                    Record::of(1, self.user.as_str()).with(2, groups),
                )
                .await?;
                Ok::<_, std::io::Error>(connection)
            };
            match timeout(2 * CONNECT_TIMEOUT, greet).await.unwrap_or_else(|late| Err(late.into()))
            {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(format!("thrift://{host} cannot be reached: {error}")),
            }
        }
        Err(Error::io(failures.join("; "))
            .transient(None)
            .with_hint("A metastore that needs Kerberos or TLS is not supported."))
    }

    /// Calls `method`, and returns the answer, whose field 0 is the result. After an outer `Err`,
    /// the call may still have taken effect.
    pub async fn call(
        &self,
        method: &str,
        arguments: Record,
    ) -> Result<Result<Record, MetastoreException>> {
        let idle = self.idle.lock().await.take().filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let mut connection = match idle {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        let answer =
            timeout(self.read_timeout, thrift::call(&mut connection, method, arguments)).await;
        let answer = answer.unwrap_or_else(|late| Err(late.into()));
        let answer = answer.map_err(|error| {
            Error::io(format!("the metastore gave no answer to {method}: {error}")).transient(None)
        })?;
        *self.idle.lock().await = Some((connection, Instant::now()));
        let exception = answer
            .0
            .iter()
            .find(|(id, _)| **id != 0)
            .map(|(id, exception)| MetastoreException(*id, exception.record().text(1)));
        Ok(exception.map_or(Ok(answer), Err))
    }
}
