//! The heads of decoders that embed, label or rerank. Only the last token has seen all of a text, so a label is read
//! there.

use corewise_graph::Value;

use super::embedding::{MODULES, module_class};
use super::gguf::{self, Declared};
use super::sentence_transformers::check_reranker;
use super::{Classifier, Embedder, Head, Scoring};
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{Bias, Net};
use crate::projection::Projection;

/// The one label of a reranker that answers yes or no. Its logit is the log-odds of yes.
const RELEVANT: &str = "relevant";

/// What a decoder's last states are for.
pub(crate) enum Purpose {
    Generate,
    Embed(Embedder),
    Classify,
    /// Reranking by the logit of the token for yes, less that of any token for no.
    Judge {
        yes: usize,
        no: Option<usize>,
    },
}

impl Purpose {
    /// A model that embeds or reranks often has a generator's class, so the files beside it decide first.
    pub(crate) fn read(net: &Net<'_>, [vocab, hidden]: [usize; 2]) -> Result<Self> {
        let config = &net.config.outermost();
        if config.is_gguf() {
            return Ok(match gguf::declared(config, net)? {
                Declared::Nothing => Self::Generate,
                Declared::Pooling(pooling) => Self::Embed(gguf::embedder(config, net, pooling, hidden)?.causal()),
                Declared::Classifier => Self::Classify,
            });
        }
        let modules = config.checkpoint().ok().map(|folder| folder.read_json(MODULES)).transpose()?.flatten();
        let classifies = config.task()?.is_some_and(|task| task == "SequenceClassification");
        if modules.is_none() && !classifies {
            return Ok(Self::Generate);
        }
        // Such code often lets every token see every other.
        config.refuse("auto_map.AutoModel", "transformers' own code for the model")?;
        let list = modules.as_ref().and_then(|modules| modules.as_array()).map_or(&[][..], Vec::as_slice);
        let classes: Vec<_> = list.iter().map(module_class).collect();
        match classes[..] {
            [] | [Some("Transformer")] if classifies => check_reranker(config).map(|()| Self::Classify),
            [Some("Transformer"), Some("LogitScore")] => {
                check_reranker(config)?;
                let folder = &list[1]["path"];
                let file = folder.as_str().map(|folder| config.beside(&format!("{folder}/config.json"))).transpose()?;
                let missing = || config.unsupported_file(MODULES, "path", folder, "a config.json in that folder");
                let file = file.flatten().ok_or_else(missing)?;
                let token = |key| file.index(key, vocab.saturating_sub(1).min(limits::VOCAB));
                let (yes, no) = (token("true_token_id")?.required()?, token("false_token_id")?.optional());
                if no == Some(yes) {
                    return Err(file.invalid("false_token_id", "another token than `true_token_id`"));
                }
                Ok(Self::Judge { yes, no })
            }
            _ => Ok(Self::Embed(Embedder::read(config, hidden)?.causal())),
        }
    }

    /// The graph's output from the normalised states `x`, and the head that reads it. `logits` applies some rows of the
    /// `output` projection.
    pub(crate) fn finish(
        self,
        net: &mut Net<'_>,
        x: Value,
        output: Projection<'_>,
        logits: impl Fn(&mut Net<'_>, Projection<'_>, Role) -> Result<Value>,
    ) -> Result<(Value, Option<Head>)> {
        let (config, hidden) = (&net.config.outermost(), output.inputs);
        let (x, labels, scoring) = match self {
            Self::Generate => return Ok((logits(net, output, Role::Logits)?, None)),
            Self::Embed(embedder) => return Ok((x, Some(Head::Embedding(embedder)))),
            Self::Judge { yes, no } => {
                let mut logit = |token| logits(net, output.split([token, 1])[1], Role::Kept);
                let (yes, no) = (logit(yes)?, no.map(logit).transpose()?);
                (log_odds(net, yes, no)?, vec![RELEVANT.to_owned()], Scoring::Sigmoid)
            }
            Self::Classify if config.is_gguf() => {
                let labels = gguf::labels(config)?;
                let (shape, scoring) = ([labels.len(), hidden], Scoring::exclusive(labels.len()));
                if labels == ["yes", "no"] {
                    let [yes, no] = Projection::new(gguf::CLASSIFIER, shape).split([1, 1]);
                    let mut logit = |row| net.project(row, x, Bias::IfStored, Role::Kept);
                    let (yes, no) = (logit(yes)?, logit(no)?);
                    (log_odds(net, yes, Some(no))?, vec![RELEVANT.to_owned()], Scoring::Sigmoid)
                } else {
                    (gguf::classify(net, x, shape)?, labels, scoring)
                }
            }
            Self::Classify => {
                let labels = super::labels(config)?;
                let scoring = super::scoring(config, labels.len())?;
                let x = net.linear("score", x, [labels.len(), hidden], Bias::Never, Role::Kept)?;
                let padding = net.config.get("pad_token_id").and_then(|id| u32::try_from(id.as_u64()?).ok());
                let classifier = Classifier { is_causal: true, padding, ..Classifier::new(scoring, labels) };
                return Ok((x, Some(Head::Sequence(classifier))));
            }
        };
        Ok((x, Some(Head::Sequence(Classifier { is_causal: true, ..Classifier::new(scoring, labels) }))))
    }
}

fn log_odds(net: &mut Net<'_>, yes: Value, no: Option<Value>) -> Result<Value> {
    let Some(no) = no else { return Ok(yes) };
    let against = net.scale(no, -1.0)?;
    Ok(net.ops.add(yes, against)?)
}
