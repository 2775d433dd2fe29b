//! The worker's side, for a native plugin. Its standard input is the socket to the daemon.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;

use super::output_log::Recording;
use super::protocol::{Reply, Reports, Request, read_frame, write_frame};
use crate::call::Returned;
use crate::connector::NativeConnector;
use crate::event_time::EventTimers;
use crate::library::Library;
use crate::manifest::Manifest;
use crate::operator::{Configured, Instance};
use crate::session::{MetadataFetcher, Session};
use headgate_data::event::{BYTES, Batch, Output};
use headgate_model::node::{Operator, Signal, State};

struct WorkerState {
    socket: Arc<UnixStream>,
    library: Option<Arc<Library>>,
    instance: Option<(Configured, Instance)>,
    connector: Option<NativeConnector>,
    /// How many paths the daemon has been told of.
    paths: usize,
}

enum Input {
    /// With its input port.
    Batch(usize),
    Signal(Signal),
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
    let socket = Arc::new(socket);
    let mut served = WorkerState { socket: socket.clone(), library: None, instance: None, connector: None, paths: 0 };
    while let Ok((request, parts)) = read_frame(&*socket) {
        let mut reply = Reply::default();
        let [bytes, changes] = served.answer(request, parts, &mut reply).unwrap_or_else(|why| {
            reply.error = Some(why);
            Default::default()
        });
        served.report(&mut reply);
        if let Err(error) = write_frame(&*socket, &reply, [&bytes, &changes]) {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
        BYTES.give(bytes);
    }
    ExitCode::SUCCESS
}

fn metadata_fetcher(socket: Arc<UnixStream>) -> MetadataFetcher {
    Box::new(move |path| {
        let question = Reply { wants_metadata: Some(path.into()), ..Reply::default() };
        match write_frame(&*socket, &question, [&[], &[]]).and_then(|()| read_frame::<Request>(&*socket)) {
            Ok((_, [lines, _])) => lines,
            // The daemon has given the call up.
            Err(_) => std::process::exit(1),
        }
    })
}

impl WorkerState {
    fn answer(&mut self, request: Request, parts: [Vec<u8>; 2], reply: &mut Reply) -> Result<[Vec<u8>; 2], String> {
        let library = match (&request, &self.library) {
            (_, Some(library)) => library.clone(),
            (Request::Load { file, .. }, None) => {
                self.library.insert(Arc::new(Library::open(file.as_ref(), &parts[0])?)).clone()
            }
            _ => return Err("no plugin is loaded".into()),
        };
        match (&request, &mut self.connector) {
            (Request::Load { .. } | Request::DropHeldBatch { .. }, _) => {}
            (Request::Describe { options }, _) => return Ok([library.describe(options.as_bytes())?, Vec::new()]),
            (Request::Check { options, needs }, _) => {
                library.check(options.as_bytes(), needs.as_deref(), &Arc::default())?;
            }
            (Request::Create { options, .. }, _) => self.create(library, options.as_bytes())?,
            (Request::Open { options }, _) => {
                let mut session = Session::new(None, options.as_bytes(), Arc::default());
                session.reports = Some(Reports::default());
                self.connector = Some(NativeConnector::open(&library, session, &parts[0], reply)?);
            }
            (_, Some(connector)) => return connector.answer(&request, &parts[0], reply),
            (_, None) => return Ok([self.call_operator(request, parts, reply)?, Vec::new()]),
        }
        Ok(Default::default())
    }

    fn create(&mut self, library: Arc<Library>, options: &[u8]) -> Result<(), String> {
        let manifest = Manifest::parse(&library.describe(options)?)?;
        let (waits, shape) = (manifest.has("waits"), Arc::new(manifest.shape()?));
        let configured =
            Configured { library, options: options.into(), shape, stats: Arc::default(), max_batch: usize::MAX };
        let mut session = configured.session();
        session.reports = Some(Reports::default());
        session.fetch_metadata = Some(metadata_fetcher(self.socket.clone()));
        session.permissions.retries = waits;
        self.instance = Some((configured.clone(), Instance::create_in(&configured, session)?));
        Ok(())
    }

    fn call_operator(&mut self, request: Request, parts: [Vec<u8>; 2], reply: &mut Reply) -> Result<Vec<u8>, String> {
        let ((configured, instance), [first, second]) = (self.instance.as_mut().ok_or("there is no instance")?, parts);
        let (work, now, watermark) = match request {
            Request::Restore { version } => {
                return instance.restore(&State::of_log(version, true, first)).map(|()| Vec::new());
            }
            Request::Configure { options } => {
                instance.reconfigure(&Configured { options: options.as_bytes().into(), ..configured.clone() });
                return Ok(Vec::new());
            }
            Request::Save { whole } => {
                let state = instance.save(whole)?;
                reply.version = state.version;
                reply.whole = state.whole;
                return Ok(state.log);
            }
            Request::Process { port, now, watermark } => (Input::Batch(port), now, watermark),
            Request::Timer { now, watermark } => (Input::Signal(Signal::Timer), now, watermark),
            Request::End { port, last, now, watermark } => (Input::Signal(Signal::End { port, last }), now, watermark),
            _ => return Err("an operator cannot answer this request".into()),
        };
        let batch = if let Input::Batch(_) = work { Batch::from_wire(&first, second) } else { Some(Batch::default()) };
        let batch = batch.ok_or("the batch is damaged")?;
        BYTES.give(first);
        let mut output = Output::new("", &batch, &vec![true; configured.shape.outputs.len()]);
        instance.set_watermark(watermark);
        let returned = match work {
            Input::Batch(port) => instance.try_process(port, &batch, now, &mut output),
            Input::Signal(signal) => Ok(instance.answer_signal(signal, now, &mut output)),
        };
        let mut sent = instance.recording.replace(Recording(BYTES.take(batch.size() / 2))).unwrap_or_default();
        match returned? {
            Returned::More => reply.more = true,
            Returned::Retry(retry) => sent.remove_from(reply.retry.insert(retry).row),
            _ => {}
        }
        Ok(sent.0)
    }

    fn report(&mut self, reply: &mut Reply) {
        if let Some(connector) = &mut self.connector {
            reply.reports = connector.handle.session.reports.replace(Reports::default()).unwrap_or_default();
        }
        let Some((_, instance)) = &mut self.instance else { return };
        (reply.timer, reply.event_timer) = (instance.timer(), instance.event_timer());
        let session = &mut instance.handle.session;
        reply.reports = session.reports.replace(Reports::default()).unwrap_or_default();
        let paths = session.paths();
        if paths.len() != self.paths {
            self.paths = paths.len();
            reply.paths = Some(paths.collect());
        }
    }
}
