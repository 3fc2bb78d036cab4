"""Join the blocks of all ways through a module into one, which does their common work once and then branches."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfops.frontend.capture.export.decisions import Fork, Tree, leaves
from tfops.frontend.capture.translate.formulas import from_sympy
from tfops.frontend.capture.translate.translation import Translation
from tfops.frontend.errors import ConversionError
from tfops.frontend.ir import expressions, program
from tfops.frontend.ir.expressions import formula
from tfops.frontend.ir.program import Argument, Block, Expression, Node, Spec, Symbol, SymbolicNumber, Value


@dataclass(frozen=True)
class _Way:
    """A block in names that all ways share: two have a node in common if they compute it alike."""

    nodes: list[Node]
    outputs: tuple[Argument, ...]
    questions: list[Expression]


def joined(tree: Tree[Any], translated: Sequence[tuple[Translation, Block]]) -> Block:
    """`translated` has a pair for each export in the tree, in order."""
    first, block = translated[0]
    if not isinstance(tree, Fork):
        return block
    known: dict[str, Node] = {}
    ways = {
        id(export): _in_shared_names(*pair, f"@{number}", known)
        for number, (export, pair) in enumerate(zip(leaves(tree), translated, strict=True))
    }
    specs = first.tensors.specs() | {spec.name: spec for spec in (*block.inputs, *_results(list(known.values())))}
    names = (first.tensors.unused_name(f"branch:{number}") for number in itertools.count())
    nodes, outputs = _Joiner(ways, specs, names).rest(tree, 0, [])
    return Block(block.inputs, tuple(nodes), outputs)


@dataclass(frozen=True)
class _Joiner:
    ways: Mapping[int, _Way]
    specs: dict[str, Spec]
    names: Iterator[str]

    def rest(self, tree: Tree[Any], depth: int, done: list[Node]) -> tuple[list[Node], tuple[Argument, ...]]:
        """The nodes after those that are `done`, and the outputs."""
        first, *others = (self.ways[id(export)] for export in leaves(tree))
        common = set(map(id, first.nodes)).intersection(*(map(id, way.nodes) for way in others)) - set(map(id, done))
        shared = [node for node in first.nodes if id(node) in common]
        if not isinstance(tree, Fork):
            return shared, first.outputs
        question, done = first.questions[depth], [*done, *shared]
        pending = _measured(first.nodes) - _measured(done)
        if any(way.questions[depth] != question for way in others) or pending & set(expressions.parts(question)):
            raise ConversionError(
                f"the size that decides the branch at {tree.where} is not computed alike for both of its sides. "
                "Write that branch with torch.cond."
            )
        sides = {answer: self.rest(way, depth + 1, done) for answer, way in tree.ways.items()}
        if len(sides) == 1:
            ((answer, (nodes, outputs)),) = sides.items()
            holds = SymbolicNumber(question if answer else formula("not", question))
            problem = f"the data leads to a side of the branch at {tree.where} that fails, or could not be captured"
            return [*shared, *nodes, Node("aten._assert_scalar.default", (holds, problem), ())], outputs
        branch = self._branch(question, [sides[True], sides[False]])
        return [*shared, branch], tuple(Value(spec.name) for spec in _results([branch]))

    def _branch(self, question: Expression, sides: list[tuple[list[Node], tuple[Argument, ...]]]) -> Node:
        read = [x for nodes, outputs in sides for x in (*itertools.chain(*map(program.arguments_of, nodes)), *outputs)]
        made = {spec.name for nodes, _ in sides for spec in _results(nodes)}
        operands = tuple(dict.fromkeys(x for x in read if isinstance(x, Value) and x.value not in made))
        inputs = tuple(self.specs[x.value] for x in operands)
        results = []
        for pair in zip(*(outputs for _, outputs in sides), strict=True):
            one, other = (self.specs[output.value] for output in pair)
            shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
            results.append(Spec(next(self.names), one.dtype, shape))
        self.specs.update({spec.name: spec for spec in results})
        blocks = (Block(inputs, tuple(nodes), outputs) for nodes, outputs in sides)
        return Node("higher_order.cond", (SymbolicNumber(question), *blocks, operands), tuple(results))


def _in_shared_names(translation: Translation, block: Block, suffix: str, known: dict[str, Node]) -> _Way:
    """`known` has the nodes of the ways so far, each under what it computes."""
    values: dict[Value, Value] = {}
    of_inputs = {part for size in translation.symbols.values() for part in expressions.parts(size)}
    own = _measured(list(program.all_nodes(block))) - of_inputs
    symbols = {symbol: Symbol(symbol.symbol + suffix) for symbol in own}
    bound: set[Symbol] = set()
    repeats: collections.Counter[str] = collections.Counter()
    nodes = []
    for node in block.nodes:
        new = [symbol for symbol in _defined_by(node) if symbol in own - bound]
        bound.update(new)
        blanks = {symbol: Symbol(str(place)) for place, symbol in enumerate(new)}
        anonymous = _named(_substituted(node, values, symbols | blanks), lambda name: "")
        computation = repr(replace(anonymous, source="", module=""))
        repeats[computation] += 1  # Two random draws are alike, and yet not the same.
        mine = _named(_substituted(node, values, symbols), lambda name: translation.tensors.unused_name(name + suffix))
        shared = known.setdefault(f"{computation} {repeats[computation]}", mine)
        values |= {Value(a.name): Value(b.name) for a, b in zip(_results([node]), _results([shared]), strict=True)}
        symbols |= {a: b for a, b in zip(_defined_by(node), _defined_by(shared), strict=False) if a in new}
        nodes.append(shared)
    questions = [from_sympy(each.question.expr, translation.symbols) for each in translation.export.decisions]
    return _Way(nodes, _substituted(block.outputs, values, symbols), _substituted(questions, values, symbols))


def _substituted(part: Any, values: Mapping[Value, Value], symbols: Mapping[Symbol, Symbol]) -> Any:
    if isinstance(part, Value):
        return values.get(part, part)
    if isinstance(part, Symbol):
        return symbols.get(part, part)
    if isinstance(part, tuple | list):
        return type(part)(_substituted(item, values, symbols) for item in part)
    if isinstance(part, dict):
        return {key: _substituted(item, values, symbols) for key, item in part.items()}
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        visible = {} if isinstance(part, Block) else values  # An inner block has names of its own for values.
        return replace(part, **_substituted(vars(part), visible, symbols))
    return part


def _named(node: Node, rename: Callable[[str], str]) -> Node:
    return replace(node, results=tuple(spec and replace(spec, name=rename(spec.name)) for spec in node.results))


def _results(nodes: Collection[Node]) -> list[Spec]:
    return [spec for node in nodes for spec in node.results if spec]


def _defined_by(node: Node) -> list[Symbol]:
    return [each.equals for each in node.measurements if isinstance(each.equals, Symbol)]


def _measured(nodes: Collection[Node]) -> set[Symbol]:
    return {symbol for node in nodes for symbol in _defined_by(node)}
