"""Write an .xml file and its .bin file."""

from pathlib import Path
from typing import Any

from tfops.base.errors import explain, refusing
from tfops.targets.converter import Converter, Job
from tfops.targets.naming import name_of_output
from tfops.targets.openvino.file import OpenVinoFile, ports_of
from tfops.targets.openvino.target import OPENVINO
from tfops.targets.ports import FindKeys


class OpenVino(Converter):
    name = "openvino"
    suffixes = (".xml",)
    companions = (".bin",)
    target = OPENVINO
    file_type = OpenVinoFile
    reads_any_signature = False
    freezes_weights = False
    other_quantizer = "NNCF"

    def convert(self, job: Job, path: Path) -> None:
        import openvino

        from tfops.targets.openvino import complaints, fusions, passes

        try:
            model = openvino.convert_model(str(job.folder), extension=passes.extensions())
        except Exception as error:
            if refusals := complaints.read(str(error), job.folder):
                raise refusing(refusals) from error
            raise
        passes.keep_meaning(model)
        if find_keys := job.signatures[0].find_keys:
            fusions.fuse(model)
            model = _named_by_keys(model, find_keys)
        _save(model, path)


def _named_by_keys(model: Any, find_keys: FindKeys) -> Any:
    import openvino

    inputs, outputs = find_keys(*ports_of(model))
    for op in model.get_ops():  # An inner tensor may have a key's name, and a port has those of several nodes.
        for port in op.outputs():
            port.set_names(set())
    for key, position in inputs.items():
        model.input(position).set_names({key})
    results = []
    for key, position in outputs.items():
        tensor = model.get_results()[position].input_value(0)
        if tensor.get_names():  # It is an input or another output too, and one name would replace the other.
            tensor = openvino.opset1.convert(tensor, tensor.get_element_type()).output(0)
        tensor.set_names({name_of_output(key, inputs)})
        results.append(tensor)
    parameters = [one for one in model.get_parameters() if one.output(0).get_names()]
    return openvino.Model(results, parameters, "model")


def _save(model: Any, path: Path) -> None:
    import openvino

    try:
        openvino.save_model(model, path, compress_to_fp16=False)  # By default it rounds the weights.
    except RuntimeError as error:
        raise OSError(f"the file could not be written, so the disk may be full: {explain(error)}") from error
