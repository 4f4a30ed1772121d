//! Compares the engine with slow, plain twins of its parts, on seeded random jobs.

mod custom;
mod harness;
mod keyed;
mod properties;
mod twins;
