"""Writes Hugging Face models as GGUF, and reads GGUF's weights back into them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

Vocabulary = Callable[[Any], None]


def byte_pairs(folder: Path, pre_tokenizer: str) -> Vocabulary:
    """The vocabulary of a folder's byte-level tokenizer."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}

    def write(writer: Any) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre_tokenizer)
        writer.add_token_list(sorted(ids, key=ids.get))
        writer.add_token_types([3 if i in special else 1 for i in range(len(ids))])
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
        writer.add_bos_token_id(ids[settings["bos_token"]])
        writer.add_eos_token_id(ids[settings["eos_token"]])
        writer.add_chat_template(settings["chat_template"])

    return write


def sentence_pieces(pieces: Any) -> Vocabulary:
    """The vocabulary of a SentencePiece model."""
    ids = range(pieces.vocab_size())
    kinds = {pieces.is_unknown: 2, pieces.is_control: 3, pieces.is_byte: 6}

    def write(writer: Any) -> None:
        writer.add_tokenizer_model("llama")
        writer.add_token_list([pieces.id_to_piece(i) for i in ids])
        writer.add_token_scores([pieces.get_score(i) for i in ids])
        writer.add_token_types(
            [max([1] + [k for test, k in kinds.items() if test(i)]) for i in ids]
        )

    return write


def architecture(config: Any) -> str:
    return "llama" if config.model_type == "mistral" else str(config.model_type)


def places(model: Any) -> dict[str, tuple[Any, Any]]:
    """By GGUF's name: each parameter, and the order of its rows in the file."""
    config = model.config
    kind = next(k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture(config))
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    found = {}
    for name, parameter in model.named_parameters():
        rows = np.arange(len(parameter))
        # Llama's files have the two halves of each head interleaved.
        if architecture(config) == "llama" and ("q_proj" in name or "k_proj" in name):
            half = model.model.layers[0].self_attn.head_dim // 2
            rows = rows.reshape(-1, 2, half).swapaxes(1, 2).ravel()
        found[names.get_name(name, try_suffixes=(".weight", ".bias"))] = parameter, rows
    return found


def write(model: Any, vocabulary: Vocabulary, path: Path) -> Path:
    """Matrices are written in f16."""
    config, head_dim = model.config, model.model.layers[0].self_attn.head_dim
    writer, rope = gguf.GGUFWriter(path, architecture(config)), config.rope_parameters
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if config.model_type == "mistral" and config.sliding_window:
        writer.add_sliding_window(config.sliding_window)
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, head_dim, 2) / head_dim)
        factors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", factors.astype(np.float32))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        if rope["rope_type"] == "yarn":
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    vocabulary(writer)
    for name, (parameter, rows) in places(model).items():
        values = parameter.detach().numpy()[rows]
        writer.add_tensor(name, values.astype(np.float16 if values.ndim == 2 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_into(model: Any, path: Path) -> set[str]:
    """Gives the model a file's weights, as the gguf package reads them. Returns their types."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, (parameter, rows) in places(model).items():
        values = gguf.dequantize(tensors[name].data, tensors[name].tensor_type)
        parameter.data[rows] = torch.tensor(values).reshape(parameter.shape)
    return {tensor.tensor_type.name for tensor in tensors.values()}
