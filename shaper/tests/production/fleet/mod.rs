//! A fleet, with a real server and real frames.

mod budget;
mod failures;
mod store;
mod trio;
