//! Virtual time and an unreliable store, for the seeded simulations of `table` and `ingest`.

mod clock;
mod network;
mod reply;
mod seeds;

pub use clock::{Clock, Machine, Trace};
pub use network::{Hazards, Network};
pub use reply::Reply;
pub use seeds::check_seeds;
