//! What a task can find wrong. Tasks run on after a fault, and the step fails once all are done.

use corewise_graph::{Graph, Op, Value};
use corewise_kernels::KvType;
use parking_lot::Mutex;

use crate::Error;

pub(crate) enum Fault {
    /// Only a checked step looks for this.
    NonFinite,
    KvRange {
        sequence: usize,
        kv_type: KvType,
    },
    Unreadable(Error),
    /// A custom op did, with this message.
    Panicked(String),
}

/// The fault of the earliest node. Nodes are in the order of their data, so later ones may only be its effects.
#[derive(Default)]
pub(crate) struct FirstFault(Mutex<Option<((Value, usize), Fault)>>);

impl FirstFault {
    pub(super) fn record(&self, node: Value, fault: Fault) {
        // The same step gives the same error, whichever task comes first.
        let rank = match fault {
            Fault::Unreadable(_) | Fault::Panicked(_) => (node, 0),
            Fault::KvRange { sequence, .. } => (node, sequence),
            Fault::NonFinite => (node, usize::MAX),
        };
        let mut first = self.0.lock();
        if first.as_ref().is_none_or(|(known, _)| rank < *known) {
            *first = Some((rank, fault));
        }
    }

    pub(crate) fn into_result(self, graph: &Graph) -> Result<(), Error> {
        let Some(((value, _), fault)) = self.0.into_inner() else { return Ok(()) };
        let node = graph.node(value);
        let layer = node.scope.to_string();
        Err(match fault {
            Fault::NonFinite => {
                if let Op::Input(input) = node.op {
                    return Err(Error::NonFiniteInput(graph.inputs()[input].name.clone()));
                }
                let weight = node.op.weights().first().map(|&weight| graph.weight(weight).name.clone());
                Error::NonFinite { layer, op: node.op.name().to_owned(), weight }
            }
            Fault::KvRange { sequence, kv_type } => Error::KvRange { sequence, layer, kv_type },
            Fault::Unreadable(error) => error,
            Fault::Panicked(message) => Error::CustomOp { layer, op: node.op.name().to_owned(), message },
        })
    }
}
