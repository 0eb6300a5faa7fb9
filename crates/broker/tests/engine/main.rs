//! The engine on its own, with no sockets: mostly on a simulated disk, with a clock that is moved by hand.

mod catching_up;
mod closing;
mod full_disk;
mod grants;
mod harness;
mod history;
mod model;
mod simulation;
mod tenant;
mod turns;
