"""Every example on every kind of bundle."""

import json
import re
import shutil
from functools import cache
from itertools import product

import polars as pl
import pytest
from runtimes import EXAMPLES, MODELS, ROOT, RUNTIMES, TOKENIZERS, call

from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import LIMITS
from manyviews_score.format.passages import combine
from manyviews_score.format.records import FORMAT_VERSION
from manyviews_score.runtime.engine import Engine

PRECISIONS = ("fp32", "int8")
KNOWN_FAILURES = {("OpenVINO", "int8"): "FakeQuantize"}
# One runtime for bundle.py and one for bundle.js.
LANGUAGES = ("onnxruntime", "Node.js")
AWKWARD_POSTS = [
    ("\x85\u3000 white space of Unicode \xa0\u2003", "\u2028 only \x85"),
    ("\x1c not white space \ufeff", "\ufeff nor this \x1f"),
    ("tabs\tand\r\nbreaks, e\u0301 \u200b 日本語 👩\u200d🔬 İ it's", "   "),
    (
        "RT @a: RT @é_1, /u/b-c@d.org > it’s (HTTP://a.b/ü) ftp://c awww. x@y.z …",
        "[a](www.b.c) &notit; &#146;&#0;&#xD800;",
    ),
    (
        "&amp;amp;lt;3 &#x1F643;&#1;&#xFFFF; &NotEqualTilde; h\u200bttps://a 🙃\ufe0f\U000e0067 雨https://a。雨.",
        "[removed]",
    ),
    ("too many tokens " * 200, "no room for this"),
    ("clipped" + " " * 5000 + "here", "clipped" + " " * 300 + "too"),
    ("🙃" * 8 + " " * 2038 + "🙃 counted in code points", None),
    ("<P CLASS=x>𝐚 <b>ｂ</b><br/>\n> c > d <@!1> <a:e:2> <!-- f --> ﬁ ´ <3</P>", "<i title='g'>h</i> ™"),
    ("a🙄b 🇧🇷🇮🇪🇧 👍🏽  ❤️ #️⃣ 🫠🫠", "🙄"),
    *(("a " * count, "the context gets what is left " * 5) for count in range(30, 128, 3)),
]


@pytest.fixture(scope="session")
def outcome(bundles):
    return cache(lambda model, runtime, precision: call(*RUNTIMES[runtime], bundles(model).folder, precision))


@pytest.fixture
def edited(bundles, tmp_path):
    """A copy of a bundle with one JSON file changed in place."""

    def edit(model, name, change):
        folder = shutil.copytree(bundles(model).folder, tmp_path / "bundle")
        fields = json.loads((folder / name).read_bytes())
        change(fields)
        (folder / name).write_text(json.dumps(fields))
        return folder

    return edit


@pytest.mark.parametrize(("model", "runtime", "precision"), list(product(MODELS, RUNTIMES, PRECISIONS)))
def test_reference_cases(outcome, model, runtime, precision):
    ended = outcome(model, runtime, precision)
    if model != "Token table" and (symptom := KNOWN_FAILURES.get((runtime, precision))):
        assert ended.returncode and symptom in ended.stderr, ended.stderr
    else:
        assert ended.returncode == 0, ended.stderr
        assert f"reference cases reproduced in {precision}" in ended.stdout


