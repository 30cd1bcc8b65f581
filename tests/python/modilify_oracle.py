"""Modilify Mk1 in PyTorch, on transformers' DiffusionGemma: the oracle, and the maker of a tiny checkpoint."""

import copy
import math
from dataclasses import dataclass

import torch
import transformers as hf
from philox import noise_canvas
from safetensors.torch import load_file, save_file
from tiny_models import EOS, VOCABULARY, edit_json, randomize, save
from torch import nn
from torch.nn.functional import normalize, silu

TEXT = {"vocab_size": VOCABULARY, "hidden_size": 48, "intermediate_size": 40, "max_position_embeddings": 1 << 17}
TEXT |= {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
TEXT |= {"num_global_key_value_heads": 1, "global_head_dim": 32}
TEXT |= {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 24}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
VISION |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 16}
# The canvas and the memory each take more than one page.
CONFIG = {"model_type": "modilify_mk1", "canvas_length": 70, "eos_token_id": EOS, "turn_end_token_id": EOS}
CONFIG |= {"latent_dim": 24, "latent_memory_slots": 66, "latent_num_layers": 2, "latent_num_heads": 4}
CONFIG |= {"latent_local_attention_window": 9, "denoise_temperature": 0.3, "commit_failure_budget": 0.9}
CONFIG |= {"jump_failure_budget": 2.5, "max_ponder_steps": 3, "jump_on_no_progress_after": 2}


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        for name in ("state", "observation", "memory_address", "memory_value", "token_ff", "memory_ff"):
            self.add_module(f"{name}_norm", nn.LayerNorm(width))
        self.stored_token_norm, self.stored_memory_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.temporal_update = nn.Linear(2 * width, 2 * width)
        for name in ("local", "token_memory", "memory_token"):
            self.add_module(f"{name}_attention", nn.MultiheadAttention(width, heads))
        for name in ("token_ff", "memory_ff"):
            self.add_module(name, nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)))

    def forward(self, t, r, observation, identity, too_far):
        norm = self.state_norm
        gate, new = self.temporal_update(torch.cat([norm(t), self.observation_norm(observation)], -1)).chunk(2, -1)
        t = torch.lerp(silu(new), t, gate.sigmoid())
        t = t + self.local_attention(norm(t), norm(t), norm(t), attn_mask=too_far)[0]
        address = self.memory_address_norm(r + identity)
        t = t + self.token_memory_attention(norm(t), address, self.memory_value_norm(r))[0]
        t = t + self.token_ff(self.token_ff_norm(t))
        r = r + self.memory_token_attention(address, norm(t), norm(t))[0]
        r = r + self.memory_ff(self.memory_ff_norm(r))
        return self.stored_token_norm(t), self.stored_memory_norm(r) + identity


class LatentDeliberation(nn.Module):
    def __init__(self, config, hidden):
        super().__init__()
        width, self.window = config["latent_dim"], config["latent_local_attention_window"]
        self.heavy_projection = nn.Linear(hidden, width, bias=False)
        self.embedding_projection = nn.Linear(hidden, width, bias=False)
        self.scalar_projection = nn.Linear(11, width, bias=False)
        self.memory_slot_identity = nn.Parameter(torch.zeros(config["latent_memory_slots"], width))
        self.blocks = nn.ModuleList(
            Block(width, config["latent_num_heads"]) for _ in range(config["latent_num_layers"])
        )
        self.output_norm = nn.LayerNorm(width)
        self.output_projection = nn.Linear(width, hidden, bias=False)

    def forward(self, state, embeddings):
        """Replaces the state's latents and memory, and returns the context."""
        t, r = state["latents"], state["memory"]
        seen = self.heavy_projection(state["history"]) + self.embedding_projection(embeddings)
        seen = seen + self.scalar_projection(scalars(state))
        identity = normalize(self.memory_slot_identity) * math.sqrt(r.shape[1])
        index = torch.arange(len(t))
        for block in self.blocks:
            t, r = block(t, r, seen, identity, (index[:, None] - index).abs() >= self.window)
            seen = t
        state.update(latents=t, memory=r)
        return self.output_projection(self.output_norm(t))


def scalars(state):
    p, h, dp, dh = (state[name] for name in ("confidence", "entropy", "confidence_delta", "entropy_delta"))
    clocks = [torch.full_like(p, math.log1p(state[name])) for name in ("ponder", "stagnation")]
    columns = [p, h.log1p(), state["age"].clamp(max=32767).log1p(), torch.linspace(-1, 1, len(p)), state["changed"], dp]
    columns += [dh.sign() * dh.abs().log1p(), *clocks, p * (-h.relu()).exp(), dp.relu() + (-dh).relu().log1p()]
    return torch.stack(columns, -1)


def bridge(module, embeddings, context):
    """`module` is transformers' DiffusionGemmaSelfConditioning."""
    u = module.pre_norm(context)
    m = module.down_proj(module.act_fn(module.gate_proj(u)) * module.up_proj(u))
    cap = embeddings.square().mean(-1, keepdim=True).sqrt() / 2
    return module.post_norm(embeddings + m * cap / (m.square().mean(-1, keepdim=True) + cap**2 + 1e-12).sqrt())


