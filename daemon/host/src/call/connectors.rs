//! The services of sources and sinks.

use super::context::Call;
use crate::connector::RecordLog;
use crate::worker::SendReport;

impl Call<'_> {
    pub fn record_log(&mut self) -> Result<&mut RecordLog, &'static str> {
        self.records.as_deref_mut().ok_or("records and partitions are given only in `poll`")
    }

    /// What a sink says in this hook.
    pub fn report_of(&mut self, hook: &str) -> Result<&mut SendReport, String> {
        let request = self.request.as_mut().filter(|_| self.hook == hook);
        request.map(|(_, report)| &mut **report).ok_or_else(|| format!("this service is only for a sink's `{hook}`"))
    }

    /// Says that one row of a request is not stored.
    pub fn answer_for_row(&mut self, row: u32, why: &str, is_retried: bool) -> Result<(), String> {
        let rows = self.request.as_ref().map_or(0, |(items, _)| items.len());
        let report = self.report_of("send")?;
        if row as usize >= rows {
            // The row that was meant would otherwise count as stored.
            return Err(report.fault.insert(format!("the plugin named row {row} of a request of {rows}")).clone());
        }
        report.failures.insert(row as usize, (is_retried, why.into()));
        Ok(())
    }
}
