"""The inputs of each call that a graph is to get: those that the user gave, with the missing ones generated."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfops.base.arrays import Array, Arrays
from tfops.base.calls import Calls
from tfops.base.errors import UnsupportedError, explain
from tfops.base.structure import Nest
from tfops.graph import Graph
from tfops.runtimes.protocol import Runtime
from tfops.synthetic.sizes import Shapes, shape_guesses
from tfops.synthetic.usage import Usage
from tfops.synthetic.values import generate
from tfops.validation import subject
from tfops.validation.inputs import binding
from tfops.validation.reference import NestMismatchError, Reference


@dataclass(frozen=True, eq=False)
class Case:
    """One call."""

    name: str
    inputs: Arrays
    is_first: bool = False
    is_extra: bool = False
    """Whether tfops added this call itself. Such a call is dropped if it lies outside the graph's domain."""
    is_repeat: bool = False
    is_extreme: bool = False
    is_scaled: bool = False
    """Whether its generated values were scaled for a quantised file."""
    checks_gradients: bool = True
    """False if values were put on a kink or a tie, where more than one gradient is right."""
    asks_reference: bool = True
    """False if the inputs mean nothing to the model, so that the runtimes need only agree with each other."""
    is_unusual: bool = False
    """Whether it was made from the examples to be unlike them, so that no calibration has prepared a file for it."""
    is_for_calibration: bool = False
    is_held_out: bool = False
    """Whether the user has given it for that, and the calibration has not seen it."""
    is_like_examples: bool = False
    """Whether it has other values in the examples' range, and nothing else that is unusual."""
    is_padded: bool = False
    is_padded_example: bool = False
    """Whether it has the example's own values beside a mask that is padded on the right."""
    is_wide: bool = False
    """Whether its values were made far larger than any that were given."""
    is_resized: bool = False
    """Whether it is an example at other sizes."""
    may_be_refused: bool = False
    """Whether a runtime may fail on it. A wrong result is a fault all the same."""
    answer: Arrays | None = None
    """The reference's outputs, if it has been asked already."""

    @property
    def label(self) -> str:
        """What follows an output's name in a message."""
        if self.is_first:
            return ""
        return f" in {self.name}" if self.is_repeat else f" with {self.name}"


@dataclass(frozen=True)
class Examples:
    """The user's own calls, and the graph as it takes them."""

    graph: Graph
    cases: list[Case]
    generated: Mapping[str, tf.TensorSpec]
    """The inputs of the first call that were generated, and what is fixed of their shapes."""
    rounded: list[str]
    """The inputs whose arrays were rounded to the graph's dtype."""

    @property
    def generated_shapes(self) -> Shapes:
        return {key: self.cases[0].inputs[key].shape for key in self.generated}

    def notes(self, seed: int) -> Iterator[str]:
        if self.generated:
            yield f"generated from seed {seed}: {format_shapes(self.generated_shapes)}"
        for key in self.rounded:
            yield f"the values of input {key!r} were rounded to {self.graph.inputs[key].dtype.name}"


