"""What the Python examples share: preprocessing, and replaying a bundle's reference cases."""

import argparse
import html.entities
import json
import re
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

FORMAT_VERSION = 3
WORST_ERROR = {"fp32": 1e-4, "int8": 0.06}
# Unicode's White_Space. A bare str.strip() would also take U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def decode_entity(match):
    entity = match[0]
    return html.unescape(entity) if entity[1] == "#" else html.entities.html5.get(entity[1:], entity)


class Bundle:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.manifest = self.read("manifest.json")
        if self.manifest["format_version"] > FORMAT_VERSION:
            sys.exit(f"{folder} has a newer format than version {FORMAT_VERSION}.")
        self.spec = self.manifest["preprocessing"]
        loaded = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # since tokenizers 1.0

    def read(self, name):
        return json.loads((self.folder / name).read_text("utf-8"))

    def graph(self, precision):
        if precision not in self.manifest["precisions"]:
            sys.exit(f"The bundle has no {precision} graph: {self.manifest['left_out'][precision]}.")
        return self.folder / self.manifest["precisions"][precision]["graph"]

    def _tokenise(self, text, chars):
        text = text or ""
        for step in self.spec.get("cleaning", []):  # format 1 has none
            new = step["replacement"]
            text = re.sub(
                step["pattern"], decode_entity if new is None else new.replace("$1", r"\g<1>"), text
            )
        clipped = text.strip(WHITESPACE)[:chars].rstrip(WHITESPACE)
        return self.tokenizer.encode(clipped, add_special_tokens=False).ids

    def encode(self, text, context=None):
        """A post's token ids. A post without text has none, and gets no scores."""
        spec = self.spec
        room = spec["max_tokens"] - len(spec["start_ids"] + spec["end_ids"])
        words = self._tokenise(text, spec["max_chars"])[:room]
        if not words:
            return []
        room -= len(words) + len(spec["context_start_ids"] + spec["context_end_ids"])
        chars = spec["max_chars"] * min(spec["context_tokens"], spec["max_tokens"]) // spec["max_tokens"]
        extra = self._tokenise(context, chars)[: max(0, min(room, spec["context_tokens"]))]
        ids = spec["start_ids"] + words + spec["end_ids"]
        return ids + spec["context_start_ids"] + extra + spec["context_end_ids"] if extra else ids

    def batch(self, rows):
        """The graph's inputs for some rows of token ids, padded on the right."""
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.spec["pad_id"], np.int64)
        ids[mask] = np.concatenate(rows)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}

    def unfamiliar(self, found):
        """Per row of the graph's outputs, whether the model cannot read the post. Ignore its label then."""
        limit = self.manifest.get("strangeness_limit")
        return np.zeros(len(found["label"]), bool) if limit is None else found["strangeness"] > limit

    def replay(self, run, precision):
        """Score the reference cases with `run`, and exit with status 1 unless they are reproduced."""
        reference, limit = self.read("reference.json"), WORST_ERROR[precision]
        cases = reference["cases"]
        if any(map(self.encode, reference.get("empty_texts", []))):
            sys.exit("A post that is empty in the reference has token ids.")
        rows = [self.encode(case["text"], case["context"]) for case in cases]
        for row, case in zip(rows, cases, strict=True):
            if row != case["input_ids"]:
                sys.exit(f"The token ids of {case['text']!r} differ from the reference.")
        found = run(self.batch(rows))
        for row, case in enumerate(cases):
            if case.get("strangeness") is not None and found["strangeness"][row] != case["strangeness"]:
                sys.exit(f"The strangeness of {case['text']!r} differs from the reference.")
        errors = [
            np.abs(found[name] - [case["expected"][precision][name] for case in cases]).max()
            for name in ("probabilities", "probability")
        ]
        worst = np.max(errors)
        if not worst <= limit:
            sys.exit(f"The worst error, {worst:.1e}, is over the {precision} limit of {limit}.")
        print(f"{len(cases)} reference cases reproduced in {precision}: worst error {worst:.1e}")


def main(load):
    """`load` turns a graph's path into a function from named inputs to named outputs."""
    parser = argparse.ArgumentParser(description="Replay a bundle's reference cases.")
    parser.add_argument("bundle")
    parser.add_argument("precision", choices=WORST_ERROR)
    given = parser.parse_args()
    bundle = Bundle(given.bundle)
    bundle.replay(load(bundle.graph(given.precision)), given.precision)
