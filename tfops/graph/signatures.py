"""A TF1 or TF2 SavedModel on disk, read as data."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

# The message classes of a SavedModel have no names under `tf`; tools that read one all import them from here.
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from tfops.graph.assemble import Source, bare_source
from tfops.graph.files import read_message
from tfops.graph.nodes import Index, make_constant, node_name
from tfops.savedmodel.model import SIGNATURE

_INIT_SIGNATURE = "__saved_model_init_op"


class StoredModel:
    def __init__(self, file: Path) -> None:
        self.folder = file.parent.absolute()
        meta_graphs = read_message(file, saved_model_pb2.SavedModel()).meta_graphs
        if not meta_graphs:
            raise ValueError(f"{file} is truncated or is not a SavedModel: it holds no graph")
        self._meta = min(meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))
        self.tags = list(self._meta.meta_info_def.tags)
        self.signatures = sorted(key for key in self._meta.signature_def if not key.startswith("__saved_model_"))

    def choose(self, signature: str | None, required: bool) -> str | None:
        """The signature that was asked for, or the obvious one."""
        if signature is None and (SIGNATURE in self.signatures or len(self.signatures) == 1):
            return SIGNATURE if SIGNATURE in self.signatures else self.signatures[0]
        if signature in self.signatures or (signature is None and not required):
            return signature
        problem = "no default signature" if signature is None else f"no signature {signature!r}"
        raise ValueError(f"{self.folder} has {problem}; choose one of {self.signatures} with signature= (--signature)")

    def source(self, signature: str | None) -> Source:
        index = Index(self._meta.graph_def)
        files = {node_name(tensor): path for tensor, path in self._files()}
        index = Index(index.rebuilt((index.nodes | {n: make_constant(n, bytes(p)) for n, p in files.items()}).values()))
        restore = [self._meta.saver_def.restore_op_name] if self._has_checkpoint else []
        source = functools.partial(Source, index.graph_def, setup=[restore, self._init_ops()], own_files=list(files))
        if signature is None:
            bare = bare_source(index.graph_def)
            return source(bare.outputs, bare.inputs)
        definition = self._meta.signature_def[signature]
        shapes = {key: tf.TensorShape(info.tensor_shape) for key, info in definition.inputs.items()}
        return source(_tensor_names(definition.outputs), _tensor_names(definition.inputs), shapes)

    @property
    def _has_checkpoint(self) -> bool:
        return bool(self._meta.saver_def.restore_op_name) and (self.folder / "variables" / "variables.index").exists()

    def _files(self) -> Iterator[tuple[str, Path]]:
        """The tensors that a loader feeds with file names, and those names."""
        if self._has_checkpoint:
            yield self._meta.saver_def.filename_tensor_name, self.folder / "variables" / "variables"
        packed = self._collection("saved_model_assets").any_list.value
        for asset in self._meta.asset_file_def or [meta_graph_pb2.AssetFileDef.FromString(a.value) for a in packed]:
            if Path(asset.filename).is_absolute() or ".." in Path(asset.filename).parts:
                raise ValueError(f"the asset {asset.filename!r} lies outside the SavedModel's assets folder")
            yield asset.tensor_info.name, self.folder / "assets" / asset.filename

    def _init_ops(self) -> list[str]:
        if _INIT_SIGNATURE in self._meta.signature_def:
            return [info.name for info in self._meta.signature_def[_INIT_SIGNATURE].outputs.values()]
        keys = ("saved_model_main_op", "legacy_init_op", "table_initializer")
        return next(filter(None, (list(self._collection(key).node_list.value) for key in keys)), [])

    def _collection(self, key: str) -> Any:
        return self._meta.collection_def.get(key) or meta_graph_pb2.CollectionDef()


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
