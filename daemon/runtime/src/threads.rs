//! Starts the daemon's threads, and ends the process when one of them panics.

/// A panic on the thread of this name ends only a shadow run, which nothing else depends on.
pub(crate) const CANDIDATE_THREAD: &str = "candidate";

/// Starts a thread. A daemon that cannot have one is missing a part, and must not run on.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).stack_size(headgate_model::STACK_SIZE).spawn(work)
    {
        tracing::error!("cannot start a thread: {error}");
        std::process::exit(1);
    }
}

/// Makes a panic on any thread or task end the process, so that it never runs on with a dead pipeline.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !headgate_model::panics::is_expected() {
            report(panic);
            if std::thread::current().name() != Some(CANDIDATE_THREAD) {
                std::process::exit(1);
            }
        }
    }));
}
