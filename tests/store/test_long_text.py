"""One long id does not widen the others."""

import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import uq_cli

LONG = "é" * 2000


def test_shards_with_ids_of_any_type_join(save):
    shards = [[7, 8], ["a", LONG], ["b"], [LONG + "x", "", "c"]]
    for number, ids in enumerate(shards):
        save(f"s{number}.npz", logits=[[number, -0.5 - row] for row in range(len(ids))], ids=ids)
    found = uq_cli.score("s*", join="samples", memory="1MB")["id"]
    assert found.tolist() == [str(id) for ids in shards for id in ids]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "h5"])
@pytest.mark.slow
def test_ids_stay_within_memory(suffix, rng, uq):
    ids = [f"q{i}" for i in range(10_000)]
    ids[7777] = LONG
    frame = pd.DataFrame({"id": ids, "logit_0": rng.normal(size=len(ids)), "logit_1": 0.5})
    if suffix == "h5":
        with h5py.File("t.h5", "w") as file:
            file["ids"], file["logits"] = ids, frame.iloc[:, 1:].to_numpy()
    elif suffix == "jsonl":
        frame.to_json("t.jsonl", orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(f"t.{suffix}", index=False)
    uq_cli.score(frame.iloc[:2, 1:].to_numpy(), measure="entropy")  # Loads the libraries.
    tracemalloc.start()
    try:
        uq("score", f"t.{suffix}", "--measure", "entropy", "-o", "scores.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6  # At a fixed width, one copy of the ids takes 80 MB.
    assert pd.read_csv("scores.csv")["id"].tolist() == ids


def test_npz_stays_near_the_size_of_its_text(rng):
    texts = ["a few words"] * 999 + [LONG]
    frame = pd.DataFrame({"text": texts, "logit": rng.normal(size=1000)})
    uq_cli.score(frame, keep="text", measure="msp", out=(out := Path("scores.npz")))
    assert out.stat().st_size < 100_000  # Padded, the text takes 8 MB.
    assert np.load(out)["text"].tolist() == texts


def test_npz_refuses_text_that_would_be_mostly_padding(rng, uq):
    texts = ["a few words"] * 999 + [50 * LONG]
    pd.DataFrame({"text": texts, "logit": rng.normal(size=1000)}).to_parquet("t.parquet")
    refused = uq("score", "t.parquet", "--keep", "text", "-o", "scores.npz", code=2)
    assert "Write .parquet" in " ".join(refused.stderr.split())
    with pytest.raises(uq_cli.UqError, match="pad all 1,000 values of 'text'"):
        uq_cli.score("t.parquet", keep="text", out="scores.npz")
    assert not Path("scores.npz").exists()
    scores = uq_cli.score("t.parquet", keep="text", out="scores.parquet")
    assert scores["text"].nbytes < 1e6
    assert pd.read_parquet("scores.parquet")["text"].tolist() == texts
