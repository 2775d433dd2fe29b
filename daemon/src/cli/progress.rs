//! What a finite run shows on a terminal: a line of progress, and a summary at the end.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::admin::wire;
use headgate_runtime::Daemon;
use headgate_runtime::logging::CLEAR_LINE;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Progress {
    daemon: Arc<Daemon>,
    began: Instant,
    is_over: Arc<Mutex<bool>>,
}

fn snapshot(daemon: &Daemon) -> Vec<wire::Pipeline> {
    daemon.pipelines().iter().map(|pipeline| wire::Pipeline::running(pipeline, Default::default())).collect()
}

fn throughput(pipelines: &[wire::Pipeline], began: Instant) -> String {
    let operators =
        pipelines.iter().flat_map(|pipeline| &pipeline.operators).filter_map(|operator| operator.live.as_ref());
    let read: u64 = operators.filter(|live| live.r#in.is_empty()).flat_map(|source| source.out.values()).sum();
    let seconds = began.elapsed().as_secs_f64();
    format!("{read} events read in {seconds:.1}s, {:.0} a second", read as f64 / seconds)
}

impl Progress {
    pub fn show(daemon: &Arc<Daemon>) -> Option<Progress> {
        if !std::io::stderr().is_terminal() || !daemon.is_finite() {
            return None;
        }
        let progress = Progress { daemon: daemon.clone(), began: Instant::now(), is_over: Arc::default() };
        let daemon = daemon.clone();
        let began = progress.began;
        let is_over = progress.is_over.clone();
        // The progress line would mix with events that are typed or printed on the same terminal.
        let graphs: Vec<_> = daemon.pipelines().iter().map(|pipeline| pipeline.graph()).collect();
        let has =
            |title| graphs.iter().flat_map(|graph| &graph.nodes).any(|node| node.unbound.spec.kind.title() == title);
        if !(has("StdoutSink") && std::io::stdout().is_terminal()
            || has("StdinSource") && std::io::stdin().is_terminal())
        {
            headgate_runtime::spawn("progress", move || {
                loop {
                    std::thread::sleep(REFRESH_INTERVAL);
                    // The lock is held during the write, so that no progress line can follow the summary.
                    let is_over = is_over.lock();
                    if *is_over || daemon.pipelines().iter().all(|pipeline| pipeline.outcome().finished) {
                        break;
                    }
                    let _ = write!(std::io::stderr(), "{CLEAR_LINE}{}", throughput(&snapshot(&daemon), began));
                }
            });
        }
        Some(progress)
    }

    pub fn print_summary(self) {
        *self.is_over.lock() = true;
        let pipelines = snapshot(&self.daemon);
        let _ = writeln!(
            std::io::stderr(),
            "{CLEAR_LINE}{}\n{}",
            super::remote::status_table(&pipelines),
            throughput(&pipelines, self.began)
        );
    }
}
