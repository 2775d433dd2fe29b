//! Turns the library's errors, and its panics on damaged files, into reasons.

use parquet::errors::ParquetError;

/// After an error, whatever `work` has touched must not be used again.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match headgate_model::panics::catch(work) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(ParquetError::NYI(what))) => Err(format!("cannot read this Parquet file: {what}")),
        Ok(Err(ParquetError::General(why) | ParquetError::EOF(why))) => Err(damaged(why)),
        Ok(Err(ParquetError::External(why))) => Err(damaged(why)),
        Ok(Err(other)) => Err(damaged(other)),
        Err(_) => Err(damaged("its data cannot be decoded")),
    }
}

pub(super) fn damaged(why: impl std::fmt::Display) -> String {
    let why: String = why.to_string().chars().take(200).collect();
    format!("the Parquet file is cut short or damaged: {why}")
}

/// The error for a file that may be valid, but is past a limit or uses a feature that we lack.
pub(super) fn unsupported(what: impl Into<String>) -> ParquetError {
    ParquetError::NYI(what.into())
}

pub(super) fn invalid(why: &str) -> ParquetError {
    ParquetError::General(why.into())
}
