//! Serves an Apertus model, under the name `apertus`, until the process is stopped.
#![forbid(unsafe_code)]

use std::process::ExitCode;

use corewise_engine::Model;
use corewise_server::Server;

const USAGE: &str = "usage: apertus MODEL [ADDRESS [TYPE]], as in: apertus ./my-model 127.0.0.1:8080 Q8_0";

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut model = Model::builder(arguments.next().filter(|it| !it.starts_with('-')).ok_or(USAGE)?);
    let address = arguments.next().unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    if let Some(file_type) = arguments.next() {
        model = model.quantize(file_type.parse()?);
    }

    apertus::register()?;
    let server = Server::builder().bind(address)?;
    server.serve("apertus", model.load()?.scheduler().start()?)?;
    println!("http://{}/v1", server.address());
    loop {
        std::thread::park();
    }
}

fn main() -> ExitCode {
    serve().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
