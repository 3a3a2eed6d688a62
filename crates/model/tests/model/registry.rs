//! Architectures from outside: what they get, and what is refused. The `apertus` example checks one against transformers.

use corewise_graph::{Activation, DType, Mask, RopePairs, Value};
use corewise_model::architecture::{Config, Decoder, Dialect, FeedForward, Graphs, Net, SelfAttention, register};
use corewise_model::{FileType, Model, Result};
use corewise_weights::Checkpoint;
use serde_json::json;

use crate::fixtures::{folder, gguf};
use crate::runner::export;

fn llama_again(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    let c = Decoder::read(config)?;
    let (attention, feed_forward) =
        (SelfAttention::uniform(config, &c)?, FeedForward::read(config, &c, Activation::Silu)?);
    c.build(net, |net, x| {
        let x = c.pre_norm(net, "input_layernorm", x, |net, n| attention.apply(net, n))?;
        c.pre_norm(net, "post_attention_layernorm", x, |net, n| feed_forward.apply(net, n))
    })
}

#[test]
fn a_registered_architecture_loads_from_both_formats_and_is_quantised() {
    let (ours, as_gguf) = (folder(json!({"model_type": "again"})), gguf(json!({"general.architecture": "again-gguf"})));
    assert!(ours.load().unwrap_err().to_string().contains("`model_type` is \"again\", which is not supported"));
    let dialect = Dialect::new().defaults(r#"{"max_position_embeddings": 2048}"#);
    register("again", llama_again, dialect.gguf("again-gguf", RopePairs::Adjacent, &[])).unwrap();

    for (ours, built_in, name) in [(&ours, folder(json!({})), "again"), (&as_gguf, gguf(json!({})), "again-gguf")] {
        ours.check().unwrap();
        let (ours, built_in) = (ours.load().unwrap(), built_in.load().unwrap());
        assert_eq!((ours.architecture(), format!("{:?}", ours.graph())), (name, format!("{:?}", built_in.graph())));
    }
    let scratch = as_gguf.write();
    let (checkpoint, written) = (Checkpoint::open(scratch.path().join("model")).unwrap(), scratch.path().join("q8"));
    export(&checkpoint, FileType::Q8_0, false, &written);
    let stored = Model::from_checkpoint(&Checkpoint::open(written).unwrap()).unwrap();
    assert_eq!(stored.weights(), Model::quantized(&checkpoint, FileType::Q8_0).unwrap().weights());
    assert!(stored.weights().iter().any(|weight| weight.dtype == DType::Q8_0));
}

#[test]
fn a_name_that_is_taken_and_defaults_that_are_not_json_are_refused() {
    register("once", llama_again, Dialect::new()).unwrap();
    for (name, dialect, problem) in [
        ("once", Dialect::new(), "architecture `once`: that name is taken"),
        ("llama", Dialect::new(), "that name is taken"),
        ("gemma3", Dialect::new(), "that name is taken"),
        ("mine", Dialect::new().gguf("qwen2", RopePairs::Halves, &[]), "its GGUF name `qwen2` is taken, by `qwen2`"),
        ("mine", Dialect::new().defaults("[1]"), "its defaults are not a JSON object"),
    ] {
        let error = register(name, llama_again, dialect).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

/// Makes the mistake that the setting `mistake` names.
fn mistaken(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    let (c, mistake) = (Decoder::read(config)?, config.index("mistake", 9)?.required()?);
    let mut attention = SelfAttention::uniform(config, &c)?;
    attention.mask = Mask::Full;
    let layer = |net: &mut Net<'_>, x: Value| match mistake {
        0 => Ok(net.ops.vector("stray", DType::F32, 64).and_then(|bias| net.ops.add_bias(x, bias))?),
        1 => Ok(net.ops.input("pixels", 64)?),
        2 => attention.apply(net, x),
        _ => net.parameter("input_layernorm.weight", &[8, 8]).map(|_| x),
    };
    if mistake < 4 {
        return c.build(net, layer);
    }
    let x = net.embed(net.vocabulary(&["model.embed_tokens"], "lm_head", [c.vocab, c.hidden], false))?;
    Ok(Graphs::decoder(net.finish(x)?, c.context, c.vocab, Vec::new()))
}

#[test]
fn a_graph_that_an_engine_could_not_run_is_refused_as_it_loads() {
    register("mistaken", mistaken, Dialect::new().defaults(r#"{"max_position_embeddings": 64}"#)).unwrap();
    let problems = [
        "architecture `mistaken`: nothing says where to read `stray`",
        "it takes the input `pixels`",
        "its attention in model.layers.0 reads later tokens",
        "`model.layers.0.input_layernorm.weight` the shape [8, 8], but it has [64]",
        "it gives 64 logits for a vocabulary of 10",
    ];
    for (mistake, problem) in problems.into_iter().enumerate() {
        let error = folder(json!({"model_type": "mistaken", "mistake": mistake})).load().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    // A decoder that labels a text reads it in steps too.
    let classifier =
        json!({"model_type": "mistaken", "mistake": 2, "architectures": ["MistakenForSequenceClassification"]});
    let error = folder(classifier).without("lm_head").with("score.weight", &[2, 64]).load().unwrap_err().to_string();
    assert!(error.contains(problems[2]), "{error}");
}
