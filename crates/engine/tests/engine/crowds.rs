//! Requests that run together: each gets the bits that it gets alone, and none is dropped or leaks a page.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use corewise_engine::{Error, Event, Group, Options, Request, Scheduler, Ticket};
use proptest::prelude::*;

use crate::requests::{MODEL, STEP_TOKENS, alone, answer, answers, pages, repetitive, request, sampled, settled, text};

/// An endless answer whose sink holds the scheduler after each step, so that a test decides what arrives when.
struct Clock {
    ticks: Receiver<()>,
    go: Sender<()>,
    _ticket: Ticket,
}

impl Clock {
    fn start(scheduler: &Scheduler) -> Self {
        let ((tick, ticks), (go, wait)) = (mpsc::channel(), mpsc::channel());
        let wait = Mutex::new(wait);
        let sink = move |_| _ = tick.send(()).map(|()| wait.lock().unwrap().recv());
        let _ticket = scheduler.submit_with(request(&[7], &sampled(0, usize::MAX)), sink).unwrap();
        ticks.recv().unwrap();
        Self { ticks, go, _ticket }
    }

    fn step(&self, steps: usize) {
        for _ in 0..steps {
            self.go.send(()).unwrap();
            self.ticks.recv().unwrap();
        }
    }
}

fn recorded(scheduler: &Scheduler, request: Request) -> (Ticket, Receiver<Event>) {
    let (sender, events) = mpsc::channel();
    (scheduler.submit_with(request, move |event| _ = sender.send(event)).unwrap(), events)
}

#[test]
fn a_crowd_shares_steps_and_keeps_its_bits() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let clock = Clock::start(&scheduler);
    let cases: Vec<_> = (0..8).map(|user| (text(user, 3 + 9 * user as usize), sampled(user.into(), 30))).collect();
    let replies: Vec<_> = cases.iter().map(|case| scheduler.submit(request(&case.0, &case.1)).unwrap()).collect();
    drop(clock);
    for (reply, (tokens, options)) in replies.into_iter().zip(&cases) {
        assert_eq!(answer(reply), alone(&MODEL, tokens, options));
    }
    assert!(scheduler.stats().steps < 50, "{scheduler:?}");
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let scheduler = MODEL.scheduler().prefill_chunk(16).start().unwrap();
    let clock = Clock::start(&scheduler);
    let _long = scheduler.submit(request(&text(1, 1000), &sampled(1, 1))).unwrap();
    clock.step(3);
    assert_eq!(scheduler.stats().step_tokens, 1 + 3 * (1 + 16));
    let (_ticket, short) = recorded(&scheduler, request(&text(2, 16), &sampled(1, 1)));
    clock.step(3);
    assert_eq!(answers(short.try_iter(), 1)[0].0.len(), 1);
    drop(clock);
}

#[test]
fn a_stream_and_a_prompt_together_fill_a_step_and_no_more() {
    let scheduler = MODEL.scheduler().prefill_chunk(1000).start().unwrap();
    let clock = Clock::start(&scheduler);
    let _long = scheduler.submit(request(&text(1, 1000), &sampled(1, 1))).unwrap();
    clock.step(3);
    assert_eq!(scheduler.stats().step_tokens, 1 + 3 * STEP_TOKENS as u64);
    drop(clock);
}

#[test]
fn answers_share_the_spare_rows_of_a_step_for_their_guesses() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let clock = Clock::start(&scheduler);
    // Each repeats one token, so that it would guess seven at every step if it could.
    let submit = |token| {
        let options = sampled(1, 500).logit_bias(token, 1e4).speculate(7);
        scheduler.submit(request(&[token; 20], &options)).unwrap()
    };
    let _replies = [100, 101].map(submit);
    clock.step(1);
    let before = scheduler.stats();
    clock.step(3);
    let after = scheduler.stats();
    // The three answers take a row each. The guesses are more than one answer's, and fill at most 16 rows.
    let (rows, drafted) = (after.step_tokens - before.step_tokens, after.drafted_tokens - before.drafted_tokens);
    assert!(rows == 3 * 3 + drafted && (3 * 7 + 1..=3 * 13).contains(&drafted), "{rows} rows, {drafted} drafted");
    drop(clock);
}

