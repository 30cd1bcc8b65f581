"""The product's random numbers, so that an oracle can be given the same ones."""

import numpy as np

WORD = 0xFFFFFFFF
DRAW, NOISE = 0, 1


def words(seed, position, step, purpose, block):
    """Philox4x32-10 at one block of a stream, or at an array of them."""
    counter, key = [block, position, step, purpose], [seed & WORD, seed >> 32]
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second & WORD, first >> 32 ^ counter[3] ^ key[1], first & WORD]
        key = [key[0] + 0x9E3779B9 & WORD, key[1] + 0xBB67AE85 & WORD]
    return counter


def first_word(seed, position, step, purpose):
    return words(seed, position, step, purpose, 0)[0]


def gumbel(seed, position, count):
    """What the sampler adds to the first `count` logits of a row."""
    blocks = np.stack(words(seed, position, 0, DRAW, np.arange((count + 3) // 4, dtype=np.uint64)), axis=1)
    return -np.log(-np.log(((blocks.ravel()[:count] >> 9) + 0.5) / 2**23))


def noise_canvas(seed, start, length, step, vocabulary):
    return [first_word(seed, start + i, step, NOISE) * vocabulary >> 32 for i in range(length)]
