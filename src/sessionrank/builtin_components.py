"""The built-in components. They register as a plugin's do, by import path so that each loads lazily."""

from sessionrank.registry import (
    register_event_feature,
    register_metric,
    register_model,
    register_reader,
    register_reranker_feature,
)

# name: (class under sessionrank.models, settings class under sessionrank.config)
_MODELS = {
    "popularity": ("baselines.popularity:Popularity", "baselines:PopularitySettings"),
    "covisitation": ("baselines.covisitation:Covisitation", "baselines:CovisitationSettings"),
    "vstan": ("baselines.vstan:VSTAN", "baselines:VSTANSettings"),
    "repeat": ("baselines.repeat:Repeat", "model:ModelSettings"),
    "transformer": ("transformer:Transformer", "networks.transformer:TransformerSettings"),
    "sihg4sr": ("sihg4sr.attributes:SIHG4SR", "networks.sihg4sr:SIHG4SRSettings"),
    "sihg4sr-levels": ("sihg4sr.levels:LevelSIHG4SR", "networks.sihg4sr:LevelSettings"),
    "fpmc": ("next_item.fpmc:FPMC", "networks.next_item:FPMCSettings"),
    "gru4rec": ("next_item.gru4rec:GRU4Rec", "networks.next_item:ClickSettings"),
    "narm": ("next_item.narm:NARM", "networks.next_item:ClickSettings"),
    "stamp": ("next_item.stamp:STAMP", "networks.next_item:ClickSettings"),
    "sr-gnn": ("next_item.srgnn:SRGNN", "networks.next_item:ClickSettings"),
    "sgnn-hn": ("next_item.sgnnhn:SGNNHN", "networks.next_item:SGNNHNSettings"),
    "gce-gnn": ("next_item.gcegnn:GCEGNN", "networks.next_item:GCEGNNSettings"),
    "s2-dhcn": ("next_item.dhcn:DHCN", "networks.next_item:ContrastiveSettings"),
    "cotrec": ("next_item.cotrec:COTREC", "networks.next_item:ContrastiveSettings"),
    "sgc-gnn": ("next_item.sgcgnn:SGCGNN", "networks.next_item:SGCGNNSettings"),
    "ensemble": ("ensemble.blend:Blend", "ensembles:BlendSettings"),
    "lightgbm": ("reranker.reranker:Reranker", "ensembles:RerankerSettings"),
}
# reader under sessionrank.readers.formats: suffixes
_READERS = {
    "delimited:read_delimited": (".csv", ".tsv", ".tab", ".txt", ".dat", ".inter", ".item"),
    "json_lines:read_json_lines": (".jsonl", ".ndjson", ".json"),
    "parquet:read_parquet": (".parquet", ".pq"),
    "excel:read_excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
}


def register_builtin_components() -> None:
    for name, (model, settings) in _MODELS.items():
        register_model(name, f"sessionrank.models.{model}", settings=f"sessionrank.config.{settings}")

    for reader, suffixes in _READERS.items():
        for suffix in suffixes:
            register_reader(suffix, f"sessionrank.readers.formats.{reader}")

    register_event_feature("popularity", "sessionrank.features.events:get_view_counts")
    register_event_feature("purchases", "sessionrank.features.events:get_purchase_counts")
    register_event_feature("age", "sessionrank.features.events:get_item_ages")
    register_event_feature("minutes-to-last", "sessionrank.features.events:compute_minutes_to_last")
    register_event_feature("minutes-from-first", "sessionrank.features.events:compute_minutes_from_first")

    register_reranker_feature("items", "sessionrank.features.reranker.items:ItemFeatures")
    register_reranker_feature("session", "sessionrank.features.reranker.session:SessionFeatures")
    register_reranker_feature("pairs", "sessionrank.features.reranker.pairs:PairFeatures")
    register_reranker_feature("revisits", "sessionrank.features.reranker.revisits:RevisitFeatures")

    register_metric("mrr", "sessionrank.evaluation.metrics:compute_reciprocal_ranks")
    register_metric("p", "sessionrank.evaluation.metrics:compute_hits")
