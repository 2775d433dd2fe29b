//! PostgreSQL as an outbox's destination. The marker is a row of `headgate_commits`, which each transaction updates.

use tokio::runtime::Runtime;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::encoder::RowEncoder;
use super::server::{Connection, reason};
use super::writer::Postgres;
use crate::batching::{ItemFailure, Protocol, Request, Verdict};
use crate::outbox::{Destination, Failure, Part, Session, Transaction, Transactions};

pub(super) const COMMITS: &str = "headgate_commits";

pub(super) struct PostgresDestination {
    pub postgres: Postgres,
    /// The quoted name of the table of markers.
    pub commits: String,
}

impl PostgresDestination {
    /// Locking the row waits for an earlier connection's transaction, whose outcome the marker then shows.
    async fn read_marker(&self, client: &Client, id: &str) -> Result<Option<String>, Error> {
        let commits = &self.commits;
        // CREATE TABLE needs its right even where the table exists.
        let exists = "SELECT 1 WHERE pg_catalog.to_regclass($1) IS NOT NULL";
        if client.query_typed(exists, &[(commits, Type::TEXT)]).await?.is_empty() {
            client
                .batch_execute(&format!("CREATE TABLE IF NOT EXISTS {commits} (sink text PRIMARY KEY, marker text)"))
                .await?;
        }
        let lock = format!(
            "INSERT INTO {commits} AS t (sink) VALUES ($1) ON CONFLICT (sink) DO UPDATE SET marker = t.marker RETURNING marker"
        );
        client.query_typed(&lock, &[(&id, Type::TEXT)]).await?.first().map_or(Ok(None), |row| row.try_get(0))
    }

    fn unknown(&self, error: &Error) -> Failure {
        Failure::Unknown(self.postgres.server.explain(&reason(error)))
    }

    fn within_timeout<T>(
        &self,
        runtime: &Runtime,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let Postgres { server, timeout, .. } = &self.postgres;
        let outcome = runtime.block_on(async { tokio::time::timeout(*timeout, work).await });
        outcome.unwrap_or_else(|_| Err(Failure::Unknown(server.explain(&format!("no answer within {timeout:?}")))))
    }
}

impl Destination for PostgresDestination {
    const MAX_ITEMS: usize = 50_000;

    fn reserve(&self) -> Result<(), String> {
        self.postgres.client().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn takes_row_kinds(&self) -> bool {
        true
    }

    fn connect<'a>(&'a self, session: &'a Session) -> Result<(Box<dyn Transactions + 'a>, Option<String>), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Failure::Local(format!("cannot set up networking: {error}")))?;
        let (connection, marker) = self.within_timeout(&runtime, async {
            let connection = self.postgres.server.connect().await.map_err(Failure::Unknown)?;
            let marker =
                self.read_marker(&connection.client, session.id).await.map_err(|error| self.unknown(&error))?;
            Ok((connection, marker))
        })?;
        Ok((
            Box::new(Writer { destination: self, id: session.id, marker: marker.clone(), connection, runtime }),
            marker,
        ))
    }
}

struct Writer<'a> {
    destination: &'a PostgresDestination,
    id: &'a str,
    marker: Option<String>,
    connection: Connection,
    runtime: Runtime,
}

impl Writer<'_> {
    /// Leaves the transaction open, and returns the request's items that it has left out.
    async fn write_rows(&self, request: &Request, marker: &str) -> Result<Vec<(usize, ItemFailure)>, Failure> {
        let (PostgresDestination { postgres, commits }, client) = (self.destination, &self.connection.client);
        let refused = match postgres.write_rows(client, request, &mut 0).await.map_err(Failure::Unknown)? {
            Ok(refused) => refused,
            Err(error) => return Err(self.judge(&error).await),
        };
        // A connection that was given up may yet commit, so the marker must still be the one that was read.
        let update = format!("UPDATE {commits} SET marker = $1 WHERE sink = $2 AND marker IS NOT DISTINCT FROM $3");
        let updated = client
            .execute_typed(&update, &[(&marker, Type::TEXT), (&self.id, Type::TEXT), (&self.marker, Type::TEXT)])
            .await;
        if updated.map_err(|error| self.destination.unknown(&error))? != 1 {
            return Err(Failure::Unknown(
                postgres.server.explain(&format!("another connection has changed the row in {COMMITS}")),
            ));
        }
        Ok(refused)
    }

    async fn judge(&self, error: &Error) -> Failure {
        match self.destination.postgres.judge(error) {
            Verdict::Invalid(why) if self.connection.client.batch_execute("ROLLBACK").await.is_ok() => {
                Failure::Invalid(why)
            }
            _ => self.destination.unknown(error),
        }
    }
}

impl Transactions for Writer<'_> {
    fn write(&mut self, Transaction { parts, marker, refuse }: Transaction) -> Result<(), Failure> {
        let (destination, batches) = (self.destination, parts.iter().map(Part::batch).collect::<Result<Vec<_>, _>>()?);
        let (request, mut refusals) = Request::of_batches(&batches, RowEncoder::new(&destination.postgres.target.key));
        for (item, failure) in destination.within_timeout(&self.runtime, self.write_rows(&request, marker))? {
            let (ItemFailure::Refused(why) | ItemFailure::Retry(why)) = failure;
            refusals.push((request.position_of(item), why));
        }
        // A deferred constraint must fail before any event has gone to `err`, or that event would go there twice.
        let run = |sql| {
            destination.within_timeout(&self.runtime, async {
                let Err(error) = self.connection.client.batch_execute(sql).await else { return Ok(()) };
                Err(self.judge(&error).await)
            })
        };
        if !refusals.is_empty() {
            run("SET CONSTRAINTS ALL IMMEDIATE")?;
            refuse(refusals)?;
        }
        run("COMMIT")?;
        self.marker = Some(marker.into());
        Ok(())
    }
}
