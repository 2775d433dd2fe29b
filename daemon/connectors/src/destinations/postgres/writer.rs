//! The transaction that writes a request.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::changes::{Changes, Group};
use super::encoder::RowEncoder;
use super::server::{Connection, Server, reason};
use super::statements::statement;
use super::table::Target;
use crate::batching::{ItemEncoder, ItemFailure, Protocol, Reply, Request, Verdict};

/// The classes of SQLSTATE that a row causes: two spellings of one key, a bad value, a constraint, a view's check, a
/// limit such as the size of an index entry, and a trigger's exception.
const ROW_FAULTS: [&str; 6] = ["21", "22", "23", "44", "54", "P0"];

pub(super) struct Postgres {
    pub server: Server,
    pub target: Target,
    pub timeout: Duration,
    /// The SQL that begins a transaction.
    pub begin: String,
}

impl Protocol for Postgres {
    /// The connection, while it is between two transactions.
    type Client = Cell<Option<Connection>>;

    fn client(&self) -> Result<Self::Client, String> {
        self.server.connector().map(|_| Cell::new(None))
    }

    fn takes_row_kinds(&self) -> bool {
        true
    }

    fn encoder(&self) -> impl ItemEncoder {
        RowEncoder::new(&self.target.key)
    }

    async fn send(&self, idle: &Self::Client, request: &Request) -> Reply {
        let mut bytes = 0;
        let verdict = tokio::time::timeout(self.timeout, self.attempt(idle, request, &mut bytes)).await;
        let verdict = verdict.unwrap_or_else(|_| {
            let why = self.server.explain(&format!("no answer within {:?}", self.timeout));
            if bytes > 0 { Verdict::Throttled { why, after: Duration::ZERO } } else { Verdict::retry(why) }
        });
        Reply { verdict, bytes }
    }
}

impl Postgres {
    async fn attempt(&self, idle: &Cell<Option<Connection>>, request: &Request, bytes: &mut usize) -> Verdict {
        let connection = match idle.take().filter(|connection| !connection.client.is_closed()) {
            Some(connection) => connection,
            None => match self.server.connect().await {
                Ok(connection) => connection,
                Err(why) => return Verdict::retry(why),
            },
        };
        let verdict = self.write(&connection.client, request, bytes).await.unwrap_or_else(Verdict::retry);
        // After any other failure a new connection may find another server, as it does after a failover.
        let is_sound = match verdict {
            Verdict::Items(_) => true,
            Verdict::Invalid(_) => connection.client.batch_execute("ROLLBACK").await.is_ok(),
            _ => false,
        };
        if is_sound {
            idle.set(Some(connection));
        }
        verdict
    }

    /// An error is a failure from before any row was sent.
    async fn write(&self, client: &Client, request: &Request, bytes: &mut usize) -> Result<Verdict, String> {
        let outcome = match self.write_rows(client, request, bytes).await? {
            Ok(refused) => client.batch_execute("COMMIT").await.map(|()| refused),
            failed => failed,
        };
        Ok(outcome.map_or_else(|error| self.judge(&error), Verdict::Items))
    }

    /// Begins a transaction and leaves it open. The inner result has the items that were left out.
    pub async fn write_rows(
        &self,
        client: &Client,
        request: &Request,
        bytes: &mut usize,
    ) -> Result<Result<Vec<(usize, ItemFailure)>, Error>, String> {
        // The columns are read for each request, since no error would tell of a new one.
        let (begun, catalog) = join(client.batch_execute(&self.begin), self.target.read_catalog(client)).await;
        let catalog = begun.and(catalog).map_err(|error| self.server.explain(&reason(&error)))?;
        let table = self.target.table(&catalog).map_err(|why| self.server.explain(&why))?;
        let Changes { groups, refused } = Changes::of(request, &table);
        *bytes = groups.iter().map(|group| group.rows.len()).sum();
        let execute = async |group: &Group| {
            let sql = statement(&self.target.name, &table, &group.shape);
            client.execute_typed(&sql, &[(&group.rows, Type::TEXT)]).await.map(drop)
        };
        // The statements are sent in order without waiting for answers. The first error is the cause of any others.
        Ok(join_all(groups.iter().map(execute)).await.into_iter().collect::<Result<(), _>>().map(|()| refused))
    }

    pub fn judge(&self, error: &Error) -> Verdict {
        let why = self.server.explain(&reason(error));
        match error.code() {
            _ if has_run_out_of_ids(error) => Verdict::retry(why),
            Some(state) if ROW_FAULTS.iter().any(|class| state.code().starts_with(class)) => Verdict::Invalid(why),
            // A smaller request may be done in time.
            Some(&SqlState::QUERY_CANCELED) => Verdict::Throttled { why, after: Duration::ZERO },
            // A few types, such as `tsvector`, report a bad value as a syntax error.
            Some(&SqlState::SYNTAX_ERROR) if is_about_value(error) => Verdict::Invalid(why),
            _ => Verdict::retry(why),
        }
    }
}

/// A sequence or the server's transaction ids are used up. The codes are among the row faults, but every row would fail.
fn has_run_out_of_ids(error: &Error) -> bool {
    let routine = error.as_db_error().and_then(|error| error.routine());
    error.code() == Some(&SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED)
        || matches!(routine, Some("GetNewTransactionId" | "GetNewMultiXactId"))
}

/// An error in a statement has a position in it, and one in a trigger has a context.
fn is_about_value(error: &Error) -> bool {
    error.as_db_error().is_some_and(|error| error.position().is_none() && error.where_().is_none())
}
