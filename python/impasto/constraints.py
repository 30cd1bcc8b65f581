"""Constraints apart from any model, for checking texts and for steering a sampling loop of one's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto import _core
from impasto._values import Schema, TokenIds, to_json, to_text, to_tokens
from impasto.errors import InvalidArgumentError
from impasto.text import Processor


class Constraint:
    """A compiled JSON schema, regular expression, choice or GBNF grammar. Give exactly one."""

    def __init__(
        self,
        *,
        json_schema: Schema | None = None,
        any_key_order: bool = False,
        regex: str | None = None,
        choice: Sequence[str] | None = None,
        grammar: str | None = None,
    ) -> None:
        options = {"json_schema": json_schema, "regex": regex, "choice": choice, "grammar": grammar}
        self._core = _core.Constraint(to_json({**options, "any_key_order": any_key_order}))

    @property
    def warnings(self) -> list[str]:
        """What is not enforced although it was written."""
        return self._core.warnings()

    def accepts(self, text: str) -> bool:
        return self._core.accepts(to_text(text, "the text"))


class Vocabulary:
    """What each token spells: a processor's tokens, or a list by id in which special tokens are empty."""

    def __init__(self, spellings: Processor | Sequence[str | bytes], end_tokens: TokenIds) -> None:
        ends = to_tokens(end_tokens, "end_tokens")
        if isinstance(spellings, Processor):
            self._core = _core.Vocabulary.of(spellings._core, ends)
        else:
            encoded = [each if isinstance(each, bytes) else to_text(each, "a spelling").encode() for each in spellings]
            self._core = _core.Vocabulary.spelled_by(encoded, ends)

    def __len__(self) -> int:
        return self._core.size()


class Index(_core.Index):
    """A constraint over a vocabulary, for any number of guides."""

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary) -> None:
        super().__init__(constraint._core, vocabulary._core)


def allocate_token_bitmask(vocab_size: int, rows: int = 1) -> NDArray[np.int32]:
    """A mask that allows every token. Bit t % 32 of word t // 32 stands for token t."""
    if vocab_size < 1 or rows < 1:
        raise InvalidArgumentError(f"a mask needs at least 1 token and 1 row, not {vocab_size} and {rows}")
    return np.full((rows, (vocab_size + 31) // 32), -1, np.int32)


def _require_writable(array: object, name: str) -> None:
    if not hasattr(array, "__dlpack__") or (isinstance(array, np.ndarray) and not array.flags.writeable):
        raise InvalidArgumentError(f"{name} must be an array that can be written to")


def fill_next_token_bitmask(guide: _core.Guide, mask: Any) -> None:
    """Writes the tokens that may come next into a mask of one row. The guide does not advance."""
    _require_writable(mask, "the mask")
    _core.fill_next_token_bitmask(guide, mask)


def apply_token_bitmask(logits: Any, mask: Any) -> None:
    """Sets the logits of forbidden tokens to minus infinity, in place. Both are NumPy arrays or PyTorch tensors."""
    _require_writable(logits, "the logits")
    _core.apply_token_bitmask(logits, mask)