def failure(p, entropy):
    p = p.clamp(1e-6, 1 - 1e-6)
    excess = (entropy + p * p.log() + (1 - p) * (1 - p).log()).relu()
    return 1 - (p.logit() - excess).sigmoid().square().clamp(1e-6, 1 - 1e-6)


def prefix(failures, budget):
    return int((failures.cumsum(0) < budget).sum())


@dataclass
class Step:
    context: list[int]
    canvas: list[int]
    features: torch.Tensor
    logits: torch.Tensor
    committed: list[int]
    is_jump: bool


class Modilify:
    """Random weights, and the loop at temperature 0 with no stop token."""

    def __init__(self, text_config=TEXT, vision_config=VISION, **settings):
        settings |= {"text_config": text_config, "vision_config": vision_config}
        config = hf.DiffusionGemmaConfig(**copy.deepcopy(settings), canvas_length=CONFIG["canvas_length"])
        self.trunk = randomize(hf.DiffusionGemmaForBlockDiffusion(config)).requires_grad_(False)
        self.latent = randomize(LatentDeliberation(CONFIG, TEXT["hidden_size"]), seed=1).requires_grad_(False)
        for name, weight in self.trunk.named_parameters():
            if name.endswith("q_norm.weight"):
                weight *= 0.25  # sharper attention would let rounding errors grow from step to step

    def save(self, folder, rename=lambda tensors: tensors):
        weights = save(self.trunk, folder) / "model.safetensors"
        latent = rename(self.latent.state_dict(prefix="latent_deliberation."))
        save_file({name: value.clone() for name, value in (load_file(weights) | latent).items()}, weights)
        edit_json(folder / "config.json", **CONFIG)
        (folder / "generation_config.json").unlink(missing_ok=True)
        return folder

    def fresh(self, rows):
        names = ("confidence", "age", "changed", "confidence_delta", "entropy_delta")
        return {name: torch.zeros(rows) for name in names} | {
            "entropy": torch.full((rows,), math.log(VOCABULARY)),
            "latents": torch.zeros(rows, CONFIG["latent_dim"]),
            "history": torch.zeros(rows, TEXT["hidden_size"]),
        }

    def denoise(self, context, canvas, state, media):
        inputs = {"input_ids": torch.tensor([context]), "decoder_input_ids": torch.tensor([canvas])}
        if media:
            inputs |= {name: media[name] for name in ("pixel_values", "image_position_ids")}
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == self.trunk.config.image_token_id).long()
        decoder = self.trunk.model.decoder
        module = decoder.self_conditioning
        module.forward = lambda embeddings, _: bridge(module, embeddings, self.latent(state, embeddings[0]))
        with decoder.norm.register_forward_hook(lambda _module, _in, out: state.update(history=out[0])):
            return self.trunk(**inputs).logits[0]

    def decide(self, state, p, entropy):
        """The commit length, and whether it is a jump."""
        now, before = failure(p, entropy), failure(state["confidence"], state["entropy"])
        length, is_jump = prefix(now, CONFIG["commit_failure_budget"]), False
        if length == 0:
            progress = (before - now)[: prefix(before, CONFIG["commit_failure_budget"]) + 1].mean()
            state.update(ponder=state["ponder"] + 1, stagnation=0 if progress >= 0.005 else state["stagnation"] + 1)
            is_jump = state["ponder"] >= CONFIG["max_ponder_steps"]
            is_jump |= state["stagnation"] >= CONFIG["jump_on_no_progress_after"]
            length = prefix(now, CONFIG["jump_failure_budget"]) if is_jump else 0
        if length > 0:
            state.update(ponder=0, stagnation=0)
        return length, is_jump

    def steps(self, prompt, count, seed=0, rows=CONFIG["canvas_length"], media=None):
        memory = torch.zeros(CONFIG["latent_memory_slots"], CONFIG["latent_dim"])
        state = self.fresh(rows) | {"memory": memory, "ponder": 0, "stagnation": 0}
        context, canvas = prompt, noise_canvas(seed, len(prompt), rows, 0, VOCABULARY)
        for step in range(1, count + 1):
            features, logits = scalars(state), self.denoise(context, canvas, state, media)
            distribution = torch.distributions.Categorical(logits=logits / CONFIG["denoise_temperature"])
            (p, ids), entropy = distribution.probs.max(-1), distribution.entropy()
            length, is_jump = self.decide(state, p, entropy)
            yield Step(context, canvas, features, logits, ids[:length].tolist(), is_jump)

            state.update(confidence_delta=p - state["confidence"], entropy_delta=entropy - state["entropy"])
            state.update(confidence=p, entropy=entropy, age=state["age"] + 1)
            state.update(changed=(ids != torch.tensor(canvas)).float())
            state |= {name: torch.cat([state[name][length:], tail]) for name, tail in self.fresh(length).items()}
            canvas = ids[length:].tolist() + noise_canvas(seed, len(context) + rows, length, step, VOCABULARY)
            context = context + ids[:length].tolist()
