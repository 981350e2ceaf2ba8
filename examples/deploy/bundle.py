"""What the Python examples share: preprocessing, and replaying a bundle's reference cases."""

import argparse
import html.entities
import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

FORMAT_VERSION = 3
WORST_ERROR = {"fp32": 1e-4, "int8": 0.06}
OUTPUTS = "probabilities", "probability", "label"
BATCH_ROWS = 64
# Unicode's White_Space. A bare str.strip() would also take U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def decode_entity(match):
    entity = match[0]
    return html.unescape(entity) if entity[1] == "#" else html.entities.html5.get(entity[1:], entity)


def questions_of(record):
    """A sole question's fields are the record's own."""
    return record.get("questions", [record])


class Bundle:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.manifest = self.read("manifest.json")
        if self.manifest["format_version"] > FORMAT_VERSION:
            sys.exit(f"{folder} has a newer format than version {FORMAT_VERSION}.")
        self.questions = questions_of(self.manifest)
        # What ends the names of each question's tensors, as in `label_0`.
        self.suffixes = [f"_{n}" for n in range(len(self.questions))] if len(self.questions) > 1 else [""]
        self.spec = self.manifest["preprocessing"]
        loaded = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # since tokenizers 1.0

    def read(self, name):
        return json.loads((self.folder / name).read_text("utf-8"))

    def graph(self, precision, kind="graph"):
        if precision not in self.manifest["precisions"]:
            sys.exit(f"The bundle has no {precision} graph: {self.manifest['left_out'][precision]}.")
        return self.folder / self.manifest["precisions"][precision][kind]

    def tensors(self, *stems):
        """Their names for each question."""
        return [stem + suffix for stem in stems for suffix in self.suffixes]

    def _tokenise(self, text, chars):
        text = text or ""
        for step in self.spec.get("cleaning", []):  # format 1 has none
            if "normal_form" in step:
                text = unicodedata.normalize(step["normal_form"], text)
            elif step["replacement"] is None:
                text = re.sub(step["pattern"], decode_entity, text)
            else:
                text = re.sub(step["pattern"], step["replacement"].replace("$1", r"\g<1>"), text)
        clipped = text.strip(WHITESPACE)[:chars].rstrip(WHITESPACE)
        return self.tokenizer.encode(clipped, add_special_tokens=False).ids

    def _cut(self, text, room):
        """The text's token ids, in passages."""
        cutting = self.spec.get("cutting")
        ids = self._tokenise(text, cutting["most_chars"] if cutting else self.spec["max_chars"])
        if not cutting or len(ids) <= cutting["whole_tokens"]:
            return [ids[:room]] if ids else []
        size = cutting["passage_tokens"]
        starts = [*range(0, len(ids) - size, cutting["stride"]), len(ids) - size]
        return [ids[start : start + size] for start in starts]

    def passages(self, text, context=None):
        """A row of token ids for each passage. An ordinary post has one, and an empty post none."""
        spec = self.spec
        room = spec["max_tokens"] - len(spec["start_ids"] + spec["end_ids"])
        chars = spec["max_chars"] * min(spec["context_tokens"], spec["max_tokens"]) // spec["max_tokens"]
        context_ids, rows = self._tokenise(context, chars)[: spec["context_tokens"]], []
        for words in self._cut(text, room):
            room_left = room - len(words + spec["context_start_ids"] + spec["context_end_ids"])
            rows.append(spec["start_ids"] + words + spec["end_ids"])
            if extra := context_ids[: max(0, room_left)]:
                rows[-1] += spec["context_start_ids"] + extra + spec["context_end_ids"]
        return rows

    def encode(self, text, context=None):
        """An ordinary post's token ids, to batch with others. A post without text has none."""
        rows = self.passages(text, context)
        if len(rows) > 1:
            raise ValueError(
                "The post is read in several passages. Score it with the function from scorer()."
            )
        return rows[0] if rows else []

    def scorer(self, load, precision):
        """A function from one post's `passages` to the graph's outputs, which have one row."""
        run = load(self.graph(precision))
        combine = load(self.graph(precision, "passages")) if self.spec.get("cutting") else None

        def score(rows):
            if not rows:
                raise ValueError("The post is empty, so it has no scores.")
            parts = [run(self.batch(rows[at : at + BATCH_ROWS])) for at in range(0, len(rows), BATCH_ROWS)]
            if len(rows) == 1:
                return parts[0]
            stacked = {
                name: np.concatenate([part[name] for part in parts]) for name in self.tensors("probabilities")
            }
            found = combine({f"passage_{name}": each for name, each in stacked.items()})
            strangeness = sum(part["strangeness"].sum(keepdims=True) for part in parts) / 2
            return {name: found[name] for name in self.tensors(*OUTPUTS)} | {"strangeness": strangeness}

        return score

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
        return (
            np.zeros(len(found[self.tensors("label")[0]]), bool)
            if limit is None
            else found["strangeness"] > limit
        )

    def replay(self, load, precision):
        """Score the reference cases, and exit with status 1 unless they are reproduced."""
        reference, limit = self.read("reference.json"), WORST_ERROR[precision]
        cases = [case | {"passages": [case["input_ids"]]} for case in reference["cases"]]
        cases += reference.get("long_cases", [])
        if any(map(self.passages, reference.get("empty_texts", []))):
            sys.exit("A post that is empty in the reference has token ids.")
        score, errors = self.scorer(load, precision), []
        for case in cases:
            rows = self.passages(case["text"], case["context"])
            if rows != case["passages"]:
                sys.exit(f"The token ids of {case['text']!r} differ from the reference.")
            found = score(rows)
            if case.get("strangeness") is not None and found["strangeness"][0] != case["strangeness"]:
                sys.exit(f"The strangeness of {case['text']!r} differs from the reference.")
            for suffix, expected in zip(
                self.suffixes, questions_of(case["expected"][precision]), strict=True
            ):
                for name in ("probabilities", "probability"):
                    errors.append(np.abs(found[name + suffix][0] - expected[name]).max())
        # Once more as one batch, which tests padding.
        padded = load(self.graph(precision))(self.batch([case["input_ids"] for case in reference["cases"]]))
        for number, name in enumerate(self.tensors("probabilities")):
            answers = [questions_of(case["expected"][precision])[number] for case in reference["cases"]]
            errors.append(np.abs(padded[name] - [answer["probabilities"] for answer in answers]).max())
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
    bundle.replay(load, given.precision)
