//! Encoders and encoder-decoders, through the command line and the server.

pub(crate) mod bert;
mod encoders;
mod reference;
mod retrieval;
mod turns;
