//! `headgate tap`.

use std::time::{Duration, Instant};

use reqwest::Method;

use super::address::DaemonAddress;
use super::arguments::PortName;
use super::client::{Client, parse};
use super::output::{print_data, print_stderr};
use crate::admin::wire::Sample;
use headgate_runtime::Failure;

const REPORT_EVERY: Duration = Duration::from_secs(5);

pub(super) fn tap(
    port: &PortName,
    mut left: usize,
    rate: usize,
    json: bool,
    daemon: &DaemonAddress,
) -> Result<(), Failure> {
    let client = Client::new(daemon)?;
    let route = format!("{}&rate={rate}", client.port_route(port, "tap")?);
    let mut is_open = false;
    let mut skipped = 0;
    let mut reported = None::<Instant>;
    let mut show = |line: &[u8]| {
        let sample: Sample = parse(line)?;
        if !std::mem::replace(&mut is_open, true) {
            print_stderr(&format!("tapping {}.{}", port.parts().0, port.parts().1));
        }
        let rows: Vec<_> = sample.rows.iter().take(left).map(|row| row.get()).collect();
        if json && (!rows.is_empty() || sample.skipped > 0) {
            print_data(&format!("{{\"rows\":[{}],\"skipped\":{}}}", rows.join(","), sample.skipped))?;
        } else if !rows.is_empty() {
            print_data(&rows.join("\n"))?;
        }
        left -= rows.len();
        skipped += sample.skipped;
        if skipped > 0 && left > 0 && reported.is_none_or(|reported| reported.elapsed() >= REPORT_EVERY) {
            print_stderr(&format!(
                "skipped {skipped} events, which exceeded `--rate {rate}` or came faster than this command could read \
                 them"
            ));
            skipped = 0;
            reported = Some(Instant::now());
        }
        Ok(left > 0)
    };
    let mut unread = Vec::new();
    let mut outcome = Ok(true);
    let streamed = client.stream(Method::GET, &route, None, |part| {
        for piece in part.split_inclusive(|&byte| byte == b'\n') {
            unread.extend_from_slice(piece);
            if piece.ends_with(b"\n") && matches!(outcome, Ok(true)) {
                outcome = show(&std::mem::take(&mut unread));
            }
        }
        matches!(outcome, Ok(true))
    });
    if outcome? && is_open {
        // A daemon that is stopping may cut the response short, so an error from the stream is expected here.
        print_stderr("the pipeline has stopped");
    } else {
        streamed?;
    }
    Ok(())
}
