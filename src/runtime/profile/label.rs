//! Names for stretches of a thread's work.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

thread_local! {
    /// The open labels, outermost first, each with the path of names down to it.
    static LABELS: RefCell<Vec<Arc<str>>> = const { RefCell::new(Vec::new()) };
}

/// Ends a [`label`] when it is dropped.
#[derive(Debug)]
#[must_use = "the label ends when the guard is dropped"]
pub struct LabelGuard {
    path: Arc<str>,
    _this_thread: PhantomData<*const ()>,
}

/// Tags the operations that this thread records while the guard lives.
///
/// The tag shows in profiles, traces and debuggers. Labels nest, as `encoder/attention`.
pub fn label(name: &str) -> LabelGuard {
    let path: Arc<str> =
        current_label().map_or(name.into(), |outer| format!("{outer}/{name}").into());
    let _ = LABELS.try_with(|labels| labels.borrow_mut().push(path.clone()));
    LabelGuard { path, _this_thread: PhantomData }
}

pub(crate) fn current_label() -> Option<Arc<str>> {
    LABELS.try_with(|labels| labels.borrow().last().cloned()).ok().flatten()
}

impl Drop for LabelGuard {
    fn drop(&mut self) {
        let _ = LABELS.try_with(|l| l.borrow_mut().retain(|path| !Arc::ptr_eq(path, &self.path)));
    }
}
