"""The job that a user would otherwise deploy: a whole encoder on the pair, mean pooling, logistic heads.

It runs in a peer's own environment, so it imports nothing from manyviews. It prints one line of JSON.
Loading, conversion, compilation and the choice of batch size are outside the timed part.
"""

import argparse
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")  # the peers send no usage reports

MAX_TOKENS = 200
JOINT = "</s></s>"  # what RoBERTa puts between a pair
CHUNK_ROWS = 16_384


def mean_pool(states, mask):
    return (states * mask[..., None]).sum(1) / mask.sum(1)[:, None]


class Batched:
    """Tokenises a chunk while the one before it runs, in length-sorted batches."""

    streams, length_step = 1, 1

    def __init__(self, args):
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(args.encoder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.pad_id = json.loads((args.encoder / "config.json").read_text())["pad_token_id"]

    def batches(self, pairs, size):
        rows = [
            row.ids
            for row in self.tokenizer.encode_batch_fast([JOINT.join(filter(None, pair)) for pair in pairs])
        ]
        order = np.argsort([-len(row) for row in rows])
        batches = []
        for chosen in np.array_split(order, -(-len(order) // size)):
            width = -(-len(rows[chosen[0]]) // self.length_step) * self.length_step
            ids = np.full((len(chosen), width), self.pad_id, np.int64)
            for line, index in zip(ids, chosen, strict=True):
                line[: len(rows[index])] = rows[index]
            batches.append({"input_ids": ids, "attention_mask": (ids != self.pad_id).astype(np.int64)})
        return order, batches

    def gather(self, parts):
        return np.concatenate(parts)

    def embed(self, pairs, size):
        chunks = [pairs[at : at + CHUNK_ROWS] for at in range(0, len(pairs), CHUNK_ROWS)]
        with ThreadPoolExecutor(2) as preparing, ThreadPoolExecutor(self.streams) as running:
            for order, batches in preparing.map(lambda chunk: self.batches(chunk, size), chunks):
                parts = (running.map if self.streams > 1 else map)(self.run, batches)
                yield self.gather(list(parts))[np.argsort(order)]


def pooled_module(args, dtype):
    import torch
    from transformers import AutoModel

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = AutoModel.from_pretrained(
                args.encoder, attn_implementation="eager" if args.peer == "plain-onnxruntime" else "sdpa"
            ).to(dtype)

        def forward(self, input_ids, attention_mask):
            return mean_pool(self.encoder(input_ids, attention_mask)[0].float(), attention_mask)

    return Pooled().eval().to(args.device)


def half_on_gpu(args):
    import torch

    return torch.float16 if args.device == "cuda" else torch.float32


class Torch(Batched):
    length_step = 8

    def __init__(self, args):
        import torch

        super().__init__(args)
        self.torch, self.device, self.module = torch, args.device, pooled_module(args, half_on_gpu(args))
        torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a plan for every new shape
        if args.peer == "torch-compile":
            self.module = torch.compile(
                self.module, dynamic=True, backend="inductor" if args.device == "cuda" else "eager"
            )

    def run(self, batch):
        with self.torch.inference_mode():
            return self.module(
                **{k: self.torch.from_numpy(v).to(self.device, non_blocking=True) for k, v in batch.items()}
            )

    def gather(self, parts):
        return self.torch.cat(parts).cpu().numpy()


class PlainOnnx(Batched):
    """torch's own exporter, and whatever onnxruntime fuses by itself."""

    length_step = 8

    def __init__(self, args):
        import onnxruntime
        import torch

        super().__init__(args)
        path, names = args.work / "plain.onnx", ["input_ids", "attention_mask"]
        ids = torch.full((2, 8), 5, device=args.device)
        torch.onnx.export(
            pooled_module(args, half_on_gpu(args)),
            (ids, (ids.cumsum(1) < 30).long()),
            path,
            input_names=names,
            dynamic_axes={name: {0: "posts", 1: "tokens"} for name in names},
            dynamo=False,
        )
        self.session = onnxruntime.InferenceSession(
            path, providers=[f"{args.device.upper()}ExecutionProvider"]
        )
        assert self.session.get_providers()[0].startswith(args.device.upper())
        self.streams = 2

    def run(self, batch):
        return self.session.run(None, batch)[0]


class OptimumInt8(Batched):
    def __init__(self, args):
        import onnxruntime
        from optimum.onnxruntime import ORTModelForFeatureExtraction, ORTQuantizer
        from optimum.onnxruntime.configuration import AutoQuantizationConfig

        super().__init__(args)
        folder, name = args.work / "optimum", "model_quantized.onnx"
        if not (folder / name).exists():
            exported = ORTModelForFeatureExtraction.from_pretrained(args.encoder, export=True)
            exported.save_pretrained(folder)
            recipe = AutoQuantizationConfig.avx512_vnni(is_static=False, per_channel=True)
            recipe.reduce_range = "vnni" not in Path("/proc/cpuinfo").read_text()
            quantizer = ORTQuantizer.from_pretrained(folder, "model.onnx")
            quantizer.quantize(recipe, folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, self.streams = 1, len(os.sched_getaffinity(0))
        self.model = ORTModelForFeatureExtraction.from_pretrained(
            folder, file_name=name, session_options=options
        )

    def run(self, batch):
        return mean_pool(self.model(**batch).last_hidden_state, batch["attention_mask"].astype(np.float32))


class OpenVinoInt8(Batched):
    def __init__(self, args):
        import openvino

        super().__init__(args)
        path = args.work / "openvino.xml"
        if not path.exists():
            import nncf
            import torch

            sample = self.batches(read_pairs(args.sample)[1][:128], 1)[1]
            ids = torch.full((2, 16), 5)
            example = {"input_ids": ids, "attention_mask": (ids.cumsum(1) < 50).long()}
            any_size = dict.fromkeys(example, (torch.export.Dim.DYNAMIC,) * 2)
            program = torch.export.export(
                pooled_module(args, torch.float32), (), example, dynamic_shapes=any_size
            )
            model = openvino.convert_model(program)
            model = nncf.quantize(
                model, nncf.Dataset(sample), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(sample)
            )
            openvino.save_model(model, path, compress_to_fp16=False)
        self.streams = len(os.sched_getaffinity(0))
        self.own = threading.local()
        self.model = openvino.Core().compile_model(path, "CPU", {"NUM_STREAMS": self.streams})

    def run(self, batch):
        if not hasattr(self.own, "request"):
            self.own.request = self.model.create_infer_request()
        return self.own.request.infer(batch)[0]


class SentenceTransformers:
    def __init__(self, args):
        import torch
        from sentence_transformers import SentenceTransformer

        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[args.peer[-4:]]
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.model = SentenceTransformer(str(args.encoder), device=args.device).to(dtype)
        self.model.max_seq_length = MAX_TOKENS

    def embed(self, pairs, size):
        texts = [JOINT.join(pair) for pair in pairs]
        yield self.model.encode(texts, batch_size=size, convert_to_tensor=True).float().cpu().numpy()


PEERS = {
    **{f"sentence-transformers-{dtype}": SentenceTransformers for dtype in ("fp32", "bf16", "fp16")},
    "torch-sdpa": Torch,
    "torch-compile": Torch,
    "plain-onnxruntime": PlainOnnx,
    "optimum-int8": OptimumInt8,
    "openvino-int8": OpenVinoInt8,
}


def read_pairs(path):
    table = pq.read_table(path)
    texts = zip(table["text"].to_pylist(), table["context"].to_pylist(), strict=True)
    return table, [(text.strip(), (context or "").strip()) for text, context in texts]


def job(peer, source, target, heads, size):
    started = time.perf_counter()
    table, pairs = read_pairs(source)
    logits = np.concatenate(
        [features @ heads["weights"] + heads["bias"] for features in peer.embed(pairs, size)]
    )
    for number, column in enumerate(1 / (1 + np.exp(-logits.T))):
        table = table.append_column(f"p_{number}", pa.array(column))
    pq.write_table(table, target)
    return len(table) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    for name in ("encoder", "heads", "input", "sample", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-sizes", type=int, nargs="+", required=True)
    parser.add_argument("--tuning-rows", type=int, required=True)
    parser.add_argument("--repeats", type=int, required=True)
    args = parser.parse_args()
    peer, heads = PEERS[args.peer](args), dict(np.load(args.heads))
    tuning = args.work / "tuning.parquet"
    pq.write_table(pq.read_table(args.input).slice(0, args.tuning_rows), tuning)

    def run(source, size, name="scored"):
        return job(peer, source, args.work / f"{args.peer}.{name}.parquet", heads, size)

    run(args.test or tuning, args.batch_sizes[0], "test")  # also the warm-up
    size = max(args.batch_sizes, key=lambda size: run(tuning, size))
    rate = max(run(args.input, size) for _ in range(args.repeats))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(json.dumps({"rate": rate, "peak_mb": peak, "note": f"batches of {size}"}))


if __name__ == "__main__":
    main()
