# /// script
# dependencies = [
#     "gguf",
#     "httpcore2!=2.19.0",  # It raises OverflowError on a very large HF_HUB_ETAG_TIMEOUT.
#     "huggingface-hub",
#     "ml-dtypes",
#     "safetensors",
# ]
# ///
"""Download a SmolLM2 model and write it as GGUF: `uv run convert_model.py REPOSITORY FILE`.

conda-forge's llama.cpp has no converter, and llama.cpp's own needs PyTorch. This uses its `gguf`
library, and supports only SmolLM2's architecture and tokenizer.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - it registers bfloat16 with NumPy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def add_architecture(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, directory):
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    types = [
        gguf.TokenType.CONTROL if text in control else gguf.TokenType.NORMAL for text in tokens
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer)


def add_tensors(writer, config, file):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(file).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # For rotary embeddings, llama.cpp interleaves the two halves of each head.
            halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        data_type = "float16" if tensor.ndim == 2 else "float32"
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.astype(data_type))


def main(repository, output_file):
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    cache_directory = output_file.parent / "huggingface"
    directory = Path(snapshot_download(repository, allow_patterns=files, cache_dir=cache_directory))
    config = json.loads((directory / "config.json").read_bytes())
    partial_file = output_file.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial_file, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, directory)
    add_tensors(writer, config, directory / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial_file.rename(output_file)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
