"""Turn a table of texts into trueup's inputs: zero-shot probabilities (f0) and embeddings.

Needs packages that trueup does not: pip install onnxruntime 'tokenizers>=1' huggingface_hub
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.preprocessing import normalize

try:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation
except ImportError as error:
    raise SystemExit(
        f"{error}. Run: pip install onnxruntime 'tokenizers>=1' huggingface_hub"
    ) from None

MAX_TOKENS, BATCH = 256, 32
# Cosines differ by tenths, so they need a scale to act as logits. trueup refits it from the labels.
COSINE_SCALE = 20


def embed(texts: Sequence[str], model: str) -> np.ndarray:
    """(texts, width) unit-length means of a sentence encoder's token vectors."""

    def file(name: str) -> str:
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    tokenizer = Tokenizer.from_file(file("tokenizer.json")).compile()
    lengths = {"padding": Padding(), "truncation": Truncation(MAX_TOKENS)}
    session = onnxruntime.InferenceSession(file("onnx/model.onnx"))
    sums = []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(texts[start : start + BATCH], **lengths)
        ids = np.array([text.ids for text in batch], np.int64)
        mask = np.array([text.attention_mask for text in batch], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
        sums.append((tokens[0] * mask[..., None]).sum(axis=1))
    return normalize(np.vstack(sums)).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with one text in each row")
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument(
        "--classes", nargs="+", required=True, help="each as NAME, or as 'NAME=a description'"
    )
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a hub name or a folder")
    parser.add_argument("--out", type=Path, default=Path("zero-shot"), help="the folder to write")
    options = parser.parse_args()

    # Cells stay text, so that IDs and labels are written back as they came.
    table = pd.read_csv(options.table, dtype=str, keep_default_na=False)
    if options.text not in table or table.empty:
        parser.error(f"{options.table} has no texts in a column {options.text!r}; set --text.")
    parts = (each.partition("=") for each in options.classes)
    prompts = {f"p_{name}": description or name for name, _, description in parts}
    if len(prompts) < 2:
        parser.error("--classes needs two or more classes, separated by spaces.")

    vectors = embed([*prompts.values(), *table[options.text]], options.model)
    classes, embeddings = np.split(vectors, [len(prompts)])
    table[list(prompts)] = softmax(COSINE_SCALE * embeddings @ classes.T, axis=1)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "table.csv", index=False)
    np.save(options.out / "embeddings.npy", embeddings)
    print(f"Wrote table.csv and embeddings.npy for {len(table):,} texts to {options.out}")


if __name__ == "__main__":
    main()