#[test]
fn cancelling_stops_the_work_within_a_step() {
    let scheduler = MODEL.scheduler().parallel(3).prefill_chunk(8).start().unwrap();
    let clock = Clock::start(&scheduler);
    let submit = |len| scheduler.submit(request(&text(len as u32, len), &sampled(1, 500))).unwrap();
    let (decoding, reading, queued) = (submit(2), submit(900), submit(30));
    clock.step(4);
    let before = scheduler.stats();
    assert_eq!((before.running, before.waiting), (3, 1));
    drop((decoding, reading, queued));
    clock.step(1);
    let after = scheduler.stats();
    assert_eq!((after.running, after.waiting, after.cancellations), (1, 0, 3));
    assert_eq!(after.step_tokens, before.step_tokens + 1);
    drop(clock);
}

#[test]
fn choices_share_the_prompt_and_follow_their_seeds() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let prompt = text(1, 200);
    let all = answers(scheduler.submit(request(&prompt, &sampled(10, 6)).choices(4)).unwrap(), 4);
    for ((tokens, _), seed) in all.iter().zip(10..) {
        assert_eq!(*tokens, alone(&MODEL, &prompt, &sampled(seed, 6)));
    }
    assert_ne!(all[0].0, all[1].0);
    let stats = settled(&scheduler);
    assert_eq!((stats.step_tokens, stats.pages_in_use), (200 + 4 * 5, 3 + 4));
}

#[test]
fn a_request_with_many_choices_gives_up_places_and_pages_to_others() {
    for builder in [MODEL.scheduler().parallel(5), MODEL.scheduler().kv_memory(pages(12))] {
        let scheduler = builder.start().unwrap();
        let clock = Clock::start(&scheduler);
        let hog = scheduler.submit(request(&text(1, 9), &sampled(10, 40)).choices(8)).unwrap();
        clock.step(4);
        let (_ticket, newcomer) = recorded(&scheduler, request(&text(2, 9), &sampled(1, 2)));
        clock.step(3);
        assert_eq!(answers(newcomer.try_iter(), 1)[0].0, alone(&MODEL, &text(2, 9), &sampled(1, 2)));
        drop(clock);
        for ((tokens, _), seed) in answers(hog, 8).into_iter().zip(10..) {
            assert_eq!(tokens, alone(&MODEL, &text(1, 9), &sampled(seed, 40)));
        }
    }
}

#[test]
fn a_group_of_requests_has_one_share_of_the_places() {
    let scheduler = MODEL.scheduler().parallel(4).start().unwrap();
    let (clock, group) = (Clock::start(&scheduler), Group::new());
    let submit = |which| scheduler.submit(request(&text(which, 3), &sampled(1, usize::MAX)).group(group)).unwrap();
    let _hogs = [1, 2, 3, 4, 5].map(submit);
    clock.step(2);
    let (_ticket, newcomer) = recorded(&scheduler, request(&text(9, 9), &sampled(1, 1)));
    clock.step(2);
    assert_eq!((answers(newcomer.try_iter(), 1)[0].0.len(), scheduler.stats().preemptions), (1, 1));
    drop(clock);
}

#[test]
fn requests_take_turns_at_a_single_place() {
    let scheduler = MODEL.scheduler().parallel(2).start().unwrap();
    let clock = Clock::start(&scheduler);
    let _hog = scheduler.submit(request(&text(1, 9), &sampled(1, 5)).choices(8)).unwrap();
    clock.step(2);
    let (_ticket, newcomer) = recorded(&scheduler, request(&text(2, 9), &sampled(1, 1)));
    clock.step(6);
    assert_eq!(answers(newcomer.try_iter(), 1)[0].0.len(), 1);
    drop(clock);
}

