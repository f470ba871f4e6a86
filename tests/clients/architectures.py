"""Small models of mlx-lm's architectures, with seeded weights, on whichever library `mlx` is."""

import dataclasses
import importlib
import zlib

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map_with_path
from mlx_lm.models.cache import make_prompt_cache

PROMPT, STEPS = [3, 14, 15, 9, 26], [5, 35]
# A setting that an architecture has takes its value from here, by any of these names.
_SMALL = {
    "vocab_size": 40,
    "hidden_size n_embd model_dim d_model block_dim hidden_dim": 64,
    "intermediate_size n_inner ffn_hidden_size intermediate_size_mlp ff_intermediate_size": 96,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 32,
    "num_hidden_layers n_layer n_layers num_layers": 2,
    "num_attention_heads n_head n_heads num_heads mamba_num_heads": 4,
    "num_key_value_heads num_kv_heads n_kv_heads": 2,
    "head_dim v_head_dim mamba_head_dim qk_nope_head_dim kv_lora_rank q_lora_rank": 16,
    "qk_rope_head_dim time_step_rank rotary_dim": 8,
    "max_position_embeddings n_positions n_ctx": 64,
    "num_experts num_local_experts n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_shared_experts num_shared_experts n_group topk_group n_groups first_k_dense_replace": 1,
    "decoder_sparse_step moe_layer_freq": 1,
    "sliding_window conv_kernel linear_conv_kernel_dim conv_L_cache": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "state_size ssm_state_size linear_key_head_dim linear_value_head_dim": 32,
}
# These serve only where an architecture has no default.
_REQUIRED = {
    "rms_norm_eps layer_norm_epsilon layer_norm_eps norm_eps": 1e-5,
    "rope_theta rotary_emb_base": 10000.0,
    "partial_rotary_factor rotary_pct attention_multiplier residual_multiplier": 0.5,
    "routed_scaling_factor logits_scaling embedding_multiplier": 1.5,
    "attention_bias use_bias use_conv_bias norm_topk_prob use_qk_norm use_qkv_bias": True,
    "tie_word_embeddings mlp_bias conv_bias": False,
    "mlp_only_layers": [],
    "rope_scaling": None,
}
_ROPE = {"rope_theta": 1e4, "rope_type": "default"}
_PLAIN = """
    cohere deepseek_v3 deepseek_v32 ernie4_5 falcon_h1 gemma gemma2 glm4 glm4_moe gpt2 gpt_bigcode
    gpt_neox gpt_oss gptj granite granitemoe internlm2 llama mamba minimax mixtral olmo2 olmoe phi
    phi3 phimoe plamo2 qwen2 qwen2_moe qwen3_moe smollm3 stablelm starcoder2
"""
ARCHITECTURES = {
    **{name: {} for name in _PLAIN.split()},
    "gemma3_text": {"sliding_window_pattern": 2},
    "jamba": {
        **{"attn_layer_offset": 1, "attn_layer_period": 2, "mamba_d_conv": 4, "mamba_d_state": 8},
        **{"expert_layer_offset": 1, "expert_layer_period": 2, "mamba_expand": 2},
    },
    "mamba2": {"time_step_limit": (0.001, 10.0), "intermediate_size": 64},
    "ministral3": {
        "rope_parameters": _ROPE
        | {"llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 4}
    },
    "qwen3": {"rope_theta": 1e4},
    "qwen3_next": {"full_attention_interval": 2},
    "recurrent_gemma": {
        **{"conv1d_width": 4, "logits_soft_cap": 30.0, "attention_window_size": 8},
        **{"block_types": ["recurrent", "attention"], "num_key_value_heads": 1},
    },
    "rwkv7": {"head_dim": 32} | {f"{part}_low_rank_dim": 8 for part in ("a", "v", "gate", "decay")},
}


def _by_name(table):
    return {name: value for names, value in table.items() for name in names.split()}


def _drawn(path, a):
    rng = np.random.default_rng(zlib.crc32(path.encode()))
    if a.ndim < 2:
        return mx.array(rng.uniform(0.5, 1, a.shape))
    return mx.array(rng.standard_normal(a.shape) / np.sqrt(a.shape[-1]))


def build(name):
    module = importlib.import_module(f"mlx_lm.models.{name}")
    small, required, settings = _by_name(_SMALL), _by_name(_REQUIRED), {"model_type": name}
    for field in dataclasses.fields(module.ModelArgs):
        if field.name in small:
            settings[field.name] = small[field.name]
        elif field.name in required and field.default is dataclasses.MISSING:
            settings[field.name] = required[field.name]
    model = module.Model(module.ModelArgs.from_dict(settings | ARCHITECTURES[name]))
    model.update(tree_map_with_path(_drawn, model.parameters()))
    model.eval()
    return model


def logits(model):
    """Those of a prompt, and of single tokens that follow it through the cache."""
    cache = make_prompt_cache(model)
    parts = [model(mx.array([tokens]), cache=cache) for tokens in (PROMPT, *([t] for t in STEPS))]
    return np.array(mx.concatenate(parts, 1)[0].astype(mx.float32))
