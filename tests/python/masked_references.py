"""The reference loops of masked diffusion at temperature 0, with no cache and an explicit attention mask."""

import math

import torch


class Reference:
    def __init__(self, model, mask, stops):
        self.model, self.mask, self.stops = model, mask, stops

    def logits(self, ids, block):
        """A position sees those whose block is no later than its own."""
        hidden = torch.zeros(len(ids), len(ids)).masked_fill(block[:, None] < block, -torch.inf)
        with torch.no_grad():
            return self.model(ids[None], attention_mask=hidden[None, None]).logits[0]

    def probabilities(self, ids, block):
        logits = self.logits(ids, block)
        logits[:, self.mask] = -torch.inf
        return logits.softmax(-1)

    def fill(self, ids, best, score, count, threshold=math.inf):
        score = score.masked_fill(ids != self.mask, -torch.inf)
        chosen = score > threshold
        chosen[score.topk(min(count, int((ids == self.mask).sum()))).indices] = True
        ids[chosen] = best[chosen]

    def with_masks(self, ids, count):
        return torch.cat([torch.as_tensor(ids), torch.full((count,), self.mask)])

    def has_stopped(self, reply):
        return any(token in self.stops for token in reply.tolist())

    def cut(self, reply):
        reply = reply.tolist()
        return reply[: next((i + 1 for i, token in enumerate(reply) if token in self.stops), len(reply))]

    def fill_like_dllm(self, ids, part, block, steps):
        for step in range(steps):
            if count := round(int((ids[part] == self.mask).sum()) / (steps - step)):
                confidence, best = self.probabilities(ids, block)[part].max(-1)
                self.fill(ids[part], best, confidence, count)

    def mdlm(self, prompt, max_tokens, block_length, steps):
        ids = self.with_masks(prompt, max_tokens)
        starts = range(len(prompt), len(ids), block_length)
        for start in starts:
            part = slice(start, start + block_length)
            self.fill_like_dllm(ids, part, torch.zeros(len(ids)), math.ceil(steps / len(starts)))
        return self.cut(ids[len(prompt) :])

    def bd3lm(self, prompt, max_tokens, block_length, steps):
        ids, end = torch.tensor(prompt), len(prompt) + max_tokens
        starts = range(len(prompt), end, block_length)
        for start in starts:
            ids = self.with_masks(ids, min(block_length, end - start))
            block = (torch.arange(len(ids)) - len(prompt)) // block_length
            self.fill_like_dllm(ids, slice(start, None), block, math.ceil(steps / len(starts)))
        return self.cut(ids[len(prompt) :])

    def bd3lm_in_parallel(self, prompt, max_tokens, block_length, threshold):
        ids = torch.tensor(prompt)
        while len(ids) < len(prompt) + max_tokens and not self.has_stopped(ids[len(prompt) :]):
            ids = self.with_masks(ids, block_length)
            block = (torch.arange(len(ids)) - len(prompt)) // block_length
            while (ids[-block_length:] == self.mask).any():
                confidence, best = self.probabilities(ids, block)[-block_length:].max(-1)
                self.fill(ids[-block_length:], best, confidence, 1, threshold)
        return self.cut(ids[len(prompt) :])

    def sdar(self, prompt, max_tokens, block_length, steps):
        ids = torch.tensor(prompt)
        while len(ids) < len(prompt) + max_tokens:
            ids = self.with_masks(ids, block_length - len(ids) % block_length)
            block = torch.arange(len(ids)) // block_length
            for step in range(steps):
                confidence, best = self.probabilities(ids, block)[-block_length:].max(-1)
                self.fill(ids[-block_length:], best, confidence, block_length // steps + (step < block_length % steps))
        return self.cut(ids[len(prompt) :][:max_tokens])

    def dream(self, prompt, max_tokens, steps, alg):
        ids = self.with_masks(prompt, max_tokens)
        times = torch.linspace(1, 0.001, steps + 1)
        for step in range(steps):
            masks = (ids == self.mask).sum()
            count = int(masks * (1 - times[step + 1] / times[step]) if step < steps - 1 else masks)
            p = self.probabilities(ids, torch.zeros(len(ids))).roll(1, 0)
            first, second = p.topk(2).values.T
            scores = {"maskgit_plus": first, "topk_margin": first - second, "entropy": torch.xlogy(p, p).sum(-1)}
            self.fill(ids, p.argmax(-1), scores[alg], count)
        return self.cut(ids[len(prompt) :])
