//! The worker's side, for a native plugin. Its standard input is the socket to the daemon.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;

use super::output_log::Recording;
use super::protocol::{Reply, Reports, Request, read_frame, write_frame};
use crate::library::Library;
use crate::manifest::Manifest;
use crate::operator::{Configured, Instance};
use headgate_data::event::{BYTES, Batch, Output};
use headgate_model::node::{Operator, Progress, Signal, State};

#[derive(Default)]
struct WorkerState {
    library: Option<Arc<Library>>,
    instance: Option<(Configured, Instance)>,
    /// How many paths the daemon has been told of.
    paths: usize,
}

pub fn serve() -> ExitCode {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let Ok(socket) = std::io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    // A plugin that reads its standard input must not take the daemon's messages.
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(null);
    }
    let mut served = WorkerState::default();
    while let Ok((request, parts)) = read_frame(&socket) {
        let mut reply = Reply::default();
        let bytes = match served.answer(request, parts, &mut reply) {
            Ok(bytes) => bytes,
            Err(why) => {
                reply.error = Some(why);
                Vec::new()
            }
        };
        served.report(&mut reply);
        if let Err(error) = write_frame(&socket, &reply, [&bytes, &[]]) {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
        BYTES.give(bytes);
    }
    ExitCode::SUCCESS
}

impl WorkerState {
    fn answer(
        &mut self,
        request: Request,
        [first, second]: [Vec<u8>; 2],
        reply: &mut Reply,
    ) -> Result<Vec<u8>, String> {
        let library = match (&request, &self.library) {
            (_, Some(library)) => library.clone(),
            (Request::Load { .. }, None) => self.library.insert(Arc::new(Library::open(&first)?)).clone(),
            _ => return Err("no plugin is loaded".into()),
        };
        let (signal, port, batch, now) = match (request, &mut self.instance) {
            (Request::Load { .. } | Request::DropHeldBatch { .. }, _) => return Ok(Vec::new()),
            (Request::Describe { options }, _) => return library.describe(options.as_bytes()),
            (Request::Check { options }, _) => {
                return library.check(options.as_bytes(), &Arc::default()).map(|()| Vec::new());
            }
            (Request::Create { options, .. }, _) => {
                let shape = Arc::new(Manifest::parse(&library.describe(options.as_bytes())?)?.shape()?);
                let configured =
                    Configured { library, options: options.as_bytes().into(), shape, stats: Arc::default() };
                self.instance =
                    Some((configured.clone(), Instance::create_with(&configured, Some(Reports::default()))?));
                return Ok(Vec::new());
            }
            (_, None) => return Err("there is no instance".into()),
            (Request::Restore { version }, Some((_, instance))) => {
                return instance.restore(&State::of_log(version, true, first)).map(|()| Vec::new());
            }
            (Request::Configure { options }, Some((configured, instance))) => {
                instance.reconfigure(&Configured { options: options.as_bytes().into(), ..configured.clone() });
                return Ok(Vec::new());
            }
            (Request::Save { whole }, Some((_, instance))) => {
                let state = instance.save(whole)?;
                reply.version = state.version;
                reply.whole = state.whole;
                return Ok(state.log);
            }
            (Request::Process { port, now, provenance }, _) => (
                None,
                port,
                Batch::from_wire(&first, second, *provenance.unwrap_or_default()).ok_or("the batch is damaged")?,
                now,
            ),
            (Request::Timer { now }, _) => (Some(Signal::Timer), 0, Batch::default(), now),
            (Request::End { port, last, now }, _) => (Some(Signal::End { port, last }), port, Batch::default(), now),
        };
        let (configured, instance) = self.instance.as_mut().ok_or("there is no instance")?;
        let mut output = Output::new("", &batch, &vec![true; configured.shape.outputs.len()]);
        let fed = instance.invoke(signal, port, &batch, now, &mut output);
        let sent = instance.recording.replace(Recording(BYTES.take(batch.size() / 2))).unwrap_or_default();
        reply.more = fed? == Progress::More;
        Ok(sent.0)
    }

    fn report(&mut self, reply: &mut Reply) {
        let Some((_, instance)) = &mut self.instance else { return };
        let logs = instance.session.reports.replace(Reports::default()).unwrap_or_default().logs;
        reply.timer = instance.timer();
        reply.reports = Reports { logs, counts: instance.session.take_counts() };
        let paths = instance.session.paths();
        if paths.len() != self.paths {
            self.paths = paths.len();
            reply.paths = Some(paths.collect());
        }
    }
}
