"""One long id does not widen the others."""

import tracemalloc

import h5py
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
