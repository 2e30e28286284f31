//! An engine that any number of threads may run at once.

use std::sync::Arc;

use parking_lot::Mutex;
use vkiln::engine::{Engine, ExecutionContext};
use vkiln::{Stream, StreamKind};

use crate::failure::Result;

/// What one run at a time has to itself. Its stream is told of that run's faults alone.
pub struct Worker {
    pub execution: ExecutionContext<Arc<Engine>>,
    pub stream: Stream,
}

pub struct Runner {
    pub engine: Arc<Engine>,
    /// The most recently used is the last, so that one thread always finds its graphs.
    idle: Mutex<Vec<Worker>>,
}

impl Runner {
    pub fn new(engine: Engine) -> Self {
        Self { engine: engine.into(), idle: Mutex::default() }
    }

    /// Calls `run` with a worker, whose stream is the current one meanwhile.
    pub fn with_worker<T>(&self, run: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut worker = match idle {
            Some(worker) => worker,
            None => Worker {
                execution: ExecutionContext::new(self.engine.clone()),
                stream: self.engine.context().stream(StreamKind::Compute)?,
            },
        };
        let _current = worker.stream.enter();
        let outcome = run(&mut worker);
        if outcome.is_err() {
            // Any fault that it has left behind is not the next run's.
            let _ = worker.stream.synchronize();
        }
        self.idle.lock().push(worker);
        outcome
    }
}