def test_the_documented_table_is_what_ran(outcome):
    rows = [["Head", "Tokenizer", "Classes", *RUNTIMES], ["---"] * (3 + len(RUNTIMES))]
    for name, model in MODELS.items():
        passed = [[p for p in PRECISIONS if not outcome(name, runtime, p).returncode] for runtime in RUNTIMES]
        rows.append([name, TOKENIZERS[model.encoder], model.classes_in_words, *map(", ".join, passed)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    assert f"\n\n{table}\n" in (ROOT / "docs/deploy.md").read_text("utf-8"), table


@pytest.mark.parametrize("runtime", LANGUAGES)
@pytest.mark.parametrize("model", ["Logistic", "RBF SVM", "Random forest"])
def test_preprocessing_equals_the_scorers_on_awkward_posts(bundles, edited, model, runtime):
    bundle, posts = bundles(model), pl.DataFrame(AWKWARD_POSTS, schema=["text", "context"], orient="row")
    manifest, encoded = bundle.manifest, bundle.tokenizer().encode(*posts)
    engine = Engine(bundle.graph("fp32"), ["cpu"], manifest.preprocessing.pad_id)
    (of_passages,) = engine.probabilities(encoded.passages)
    combined = combine(of_passages, encoded.counts, manifest.combination, manifest.usual_label).probabilities
    said, rows = Verdicts(combined, manifest.precisions["fp32"].decision), encoded.passages.to_lists()
    cases = posts.to_dicts()
    for at, case in enumerate(cases):
        scores = {
            "probabilities": said.probabilities[at].tolist(),
            "probability": said.probability[at].tolist(),
        }
        case.update(passages=rows[encoded.firsts[at] :][: encoded.counts[at]], expected={"fp32": scores})
    folder = edited(model, "reference.json", lambda fields: fields.update(long_cases=cases))
    ended = call(*RUNTIMES[runtime], folder, "fp32")
    assert ended.returncode == 0, ended.stderr


def _other_ids(reference):
    reference["cases"][-1]["input_ids"][1] += 1


def _other_passage(reference):
    reference["long_cases"][-1]["passages"][-1][1] += 1


def _other_long_score(reference):
    reference["long_cases"][-1]["expected"]["fp32"]["probability"][-1] += 2 * LIMITS["fp32"].worst_error


def _other_score(reference):
    reference["cases"][-1]["expected"]["fp32"]["probabilities"][-1][-1] += 2 * LIMITS["fp32"].worst_error


@pytest.mark.parametrize("runtime", [*LANGUAGES, "Browser"])
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("reference.json", _other_ids, "token ids"),
        ("reference.json", _other_passage, "token ids"),
        ("reference.json", _other_long_score, "over the fp32 limit"),
        ("reference.json", _other_score, "over the fp32 limit"),
        ("reference.json", lambda fields: fields["cases"][0].update(strangeness=99), "strangeness"),
        ("reference.json", lambda fields: fields.update(empty_texts=["a word"]), "empty in the reference"),
        ("manifest.json", lambda fields: fields.update(format_version=FORMAT_VERSION + 1), "newer format"),
    ],
)
def test_a_mismatch_fails(edited, runtime, name, change, message):
    ended = call(*RUNTIMES[runtime], edited("Logistic", name, change), "fp32")
    assert ended.returncode == 1
    assert message in ended.stderr


@pytest.mark.parametrize("runtime", LANGUAGES)
@pytest.mark.parametrize("kind", ["cases", "long_cases"])
def test_a_mismatch_in_a_later_question_fails(edited, runtime, kind):
    def change(reference):
        reference[kind][-1]["expected"]["fp32"]["questions"][-1]["probability"][-1] += 0.001

    ended = call(*RUNTIMES[runtime], edited("Two questions", "reference.json", change), "fp32")
    assert ended.returncode == 1
    assert "over the fp32 limit" in ended.stderr


@pytest.mark.parametrize("runtime", [*LANGUAGES, "Browser"])
def test_a_bundle_of_format_1_is_still_read(tmp_path, runtime):
    shutil.unpack_archive(ROOT / "tests/export/stored/format-1.zip", tmp_path)
    ended = call(*RUNTIMES[runtime], tmp_path / "bundle", "fp32")
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("module", ["bundle.py", "bundle.js"])
def test_the_examples_use_the_products_limits(module):
    line = re.search("WORST_ERROR = {(.*)}", (EXAMPLES / module).read_text("utf-8"))[1]
    limits = {name: float(value) for name, value in re.findall(r'(\w+)"?: ([^,]+)', line)}
    assert limits == {precision: LIMITS[precision].worst_error for precision in PRECISIONS}
