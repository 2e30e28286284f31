//! Several devices and processes give the gradients of one device with the whole batch.

mod all_reduce;
mod model;
mod processes;
mod threads;
