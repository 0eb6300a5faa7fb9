//! The decision, through the crate's public interface.

mod climbing;
mod controllers;
mod decision;
mod explain;
mod listing;
mod modes;
mod regex;
mod routes;
mod text;
mod world;
