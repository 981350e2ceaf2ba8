"""Tiny encoders of the real architectures, with seeded weights and tokenizers trained on the example."""

import math
import re
from collections import Counter
from pathlib import Path

import polars as pl
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from manyviews_train.config import EXAMPLE_DATA

KINDS = ("roberta", "bert", "xlm-roberta", "modernbert")
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_BERT_SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]


def _tokenizer(kind):
    specials = _ROBERTA_SPECIALS if "roberta" in kind else _BERT_SPECIALS
    example = pl.read_csv(EXAMPLE_DATA).unique("id", maintain_order=True)
    texts = [*example["text"], *example["context"]]
    # The WordPiece and Unigram trainers differ from run to run, so those vocabularies are counted here.
    words = [word for word, _ in Counter(re.findall(r"[a-z]{2,}", " ".join(texts).lower())).most_common(700)]
    characters = sorted(set("".join(texts)) - {" "})
    if kind == "bert":
        pieces = [*specials, *characters, *(f"##{character}" for character in characters), *words]
        tokenizer = Tokenizer(models.WordPiece({p: n for n, p in enumerate(pieces)}, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "xlm-roberta":
        pieces = [*specials, "▁", *characters, *(f"▁{word}" for word in words)]
        tokenizer = Tokenizer(
            models.Unigram([(piece, -math.log(n + 1)) for n, piece in enumerate(pieces)], 3)
        )
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        common = {"vocab_size": 900, "special_tokens": specials, "show_progress": False}
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, **common))
    marks = (specials[2], 2), (specials[0], 0)
    tokenizer.post_processor = (
        processors.RobertaProcessing(*marks) if "roberta" in kind else processors.BertProcessing(*marks)
    )
    names = ("cls_token", "pad_token", "sep_token", "unk_token", "mask_token")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, **dict(zip(names, specials, strict=True))
    )


def _irony_of_tokens(tokenizer):
    """Each token's smoothed log odds of standing in an ironic post of the example."""
    example = pl.read_csv(EXAMPLE_DATA)
    counts = torch.full((2, len(tokenizer)), 5.0)
    for ids, label in zip(tokenizer(example["text"].to_list())["input_ids"], example["label"], strict=True):
        counts[int(label == "ironic"), ids] += 1
    return (counts / counts.sum(1, keepdim=True)).log().diff(dim=0)[0]


def make_encoder(folder, kind="roberta", layers=4, width=32):
    tokenizer = _tokenizer(kind)
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_attention_heads": 2,
        "num_hidden_layers": layers,
        "max_position_embeddings": 130,
        "pad_token_id": 1,
    }
    if kind == "modernbert":
        shape |= {
            "local_attention": 8,
            "bos_token_id": 0,
            "eos_token_id": 2,
            "cls_token_id": 0,
            "sep_token_id": 2,
        }
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **shape))
    with torch.no_grad():
        # The usual zero biases and near-zero weights would hide a graph that drops or misplaces them.
        for name, parameter in model.named_parameters():
            parameter += torch.randn_like(parameter) * (
                0.3 if "word_emb" in name or "tok_emb" in name else 0.08
            )
        # In place of pretraining. Without a signal, scores crowd the threshold and any rounding flips labels.
        # So quality on the example's own labels proves nothing: tests of learning plant labels of their own.
        direction = torch.nn.functional.normalize(torch.randn(width), dim=0)
        model.get_input_embeddings().weight += 1.5 * torch.outer(_irony_of_tokens(tokenizer), direction)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def make_corpora(folder):
    """The example in the layout of the EPIC files that the benchmarks read."""
    rows = pl.read_csv(EXAMPLE_DATA).with_columns(label=(pl.col("label") == "ironic").cast(pl.Int8))
    held = pl.col("id").is_in(rows["id"].unique(maintain_order=True).gather_every(6).implode())
    split = pl.when(pl.col("id").hash(0) % 5 == 0).then(pl.lit("validation")).otherwise(pl.lit("train"))
    rows = rows.with_columns(paper_split=split)
    posts = rows.group_by("id", "text", "context", "paper_split", maintain_order=True)
    posts = posts.agg((pl.col("label").mean() > 0.5).cast(pl.Int8))
    (folder / "epic").mkdir(parents=True)
    rows.filter(~held).rename({"region": "perspective"}).write_parquet(folder / "epic/train.parquet")
    posts.filter(~held).write_parquet(folder / "epic/consensus.parquet")
    posts.filter(held).drop("paper_split").write_parquet(folder / "epic/test.parquet")
    for name in ("csc/train", "hate-speech/train", "convabuse/train", "popquorn/annotations"):
        (folder / name).parent.mkdir()
        posts.select(text="context").write_parquet(folder / f"{name}.parquet")
    return folder
