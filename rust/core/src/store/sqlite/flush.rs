//! Flushes the log soon after the scheduler's own commits, which do not wait for the disk.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::lock;

/// The commits of this long share one flush. With the flush itself, it is about a second.
const DELAY: Duration = Duration::from_millis(750);
const STACK: usize = 256 << 10;

#[derive(Default)]
pub struct Flusher {
    state: Arc<State>,
    /// It starts on first use, so that a start never fails for want of it.
    thread: Option<(Sender<Arc<File>>, JoinHandle<()>)>,
}

#[derive(Default)]
struct State {
    is_requested: AtomicBool,
    is_failing: AtomicBool,
    error: Mutex<Option<io::Error>>,
}

impl State {
    fn flush(&self, log: &File) {
        self.is_requested.store(false, SeqCst);
        let error = log.sync_data().err();
        if !self.is_failing.swap(error.is_some(), SeqCst) && error.is_some() {
            *lock(&self.error) = error;
        }
    }

    fn serve(&self, requests: &Receiver<Arc<File>>) {
        for log in requests {
            // No request comes during this wait, so only a stop cuts it short.
            let _ = requests.recv_timeout(DELAY);
            self.flush(&log);
        }
    }
}

impl Flusher {
    pub fn request(&mut self, log: &Arc<File>) {
        if self.state.is_requested.swap(true, SeqCst) {
            return;
        }
        if self.thread.is_none() {
            let (state, (sender, requests)) = (self.state.clone(), channel());
            let thread = std::thread::Builder::new().name("zenzip-flush".into()).stack_size(STACK);
            self.thread = thread.spawn(move || state.serve(&requests)).ok().map(|it| (sender, it));
        }
        if self.thread.as_ref().is_none_or(|(sender, _)| sender.send(log.clone()).is_err()) {
            self.state.flush(log);
        }
    }

    /// Only the first of several failures in a row is reported.
    pub fn take_warning(&self) -> Option<String> {
        let error = lock(&self.state.error).take()?;
        Some(format!("its log could not be flushed, so a power cut may lose more: {error}"))
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
