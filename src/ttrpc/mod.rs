//! ttrpc, the protocol that Kata's shims and agent speak: unary calls in length-prefixed frames.

mod client;
mod connection;
mod frame;
mod response;
mod server;

pub use crate::proto::ttrpc::Request;
pub use client::{CallError, Client};
pub use connection::Connection;
pub use frame::{Frame, Kind};
pub use response::{outcome, response};
pub use server::serve;
