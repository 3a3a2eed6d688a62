"""Answers the JSON list of requests on standard input with llama.cpp, as a JSON list."""

import ctypes
import json
import os
import sys

import gguf
import huggingface_hub
import llama_cpp
import numpy as np


@llama_cpp.llama_log_callback
def silence(level, text, data):
    pass


def download(repository):
    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    (folder,) = {os.path.dirname(huggingface_hub.hf_hub_download(repository, file)) for file in files}
    return folder


def quantize(source, target, name):
    llama_cpp.llama_log_set(silence, None)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.nthread = gguf.LlamaFileType[f"MOSTLY_{name}"], 1
    assert llama_cpp.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(params)) == 0


def score(path, text):
    model = llama_cpp.Llama(path, n_ctx=512, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    tokens = model.tokenize(text.encode(), special=True)
    model.eval(tokens)
    logits = model.scores[: len(tokens) - 1].astype(np.float64)
    logprobs = logits[np.arange(len(logits)), tokens[1:]] - np.log(np.exp(logits).sum(1))
    return {"tokens": tokens, "logprobs": logprobs.tolist()}


functions = {"download": download, "quantize": quantize, "score": score}
print(json.dumps([functions[name](*arguments) for name, *arguments in json.load(sys.stdin)]))
