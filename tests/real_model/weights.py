"""Download a small instruction-tuned model and convert it to llama.cpp's format."""

import asyncio
import json
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401  (gives numpy the bfloat16 type that the weights have)
import numpy as np
from safetensors import safe_open

from retinue.storage.programs.cache import installed

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
Q8 = gguf.GGMLQuantizationType.Q8_0


async def model_file():
    """The model with 8-bit weights. It is made once, and kept in Retinue's cache."""

    async def fill(folder):
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Downloading and converting {REPOSITORY} (3.4 GB)", flush=True)
        download = huggingface_hub.snapshot_download
        source = await asyncio.to_thread(download, REPOSITORY, allow_patterns=FILES)
        await asyncio.to_thread(convert, Path(source), folder / "model.gguf")

    return await installed("smollm2-1.7b-instruct-q8", fill) / "model.gguf"


def convert(source, target):
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, source)
    add_tensors(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer, config):
    for key, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[key])


def add_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    types = dict.fromkeys(range(len(by_id)), gguf.TokenType.NORMAL)
    types |= {added["id"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in types])
    writer.add_token_types(list(types.values()))
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def add_tensors(writer, source, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(source / "model.safetensors", "numpy") as tensors:
        for original in tensors.keys():  # noqa: SIM118  (it is no dict)
            name = names.get_name(original, try_suffixes=[".weight"])
            values = tensors.get_tensor(original).astype(np.float32)
            if ".attn_q." in name or ".attn_k." in name:
                values = values[rotary_order(len(values), head_size)]
            if values.ndim == 1:
                writer.add_tensor(name, values)
            else:
                writer.add_tensor(name, gguf.quantize(values, Q8), raw_dtype=Q8)


def rotary_order(rows, head_size):
    """Transformers rotates row i of a head with row i + half; llama.cpp, with the next row."""
    half = head_size // 2
    return [
        head + row + offset
        for head in range(0, rows, head_size)
        for row in range(half)
        for offset in (0, half)
    ]