#[test]
fn a_scored_prompt_has_a_sessions_scores_whatever_is_cached() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let (prompt, mut expected) = (text(1, 150), Vec::new());
    MODEL.session().unwrap().score(&prompt, |score| expected.push(score)).unwrap();
    for (tokens, choices) in [(0, 1), (3, 2), (0, 2)] {
        let mut reply =
            scheduler.submit(request(&prompt, &sampled(1, tokens)).score_prompt(2).choices(choices)).unwrap();
        let Some(Event::Prompt { logprobs, .. }) = reply.next() else { panic!("the scores come first") };
        assert_eq!(logprobs.iter().map(|score| score.chosen).collect::<Vec<_>>(), expected);
        assert!(logprobs.iter().all(|score| score.top.len() == 2));
        let answers = answers(reply, choices);
        assert!(answers.iter().all(|(_, usage)| usage.is_some()));
        assert_eq!(answers[0].0, alone(&MODEL, &prompt, &sampled(1, tokens)));
    }
}

#[test]
fn preempted_requests_resume_with_the_same_bits() {
    let scheduler = MODEL.scheduler().kv_memory(pages(7)).start().unwrap();
    let clock = Clock::start(&scheduler);
    let cases = [1, 2, 3].map(|user| (text(user, 20), sampled(user.into(), 260)));
    let replies = cases.each_ref().map(|(tokens, options)| scheduler.submit(request(tokens, options)).unwrap());
    drop(clock);
    for (reply, (tokens, options)) in replies.into_iter().zip(&cases) {
        assert_eq!(answer(reply), alone(&MODEL, tokens, options));
    }
    assert!(settled(&scheduler).preemptions > 0);
}

#[test]
fn one_sequence_can_fill_the_whole_pool() {
    let scheduler = MODEL.scheduler().kv_memory(pages(2)).start().unwrap();
    let overlong = scheduler.submit(request(&text(1, 129), &Options::new()));
    assert!(matches!(overlong, Err(Error::ContextOverflow { tokens: 129, context: 128, .. })));
    for (tokens, _) in answers(scheduler.submit(request(&text(1, 120), &sampled(1, 99)).choices(2)).unwrap(), 2) {
        assert_eq!(tokens.len(), 9);
    }
    assert!(matches!(MODEL.scheduler().kv_memory(pages(0)).start(), Err(Error::BudgetTooSmall { .. })));
}

#[test]
fn speculation_saves_steps_and_changes_nothing() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let (prompt, options) = (text(1, 20), repetitive(3, 200));
    let expected = alone(&MODEL, &prompt, &options);
    assert_eq!(alone(&MODEL, &prompt, &options.clone().speculate(7)), expected);
    assert_eq!(answer(scheduler.submit(request(&prompt, &options.speculate(7))).unwrap()), expected);
    let stats = scheduler.stats();
    assert!(stats.steps < 130 && stats.accepted_tokens < stats.drafted_tokens, "{stats:?}");
}

#[test]
fn a_full_queue_refuses_and_a_dropped_scheduler_says_so() {
    let scheduler = MODEL.scheduler().parallel(1).queue(1).start().unwrap();
    let submit = || scheduler.submit(request(&[9], &sampled(1, usize::MAX)));
    let replies = [submit().unwrap(), submit().unwrap()];
    assert!(matches!(submit(), Err(Error::QueueFull { requests: 2, .. })));
    drop(scheduler);
    for reply in replies {
        assert!(matches!(reply.last(), Some(Event::Failed(error)) if matches!(*error, Error::Stopped)));
    }
}

