"""Save small models and studies with the installed release, as fixtures for all later releases.

Usage: python tests/released/generate.py OUTPUT_DIRECTORY

Run it once for each release that changes a stored format, and never regenerate an existing directory.
It uses the documented Python calls only, and generated data.
"""

import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pandas as pd

import sessionrank

TOP = 20
SESSION_COUNT = 12
NETWORK_SETTINGS = {"networks.width": 8, "networks.precision": "float32", "networks.device": "cpu"}
SMALL_SETTINGS = NETWORK_SETTINGS | {"networks.item_hidden": 8, "networks.batch_size": 64}
ATTENTION_SETTINGS = SMALL_SETTINGS | {"networks.heads": 2}
RERANKER_SETTINGS = {"folds": 1, "shortlist": 20, "trees": 12, "hidden": 4}
CLICK_NETWORKS = ("fpmc", "gru4rec", "narm", "stamp", "sr-gnn", "sgnn-hn", "gce-gnn", "s2-dhcn", "cotrec")

# name: (recipe, data set, settings)
MODELS = {
    "popularity": ("popularity", "dressipi", {}),
    "covisitation": ("covisitation", "dressipi", {}),
    "vstan": ("vstan", "dressipi", {}),
    "repeat": ("repeat", "clicks", {}),
    "transformer": ("transformer", "dressipi", ATTENTION_SETTINGS | {"features": "all-derived"}),
    "sihg4sr-v1": ("sihg4sr-v1", "dressipi", ATTENTION_SETTINGS),
    "sihg4sr-v2": ("sihg4sr-v2", "dressipi", ATTENTION_SETTINGS),
    "sihg4sr-v3": ("sihg4sr-v3", "dressipi", ATTENTION_SETTINGS | {"features": "all-derived"}),
    "sihg4sr-v3-enhanced": ("sihg4sr-v3-enhanced", "dressipi", ATTENTION_SETTINGS),
    "sihg4sr-dgl": ("sihg4sr-v3-enhanced", "dressipi", ATTENTION_SETTINGS | {"backend": "dgl"}),
    "sihg4sr-log": ("sihg4sr-light", "purchases", ATTENTION_SETTINGS),
    **{name: (name, "clicks", SMALL_SETTINGS) for name in CLICK_NETWORKS},
    "sgc-gnn": ("sgc-gnn", "clicks", SMALL_SETTINGS),
    "sgc-gnn-repeat": ("sgc-gnn-repeat", "clicks", SMALL_SETTINGS),
    "intel-ensemble": ("intel-ensemble", "dressipi", ATTENTION_SETTINGS),
    "score-blend": (
        "intel-ensemble",
        "dressipi",
        ATTENTION_SETTINGS | {"method": "score", "weights": "fitted"},
    ),
    "lightgbm": ("lightgbm", "dressipi", RERANKER_SETTINGS | {"hidden": 0}),
    "best": ("best", "dressipi", ATTENTION_SETTINGS | RERANKER_SETTINGS),
    "fast-log": ("fast", "purchases", ATTENTION_SETTINGS | RERANKER_SETTINGS),
    "fast-clicks": ("fast", "clicks", ATTENTION_SETTINGS | RERANKER_SETTINGS),
    "unusual-ids": ("covisitation", "unusual-ids", {}),
    "integer-ids": ("covisitation", "integer-ids", {}),
}
# name: (Python call, recipe or recipes, keywords)
STUDIES = {
    "ablation": (
        "ablate",
        "sihg4sr-light",
        {"settings": ATTENTION_SETTINGS, "seeds": 2, "combinations": 1, "sample": 1},
    ),
    "optuna": ("tune", "transformer", {"settings": ATTENTION_SETTINGS, "trials": 3, "cache": False}),
    "sigopt": ("tune", "covisitation", {"tuner": "sigopt", "trials": 3, "cache": False}),
    "comparison": ("compare", ["popularity", "covisitation", "vstan"], {"seeds": 2}),
}
UNUSUAL_IDS = ["1005", "1005.0", "007", "7", "NA", "(not set)", "=1+1", "Tee", "tee"]
UNUSUAL_IDS += [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
UNUSUAL_IDS += [unicodedata.normalize("NFD", "piñata"), "2010.0"]


def write_data(directory, *options):
    command = [sys.executable, "-m", "sessionrank", "demo", directory, "--sessions", "1200", "--items", "120"]
    subprocess.run([*command, "--days", "12", *options], check=True)
    (directory / "demo.json").unlink()


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def select_sessions(events):
    return events[events["session_id"].isin(events["session_id"].unique()[-SESSION_COUNT:])]


def save_model(model, sessions, directory):
    model.save(directory / "model")
    model = sessionrank.load(directory / "model")
    histories = [session["item_id"].tolist() for _, session in sessions.groupby("session_id")]
    histories += [[], ["an unknown item"]]
    expected = {
        "sessions": sessions.to_dict("list"),
        "predict": model.predict(sessions, top=TOP).to_dict("list"),
        "recommend": [
            {"items": items, "result": model.recommend(items, top=TOP).to_dict("list")} for items in histories
        ],
        "validation": model.validation,
        "history": model.history,
    }
    (directory / "expected.json").write_text(json.dumps(expected))


def main(output_directory):
    dressipi, log = output_directory / "data/dressipi", output_directory / "data/log"
    write_data(dressipi)
    write_data(log, "--log")
    events = read_csv(log / "events.csv")
    ids_by_frequency = events["item_id"].value_counts().index
    unusual_id_events = events.replace({"item_id": dict(zip(ids_by_frequency, UNUSUAL_IDS, strict=False))})
    integer_id_events = events.assign(item_id=pd.factorize(events["item_id"])[0] + 1000)
    dressipi_sessions = read_csv(dressipi / "test_final_sessions.csv").sort_values(["session_id", "date"])
    sources = {
        "dressipi": (dressipi, dressipi_sessions),
        "purchases": (sessionrank.EventLog(events, log / "items.csv", task="purchase"), events),
        "clicks": (sessionrank.EventLog(events, log / "items.csv", task="click"), events),
        "unusual-ids": (unusual_id_events, unusual_id_events[unusual_id_events["item_id"] != "(not set)"]),
        "integer-ids": (integer_id_events, integer_id_events),
    }
    models = {}
    for name, (recipe, source, settings) in MODELS.items():
        data, sessions = sources[source]
        models[name] = sessionrank.train(recipe, data, settings=settings, cache=False, workers=1)
        save_model(models[name], select_sessions(sessions), output_directory / "models" / name)

    items = read_csv(log / "items.csv")
    extended = models["fast-log"].with_items(items.head(3).assign(item_id=["new-1", "new-2", "new-3"]))
    save_model(extended, select_sessions(events), output_directory / "models/with-items")
    earlier_events = events[events["session_id"].isin(events["session_id"].unique()[:800])]
    base_model = sessionrank.train("transformer", earlier_events, settings=ATTENTION_SETTINGS, cache=False)
    updated = sessionrank.train("transformer", events, start=base_model, cache=False)
    save_model(updated, select_sessions(events), output_directory / "models/incremental")

    for name, (call, recipe, keywords) in STUDIES.items():
        directory = output_directory / "studies" / name
        arguments = {"recipes": recipe, "data": [dressipi]} if call == "compare" else {"recipe": recipe}
        getattr(sessionrank, call)(**{"data": dressipi} | arguments, out=directory, workers=1, **keywords)
    (output_directory / "studies/calls.json").write_text(json.dumps(STUDIES, indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
