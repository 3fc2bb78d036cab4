"""A TF1 or TF2 SavedModel on disk, or a checkpoint's .meta file, read as data."""

import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

# The message classes of a SavedModel have no names under `tf`; tools that read one all import them from here.
from tensorflow.core.protobuf import meta_graph_pb2

from tfops.graph.load.files import is_text
from tfops.graph.load.source import Source, bare_source
from tfops.graph.nodes import Index, node_name
from tfops.savedmodel.contents import MODEL_FILES
from tfops.savedmodel.signatures import SIGNATURE

_INIT_SIGNATURE = "__saved_model_init_op"


class NoDefaultSignatureError(ValueError):
    def __init__(self, message: str, keys: Collection[str]) -> None:
        super().__init__(message)
        self.keys = keys


class StoredModel:
    """One meta graph of a file: the one with these tags, or else the one that is best for serving."""

    def __init__(self, file: Path, message: Any, tags: Collection[str] | None = None) -> None:
        self.file = file
        self.folder = file.parent.absolute()
        self.is_meta_file = isinstance(message, meta_graph_pb2.MetaGraphDef)
        meta_graphs = [message] if self.is_meta_file else list(message.meta_graphs)
        self.tag_sets = [list(meta.meta_info_def.tags) for meta in meta_graphs]
        self.tags = self._choose_tags(tags)
        self.meta = meta_graphs[self.tag_sets.index(self.tags)]
        self.signatures = sorted(key for key in self.meta.signature_def if not key.startswith("__saved_model_"))
        self.checkpoint = file.absolute().with_suffix("") if self.is_meta_file else self.folder / "variables/variables"

    def _choose_tags(self, wanted: Collection[str] | None) -> list[str]:
        if wanted is None:
            return min(self.tag_sets, key=lambda tags: ("serve" not in tags, len(set(tags))))
        for tags in self.tag_sets:
            if set(tags) == set(wanted):
                return tags
        raise ValueError(
            f"{self.folder} has no graph with the tags {list(wanted)}; choose one of {self.tag_sets} with tags= (--tag)"
        )

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.meta.graph_def)

    @functools.cached_property
    def is_found_by_stock_loaders(self) -> bool:
        """They take a folder, and read the first file in it that has a usual name, in the form that this name says."""
        usual = [self.folder / name for name in MODEL_FILES if (self.folder / name).exists()]
        if self.is_meta_file or not usual or not usual[0].samefile(self.file):
            return False
        return is_text(self.file) == (usual[0].suffix == ".pbtxt")

    @property
    def has_objects(self) -> bool:
        """Whether `tf.saved_model.load` rebuilds Python objects from it, rather than reading it as a TF1 graph."""
        return len(self.tag_sets) == 1 and self.meta.HasField("object_graph_def")

    @property
    def has_checkpoint(self) -> bool:
        is_old_format = self.is_meta_file and self.checkpoint != self.file.absolute() and self.checkpoint.is_file()
        return bool(self.meta.saver_def.restore_op_name) and (
            is_old_format or Path(f"{self.checkpoint}.index").exists()
        )

    def choose(self, signature: str | None, required: bool) -> str | None:
        """The signature that was asked for, or the obvious one."""
        if signature is None and SIGNATURE in self.signatures:
            return SIGNATURE
        if signature is None and len(self.signatures) == 1:
            return self.signatures[0]
        if signature in self.signatures or (signature is None and not required):
            return signature
        problem = "no default signature" if signature is None else f"no signature {signature!r}"
        message = f"{self.folder} has {problem}; choose one of {self.signatures} with signature= (--signature)"
        raise NoDefaultSignatureError(message, self.signatures) if signature is None else ValueError(message)

    def source(self, signature: str | None) -> Source:
        files = self.own_files()
        restore = [self.meta.saver_def.restore_op_name] if self.has_checkpoint else []
        setup = None if self.is_meta_file and not restore else [restore, self.main_ops() or self.table_initializers()]
        source = functools.partial(Source, self.meta.graph_def, setup=setup, own_files=files)
        if signature is None:
            bare = bare_source(self.meta.graph_def)
            return source(bare.outputs, {key: name for key, name in bare.inputs.items() if name not in files})
        definition = self.meta.signature_def[signature]
        shapes = {key: tf.TensorShape(info.tensor_shape) for key, info in definition.inputs.items()}
        return source(_tensor_names(definition.outputs), _tensor_names(definition.inputs), shapes)

    def misses_its_asset(self, source: Source) -> bool:
        """Whether a call would read an asset at its old path: TF1 loaders give the new one only to the main op."""
        called = self.index.running(source.outputs.values(), source.inputs.values())
        return not self.has_objects and any(node.name in source.own_files for node in called)

    def own_files(self) -> dict[str, Path]:
        """The nodes that a loader feeds with file names, and those names."""
        return {node_name(tensor): path for tensor, path in self._files() if node_name(tensor) in self.index.nodes}

    def _files(self) -> Iterator[tuple[str, Path]]:
        yield self.meta.saver_def.filename_tensor_name, self.checkpoint
        packed = self.collection("saved_model_assets").any_list.value
        for asset in self.meta.asset_file_def or [meta_graph_pb2.AssetFileDef.FromString(a.value) for a in packed]:
            if Path(asset.filename).is_absolute() or ".." in Path(asset.filename).parts:
                raise ValueError(f"the asset {asset.filename!r} lies outside the SavedModel's assets folder")
            yield asset.tensor_info.name, self.folder / "assets" / asset.filename

    def main_ops(self) -> list[str]:
        """What every loader runs after restoring the variables."""
        if _INIT_SIGNATURE in self.meta.signature_def:
            return [info.name for info in self.meta.signature_def[_INIT_SIGNATURE].outputs.values()]
        for key in ("saved_model_main_op", "legacy_init_op"):
            if names := self.collection(key).node_list.value:
                return list(names)
        return []

    def table_initializers(self) -> list[str]:
        return list(self.collection("table_initializer").node_list.value)

    def collection(self, key: str) -> Any:
        return self.meta.collection_def.get(key) or meta_graph_pb2.CollectionDef()


def _tensor_names(infos: Mapping[str, Any]) -> dict[str, str]:
    """A signature's tensors by key. A sparse or ragged tensor gives a key for each of its parts, as in TF2."""
    names: dict[str, str] = {}
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            parts = ("indices", "values", "dense_shape")
            names |= {f"{key}_{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
        elif info.HasField("composite_tensor"):
            names |= {f"{key}_component_{n}": part.name for n, part in enumerate(info.composite_tensor.components)}
        else:
            names[key] = info.name
    return names
