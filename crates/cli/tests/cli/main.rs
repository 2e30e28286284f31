//! Runs the built `vkiln` as a user would. `VKILN_BIN` names another build to test.

mod bench;
mod info;
mod run;
mod selftest;
mod usage;