def example_cases(
    graph: Graph,
    calls: Calls,
    session: Runtime | None,
    rng: np.random.Generator,
    reference: Callable[..., Nest] | None,
    *,
    may_round: bool,
    fixes_sizes: bool,
    fixed_shapes: Callable[[Graph], Mapping[str, tf.TensorShape]],
) -> Examples:
    """`fixed_shapes` says at which sizes alone the runtimes can take a graph's inputs.

    With `fixes_sizes`, a stored graph gets the sizes of the one example, as a function does.
    """
    given = [binding.by_key(graph, call) for call in calls.all]
    rounded = [binding.rounded(values, graph.inputs) if may_round else {} for values in given]
    given = [values | arrays for values, arrays in zip(given, rounded, strict=True)]
    first = binding.checked(given[0], graph.inputs)
    graph = subject.with_defaults(graph, first)
    declared = graph.inputs
    if calls.is_dynamic:
        graph = subject.with_free_sizes(graph, given[1:])
    elif fixes_sizes:
        graph = subject.with_sizes_of(graph, first)
    if undeclared := [key for values in given[1:] for key in values if key not in declared]:
        key = undeclared[0]
        raise ValueError(f"the optional input {key!r} is given in `dynamic`, so it must be given in the first call too")

    wanted = [declared | first, *(declared | binding.checked(values, graph.inputs) for values in given[1:])]
    fixed = fixed_shapes(graph)
    wanted = [values | _narrowed(_specs_among(values), fixed) for values in wanted]
    # A reference with state of its own must get only the calls that the runtimes get.
    consulted = Reference(reference, graph) if reference and not graph.frozen.is_stateful else None
    feeds = [_completed(graph, values, session, consulted, rng) for values in wanted]
    graph = subject.with_known_ranks(graph, feeds[0], dynamic=calls.is_dynamic)
    generated = {
        key: tf.TensorSpec(spec.shape.merge_with(graph.frozen.inputs[key].shape), spec.dtype)
        for key, spec in _specs_among(wanted[0]).items()
    }
    cases = [Case("generated set 1" if generated else "given", feeds[0], is_first=True)]
    cases += [Case(f"dynamic[{number}]", inputs) for number, inputs in enumerate(feeds[1:])]
    return Examples(graph, cases, generated, list(dict.fromkeys(key for arrays in rounded for key in arrays)))


def _narrowed(specs: Mapping[str, tf.TensorSpec], shapes: Mapping[str, tf.TensorShape]) -> dict[str, tf.TensorSpec]:
    return {
        key: tf.TensorSpec(spec.shape.merge_with(shapes[key]), spec.dtype)
        for key, spec in specs.items()
        if spec.shape.is_compatible_with(shapes[key])
    }


def _specs_among(values: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    return {key: value for key, value in values.items() if isinstance(value, tf.TensorSpec)}


def _completed(
    graph: Graph,
    values: Mapping[str, Any],
    session: Runtime | None,
    reference: Reference | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """`values` with arrays in place of specs. Unknown sizes get the first guess that graph and reference take."""
    specs = _specs_among(values)
    usages = {key: Usage(graph.frozen, key) for key in specs}
    guesses = list(shape_guesses(specs, _example_shapes(graph)))
    if len(guesses) == 1 or session is None:
        return {**values, **generate(usages, guesses[0], rng)}
    failures, taken_by_graph = [], []
    for shapes in guesses:
        feeds = {**values, **generate(usages, shapes, rng)}
        try:
            session.load(Graph(graph.frozen))(feeds)
        except tf.errors.OpError as error:
            failures.append(explain(error))
            continue
        except (UnsupportedError, TimeoutError, ValueError):
            return feeds  # No fault of these inputs; the report will show it.
        if reference is None or not _raises(reference, feeds):
            return feeds
        taken_by_graph.append(feeds)
    if taken_by_graph:
        return taken_by_graph[0]  # The reference will raise its own error.
    raise unusable(guesses[0], failures[0])


def _example_shapes(graph: Graph) -> Shapes:
    """A converted model remembers the shapes that it was converted at."""
    return getattr(graph.traced.subject, "example_shapes", {}) if graph.traced else {}


def _raises(reference: Reference, inputs: Arrays) -> bool:
    with reference.preserved():
        try:
            reference.outputs(inputs)
        except Exception as error:
            return not isinstance(error, NestMismatchError)
    return False


def format_shapes(shapes: Shapes) -> str:
    return ", ".join(f"{key} {list(shape)}" for key, shape in shapes.items())


def unusable(generated: Shapes, reason: str) -> ValueError:
    if not generated:
        return ValueError(f"the graph cannot run: {reason}")
    return ValueError(
        f"the graph fails on generated inputs ({format_shapes(generated)}): {reason.rstrip('.')}. "
        "Give real inputs (--inputs) or their shapes (--shape)"
    )
