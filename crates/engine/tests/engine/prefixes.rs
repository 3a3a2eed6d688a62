//! The prefix cache in memory. `reused` also checks every answer against a cold session.

use corewise_engine::KvType;
use corewise_weights::DType;

use crate::builder;
use crate::requests::{MODEL, alone, answer, pages, request, reused, sampled, text};
use crate::tiny::{SMALL, Tiny};

#[test]
fn reuse_is_to_the_token_for_every_kv_type() {
    let tiny = Tiny::random(&SMALL, DType::Q8_0);
    for &kv_type in KvType::ALL {
        let scheduler = builder(&tiny).kv_type(kv_type).load().unwrap().scheduler().start().unwrap();
        let (a, b) = (text(1, 150), [text(1, 77), text(2, 60)].concat());
        let prompts = [&a[..], &a, &a[..100], &b, &a, &b, &a[..129], &text(3, 9)];
        assert_eq!(prompts.map(|prompt| reused(&scheduler, prompt)), [0, 149, 99, 77, 149, 136, 128, 0]);
    }
}

#[test]
fn reuse_ends_at_a_changed_token_though_later_pages_match() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let mut prompt = text(1, 200);
    assert_eq!(reused(&scheduler, &prompt), 0);
    prompt[70] += 1;
    assert_eq!(reused(&scheduler, &prompt), 70);
}

#[test]
fn the_next_turn_reuses_the_answer() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let mut conversation = text(1, 50);
    let reply = answer(scheduler.submit(request(&conversation, &sampled(4, 30))).unwrap());
    conversation.extend(reply.iter().map(|token| token.id).chain(text(2, 10)));
    assert_eq!(reused(&scheduler, &conversation), 50 + 29);
}

#[test]
fn the_least_recently_used_pages_go_first_and_from_the_end() {
    let scheduler = MODEL.scheduler().kv_memory(pages(7)).start().unwrap();
    let [a, b, c] = [text(1, 180), text(2, 180), text(3, 100)];
    assert_eq!([&a, &b, &a, &c, &a, &b].map(|prompt| reused(&scheduler, prompt)), [0, 0, 179, 0, 179, 64]);
}

#[test]
fn a_prefix_that_arrives_many_times_at_once_is_computed_about_once() {
    let scheduler = MODEL.scheduler().start().unwrap();
    let prompts = [2, 3, 4, 5].map(|user| [text(1, 640), text(user, 5)].concat());
    let replies = prompts.each_ref().map(|prompt| scheduler.submit(request(prompt, &sampled(1, 2))).unwrap());
    for (reply, prompt) in replies.into_iter().zip(&prompts) {
        assert_eq!(answer(reply), alone(&MODEL, prompt, &sampled(1, 2)));
    }
    assert!(scheduler.stats().step_tokens < 640 + 150, "{scheduler:?}");
}