#[test]
fn a_request_that_fails_disturbs_no_other() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let clock = Clock::start(&scheduler);
    let impossible = (0..261).fold(Options::new(), |options, token| options.logit_bias(token, f32::NEG_INFINITY));
    let bad = scheduler.submit(request(&text(1, 9), &impossible).choices(3)).unwrap();
    let good = scheduler.submit(request(&text(1, 9), &sampled(1, 9))).unwrap();
    drop(clock);
    assert!(matches!(bad.collect::<Vec<_>>()[..], [Event::Failed(_)]));
    assert_eq!(answer(good), alone(&MODEL, &text(1, 9), &sampled(1, 9)));
}

#[derive(Clone, Debug)]
struct Arrival {
    prompt: Vec<u32>,
    tokens: usize,
    choices: usize,
    speculate: bool,
    /// Whether the next arrival waits for this one's first event.
    awaited: bool,
    cancel_after: Option<usize>,
}

fn arrival() -> impl Strategy<Value = Arrival> {
    let prompt = (0..2u32, 1..140usize, 0..3u32, 0..20usize).prop_map(|(a, n, b, m)| [text(a, n), text(b, m)].concat());
    (prompt, 1..70usize, 1..4usize, any::<[bool; 2]>(), prop::option::weighted(0.4, 0..20usize)).prop_map(
        |(prompt, tokens, choices, [speculate, awaited], cancel_after)| Arrival {
            prompt,
            tokens,
            choices,
            speculate,
            awaited,
            cancel_after,
        },
    )
}

impl Arrival {
    /// The sink drops the ticket, so the cancellation comes at an exact point of the answer.
    fn submit(&self, scheduler: &Scheduler) -> Receiver<Event> {
        let options = repetitive(0, self.tokens).speculate(5 * usize::from(self.speculate));
        let ((sender, events), (started, start)) = (mpsc::channel(), mpsc::channel());
        let state = Arc::new(Mutex::new((None, 0)));
        let (shared, cancel_after) = (state.clone(), self.cancel_after);
        let mut locked = state.lock().unwrap();
        let sink = move |event| {
            let _ = (sender.send(event), started.send(()));
            let (ticket, seen) = &mut *shared.lock().unwrap();
            *seen += 1;
            ticket.take_if(|_| Some(*seen) == cancel_after);
        };
        let ticket = scheduler.submit_with(request(&self.prompt, &options).choices(self.choices), sink).unwrap();
        locked.0 = Some(ticket).filter(|_| cancel_after != Some(0));
        drop(locked);
        if self.awaited {
            let _ = start.recv();
        }
        events
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn random_arrivals_and_cancellations_leak_no_page(
        arrivals in prop::collection::vec(arrival(), 1..9),
        (limit, parallel, chunk) in (4..12usize, 1..7usize, 1..60usize),
        disk_pages in prop::option::of(2..20usize),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut builder = MODEL.scheduler().kv_memory(pages(limit)).parallel(parallel).prefill_chunk(chunk);
        if let Some(count) = disk_pages {
            builder = builder.disk_cache(folder.path(), pages(count));
        }
        let scheduler = builder.start().unwrap();
        let replies: Vec<_> = arrivals.iter().map(|arrival| arrival.submit(&scheduler)).collect();
        for (events, arrival) in replies.into_iter().zip(&arrivals) {
            for ((tokens, usage), seed) in answers(events, arrival.choices).into_iter().zip(0..) {
                prop_assert!(arrival.cancel_after.is_some() || (usage.is_some() && tokens.len() == arrival.tokens));
                prop_assert_eq!(&tokens, &alone(&MODEL, &arrival.prompt, &repetitive(seed, tokens.len())));
            }
        }
        prop_assert!(settled(&scheduler).pages_in_use <= limit);
        // A page that had leaked would be missing now.
        let whole = scheduler.submit(request(&text(9, limit * 64), &sampled(0, 1))).unwrap();
        prop_assert_eq!(answer(whole).len(), 1);
    }
}
