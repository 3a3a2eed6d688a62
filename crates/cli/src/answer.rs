//! Streams one answer to standard output, for `run` and `chat`.

use std::time::{Duration, Instant};

use anyhow::Result;
use corewise_engine::{Bytes, Finish, Model, ModelBuilder, Stream, Streaming};

use crate::screen::Screen;
use crate::terminal;

/// Runs the stream: prints the answer as it comes, and ends its last line.
pub(crate) fn print(model: &Model, mut stream: Stream<'_>, mut screen: Screen, verbose: bool) -> Result<()> {
    pour(model, &mut stream, &mut screen, verbose)?;
    screen.finish()?;
    if stream.generation().finish() == Some(Finish::ContextFull) {
        warn_of_full_context();
    }
    Ok(())
}

pub(crate) fn warn_of_full_context() {
    terminal::warn("the answer was cut short because the context is full; raise it with -c");
}

/// Runs the stream onto `screen`, where another may go on with the same answer.
pub(crate) fn pour(model: &Model, stream: &mut Stream<'_>, screen: &mut Screen, verbose: bool) -> Result<()> {
    let prompt_len = stream.generation().prompt_tokens();
    let new_tokens = prompt_len - stream.cached_tokens();
    let (start, at_start) = (Instant::now(), model.streaming());
    let spinner = (new_tokens > ModelBuilder::STEP_TOKENS && screen.is_at_line_start()).then(|| {
        let spinner = terminal::progress_bar("reading {len} tokens ({elapsed})", new_tokens as u64);
        spinner.enable_steady_tick(Duration::from_millis(500));
        spinner
    });
    let first = stream.next();
    let (prefill, after_prompt) = (start.elapsed(), model.streaming());
    drop(spinner);

    let outcome =
        first.into_iter().chain(&mut *stream).try_for_each(|token| -> Result<()> { Ok(screen.write(token?.text)?) });
    let decode = start.elapsed() - prefill;
    if verbose || outcome.is_err() {
        screen.end_line()?;
    }
    outcome?;

    let generation = stream.generation();
    if verbose && generation.beams() > 1 {
        let (tokens, beams) = (generation.answer().len(), generation.beams());
        terminal::note(format_args!(
            "prompt: {prompt_len} tokens; answer: {tokens} tokens, from {beams} beams in {prefill:.0?}"
        ));
    } else if verbose && let Some(steps) = generation.answer().len().checked_sub(1) {
        let rate = |tokens: usize, time: Duration| tokens as f64 / time.as_secs_f64().max(1e-9);
        terminal::note(format_args!(
            "prompt: {prompt_len} tokens ({} cached), {:.1} tokens/s; answer: {} tokens, {:.1} tokens/s",
            stream.cached_tokens(),
            rate(new_tokens, prefill),
            steps + 1,
            rate(steps, decode),
        ));
        if generation.drafted_tokens() > 0 {
            let (drafted, accepted) = (generation.drafted_tokens(), generation.accepted_tokens());
            terminal::note(format_args!("speculation: {accepted} of {drafted} draft tokens were right"));
        }
    }
    if verbose && let (Some(at_start), Some(after_prompt), Some(at_end)) = (at_start, after_prompt, model.streaming()) {
        let (prompt, answer) = (hits(after_prompt.since(&at_start)), hits(at_end.since(&after_prompt)));
        terminal::note(format_args!("streamed weights: prompt: {prompt}; answer: {answer}"));
    }
    Ok(())
}

fn hits(streaming: Streaming) -> String {
    let describe = |rate: f64| format!("hit rate {:.1}%, {} read", 100.0 * rate, Bytes(streaming.read));
    streaming.hit_rate().map_or_else(|| "none needed".into(), describe)
}
