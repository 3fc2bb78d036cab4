"""What a graph does besides computing: touch files, call Python, draw random numbers, change its own state."""

import re
from collections.abc import Collection, Iterable

from tfops.graph.inline import inlined
from tfops.graph.nodes import Index, NodeDef, data_inputs, describe, node_name, port, reachable
from tfops.graph.state import VARIABLES, assignments

_HAZARDS = {
    "calls Python": r"PyFunc(Stateless)?|EagerPyFunc",
    "writes files": (
        r"WriteFile|Save(Slices|Dataset)?|MergeV2Checkpoints|DistributedSave|DatasetToTFRecord|CacheDataset"
        r"|Snapshot.+|CreateSummary(File|Db)Writer|Debug(Identity|NanCount|NumericSummary)|FileSystemSetConfiguration"
    ),
    "reads files": (
        r"ReadFile|MatchingFiles(Dataset)?|Restore(Slice)?|InitializeTableFromTextFile|ReaderRead(UpTo)?|RecordInput"
        r"|(TextLine|TFRecord|FixedLengthRecord|CSV|Sql|LMDB|Load|ListSnapshotChunks)Dataset"
        r"|LoadAndRemapMatrix|GenerateVocabRemapping|ImmutableConst"
    ),
    "uses the network": r"DataServiceDataset|RegisterDataset|Rpc.*|TryRpc",
    "runs a graph that is hidden in a string": r"DatasetFromGraph",
    "ends the process": r"Abort",
}
_HAZARD_PATTERNS = {what: re.compile(rf"(Experimental)?({ops})(V\d)?") for what, ops in _HAZARDS.items()}
_FILE_NAME_INPUT = re.compile(r"(?P<first>ReadFile|Restore.*|TextLineDataset)|InitializeTableFromTextFile.*")
_RANDOM = re.compile(
    r"Random|TruncatedNormal|Multinomial|Sampl|Shuffle|^Stateful(Uniform|Standard)|^Fractional|^Timestamp"
)
_WRITES = re.compile(
    r"Assign.*|.*SliceAssign|(Resource)?((Sparse)?Apply.+|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|CountUpTo)"
    r"|LookupTable(Insert|Remove|Import).*|RngReadAndSkip|Queue(En|De)queue.*"
)


def is_random(node: NodeDef) -> bool:
    return bool(_RANDOM.search(node.op))


def state_writer(index: Index, targets: Iterable[str]) -> NodeDef | None:
    """The first node that changes a variable, a table or a queue when `targets` run."""
    return next((node for node in index.with_bodies(index.ancestors(targets)) if _WRITES.fullmatch(node.op)), None)


def hazards(index: Index, targets: Iterable[str], own_files: Collection[str] = ()) -> list[str]:
    """How running `targets` would reach outside the graph. Nodes in `own_files` name files that it may read."""
    if own_files:
        index = inlined(index)
    found = []
    for node in index.with_bodies(index.ancestors(targets)):
        if (what := _hazard(node)) and not _reads_own_file(index, node, own_files):
            found.append(f"node {describe(node)} {what}")
    return found


def refuse_hazards(index: Index, targets: Iterable[str], own_files: Collection[str] = ()) -> None:
    if found := hazards(index, targets, own_files):
        raise ValueError(
            f"refusing to run the graph: {found[0]}. If you trust it, pass allow_unsafe=True (--allow-unsafe)"
        )


def _hazard(node: NodeDef) -> str | None:
    if node.op == "PrintV2" and "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:"):
        return "writes files"
    if "vocab_file" in node.attr and node.attr["vocab_file"].s:
        return "reads files"
    return next((what for what, pattern in _HAZARD_PATTERNS.items() if pattern.fullmatch(node.op)), None)


def _reads_own_file(index: Index, reader: NodeDef, own_files: Collection[str]) -> bool:
    kind = _FILE_NAME_INPUT.fullmatch(reader.op)
    if not kind or index.nodes.get(reader.name) is not reader:
        return False

    def origins(tensor: str) -> list[str]:
        node = index.producer(tensor)
        if node.op in VARIABLES:
            return [data_inputs(assignment)[1] for assignment in assignments(index, node.name)]
        return [data_inputs(node)[port(tensor)]] if node.op in ("Identity", "IdentityN", "ReadVariableOp") else []

    file_name = data_inputs(reader)[0 if kind["first"] else 1]
    sources = {node_name(tensor) for tensor in reachable([file_name], origins) if not origins(tensor)}
    return bool(sources) and sources <= set(own_files)
