//! Holds streams back, because work that has already finished needs no ordering and shows no
//! faults.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::vk::Semaphore;
use crate::{Buffer, Context, Result, Stream, interop};

/// The runtime and the driver may wait where the caller cannot foresee it, as for staging memory,
/// so a gate opens by itself after this long.
const LONGEST_HOLD: Duration = Duration::from_millis(250);

pub struct Gate {
    context: Context,
    semaphore: Arc<Semaphore>,
    value: u64,
    /// While it is closed: the thread that opens it when the sender is dropped.
    keeper: Option<(Sender<()>, JoinHandle<()>)>,
    /// One for each hold, as a shared buffer would order the streams among themselves.
    tokens: Vec<Buffer<u32>>,
}

impl Gate {
    pub fn new(context: &Context) -> Result<Self> {
        let semaphore = Arc::new(Semaphore::new(&context.core().device)?);
        Ok(Self { context: context.clone(), semaphore, value: 0, keeper: None, tokens: Vec::new() })
    }

    /// Keeps the later work of `stream` from starting until the gate opens.
    ///
    /// This does nothing under the validation layer, which loses track of work that waits for the
    /// host's signal: old versions time out, and new ones miss what other threads have seen finish.
    #[allow(unsafe_code)]
    pub fn hold(&mut self, stream: &Stream) -> Result<()> {
        if self.context.adapter().is_validated() {
            return Ok(());
        }
        if self.keeper.is_none() {
            self.value += 1;
            let (sender, receiver) = mpsc::channel();
            let (semaphore, value) = (self.semaphore.clone(), self.value);
            let keeper = thread::spawn(move || {
                let _ = receiver.recv_timeout(LONGEST_HOLD);
                semaphore.signal(value).unwrap();
            });
            self.keeper = Some((sender, keeper));
        }
        let _current = stream.enter();
        let token = Buffer::empty(&self.context, 1)?;
        // SAFETY: the semaphore is of this device, the host signals it, and `drop` keeps it until
        // all work has finished.
        unsafe { interop::wait_for(&token, self.semaphore.id().handle(), self.value) }?;
        self.tokens.push(token);
        Ok(())
    }

    pub fn open(&mut self) {
        if let Some((sender, keeper)) = self.keeper.take() {
            drop(sender);
            keeper.join().unwrap();
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
        // An error means that the device is lost, and then nothing waits for the semaphore.
        let _ = self.context.flush();
    }
}
