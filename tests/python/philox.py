"""The product's random numbers, so that an oracle can be given the same ones."""

WORD = 0xFFFFFFFF
NOISE = 1


def first_word(seed, position, step, purpose):
    """Philox4x32-10 at block 0 of a stream."""
    counter, key = [0, position, step, purpose], [seed & WORD, seed >> 32]
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second & WORD, first >> 32 ^ counter[3] ^ key[1], first & WORD]
        key = [key[0] + 0x9E3779B9 & WORD, key[1] + 0xBB67AE85 & WORD]
    return counter[0]


def noise_canvas(seed, start, length, step, vocabulary):
    return [first_word(seed, start + i, step, NOISE) * vocabulary >> 32 for i in range(length)]
