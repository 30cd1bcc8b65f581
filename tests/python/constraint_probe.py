"""Drives build/tests/constraint_probe, whose source lists the requests."""

import json
import subprocess
from pathlib import Path


class Probe:
    def __init__(self, build_dir):
        self.process = subprocess.Popen(
            [build_dir / "tests" / "constraint_probe"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.__exit__(*exception)

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def load(self, spellings):
        return self.ask(vocabulary=[spelling.hex() for spelling in spellings])


def token_spellings(tokenizer_json):
    """The bytes of each token of a byte-level or byte-fallback BPE; added tokens get none."""
    file = json.loads(Path(tokenizer_json).read_text(encoding="utf-8"))
    shown = [*range(ord("!"), ord("~") + 1), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in shown]
    byte_of = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    fallback = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
    added = {token["id"] for token in file["added_tokens"]}
    spellings = [b""] * (max(*file["model"]["vocab"].values(), *added) + 1)
    for token, i in file["model"]["vocab"].items():
        if i in added:
            continue
        if file["model"].get("byte_fallback"):
            spellings[i] = fallback.get(token) or token.replace("▁", " ").encode()
        else:
            spellings[i] = bytes(byte_of[c] for c in token)
    return spellings
