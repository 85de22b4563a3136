"""Writes a small open model from Hugging Face as a GGUF file for llama.cpp: `build_model.py FILE`."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  Lets NumPy read bfloat16.
import numpy
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # Apache-2.0


def read_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text())


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, config, tokenizer):
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def interleaved(weights, heads):
    """Hugging Face keeps the two halves of each head's rotary pairs apart, and llama.cpp side by side."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_tensors(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as tensors:
        for name in tensors.keys():  # noqa: SIM118  It is no dict.
            weights = tensors.get_tensor(name).astype(numpy.float32)
            if count := heads.get(name.split(".")[-2]):
                weights = interleaved(weights, count)
            stored_name = names.get_name(name, try_suffixes=(".weight",))
            if weights.ndim == 1:
                writer.add_tensor(stored_name, weights)
            else:
                kind = gguf.GGMLQuantizationType.Q8_0
                writer.add_tensor(stored_name, gguf.quantize(weights, kind), raw_dtype=kind)


def build(target):
    config, unfinished = read_json("config.json"), target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_shape(writer, config)
    add_vocabulary(writer, config, read_json("tokenizer.json"))
    add_tensors(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
