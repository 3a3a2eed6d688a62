from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict, final, overload, type_check_only

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

__all__ = ["Model", "Stream", "__version__", "run_command", "simulate", "sweep"]
__version__: str

_Path: TypeAlias = str | PathLike[str]
_Paths: TypeAlias = _Path | Sequence[_Path]
_Tokens: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
_Texts: TypeAlias = Sequence[str] | NDArray[np.str_]
_Counts: TypeAlias = int | _Tokens | None
_Names: TypeAlias = str | Sequence[str] | None

@type_check_only
class _LoadOptions(TypedDict, total=False):
    threads: int | None
    context_length: int | None
    step_tokens: int | None
    quantize: str | None
    kv_type: str | None
    isa: str | None
    memory: int | None
    memory_check: bool
    chat_template: str | None
    draft: _Path | None
    attention_budget: int | None
    kv_limit: int | None
    kv_rotation: bool | None
    reselect_below: float | None
    sparsity: float | None
    cache_aware: float | None

@type_check_only
class _AnswerOptions(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: _Names
    stop_tokens: _Counts
    ignore_eos: bool
    logprobs: bool
    json_schema: Mapping[str, Any] | None
    grammar: str | None
    speculate: int | None

@type_check_only
class _ChatOptions(_AnswerOptions, total=False):
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    template_variables: Mapping[str, Any] | None
    continue_final_message: bool

@type_check_only
class _GenerateOptions(_AnswerOptions, total=False):
    beams: int | None
    length_penalty: float | None
    source_language: str | None
    target_language: str | None
    truncate: bool

@type_check_only
class _EmbedOptions(TypedDict, total=False):
    prompt_name: str | None
    truncate: bool

@type_check_only
class _ClassifyOptions(TypedDict, total=False):
    query: str | None
    instruction: str | None
    truncate: bool

@type_check_only
class _TokenizeOptions(TypedDict, total=False):
    special: bool

@type_check_only
class _Axes(TypedDict, total=False):
    threads: _Counts
    policy: _Names
    prefill: _Counts
    decode: _Counts
    depth: _Counts
    batch: _Counts
    users: _Counts
    scaling: _Names
    kv_type: str | None
    fusion: bool
    tiling: bool

@type_check_only
class _SimulateOptions(_Axes, total=False):
    shape: _Names
    quantize: _Names
    kernels: _Path | None
    busy_cpus: _Counts

@type_check_only
class _SweepOptions(_Axes, total=False):
    repeats: int | None
    quantize: str | None
    isa: str | None

@final
class Model:
    """A model in memory, from a GGUF file, a Hugging Face folder, "owner/repo" or "owner/repo:Q4_K_M"."""

    def __new__(cls, source: _Path, **options: Unpack[_LoadOptions]) -> Self: ...
    def chat(self, messages: str | Sequence[Mapping[str, Any]], **options: Unpack[_ChatOptions]) -> Stream:
        """Answers a list of dicts with "role" and "content", or one string from the user."""

    def generate(self, prompt: str | _Tokens, **options: Unpack[_GenerateOptions]) -> Stream:
        """Continues a text as it is, or has an encoder-decoder answer it."""

    def score(self, text: str | _Tokens) -> NDArray[np.float64]:
        """The natural log-probability of each token after the first."""

    def logits(self, text: str | _Tokens) -> NDArray[np.float32]:
        """The logits of the token that follows."""

    def embed(self, texts: str | _Texts, **options: Unpack[_EmbedOptions]) -> NDArray[np.float32]:
        """A row for each text. One string gives one vector."""

    @overload
    def classify(self, texts: str, **options: Unpack[_ClassifyOptions]) -> list[dict[str, Any]]:  # type: ignore[overload-overlap]
        """The text's labels from the best down, or its entities."""

    @overload
    def classify(self, texts: _Texts, **options: Unpack[_ClassifyOptions]) -> list[list[dict[str, Any]]]:
        """For each text, its labels from the best down, or its entities."""

    def tokenize(self, text: str, **options: Unpack[_TokenizeOptions]) -> list[int]:
        """The token ids of a text."""

    def detokenize(self, tokens: _Tokens) -> str:
        """The text of token ids, without control tokens."""

    @property
    def kind(self) -> Literal["decoder", "encoder-decoder", "embedder", "sequence-classifier", "token-classifier"]: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def context_length(self) -> int: ...
    @property
    def embedding_size(self) -> int | None: ...
    @property
    def threads(self) -> int: ...

@final
class Stream:
    """An answer, as an iterator of pieces of text. It computes only while a piece is being taken."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> str: ...
    def parts(self) -> Iterator[tuple[Literal["reasoning", "text"], str]]:
        """An iterator that also gives the model's thought."""

    def text(self) -> str:
        """Runs to the end, and returns the whole text."""

    def message(self) -> dict[str, Any]:
        """Runs to the end, and returns the assistant's message, with any "reasoning_content" and "tool_calls"."""

    def close(self) -> None:
        """Ends the answer where it is."""

    @property
    def finish_reason(self) -> Literal["stop", "length", "tool_calls"] | None: ...
    @property
    def tokens(self) -> list[int]: ...
    @property
    def logprobs(self) -> list[float]: ...
    @property
    def prompt_tokens(self) -> int: ...
    @property
    def cached_tokens(self) -> int: ...

def simulate(machine: _Path, model: _Paths | None = None, **options: Unpack[_SimulateOptions]) -> list[dict[str, Any]]:
    """Predicts speeds on a described machine, and returns a row for each combination."""

def sweep(model: _Paths, **options: Unpack[_SweepOptions]) -> list[dict[str, Any]]:
    """Measures speeds on this machine, and returns a row for each combination."""

def run_command(arguments: Sequence[str]) -> int: ...
