//! A stranger's program: `outside MODEL` streams an answer, and `outside MODEL speed` prints its tokens per second.

use std::time::Instant;

use corewise_engine::{Model, Options, Prompt, Result};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let model = Model::load(arguments.first().expect("the first argument is a model").as_str())?;
    let mut session = model.session()?;
    if arguments.len() == 1 {
        let prompt = Prompt::user(model.tokenizer(), "What is the capital of France?")?;
        for token in session.generate(&prompt, &Options::new().max_tokens(16))? {
            print!("{}", token?.text);
        }
        println!();
        return Ok(());
    }
    // As `corewise bench` does: one step to warm up, then a prompt of 512 tokens, or 64 tokens one by one.
    let tokens: Vec<u32> = (0..512).map(|index| 61 * index).collect();
    for (name, tokens, step) in [("prefill", &tokens[..], 512), ("decode", &tokens[..64], 1)] {
        session.feed(&tokens[..step])?;
        session.truncate(0);
        let start = Instant::now();
        tokens.chunks(step).try_for_each(|step| session.feed(step).map(drop))?;
        println!("{name} {:.1}", tokens.len() as f64 / start.elapsed().as_secs_f64());
        session.truncate(0);
    }
    Ok(())
}
