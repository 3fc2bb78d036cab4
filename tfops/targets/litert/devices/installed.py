"""Where the runtimes are that pip does not install, and how each device's runner is started."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from tfops.base.errors import UnavailableError
from tfops.targets.litert.devices.process import RuntimeProcess
from tfops.targets.open_file import require_installed

LITERT_JS = "@litertjs/core"
LITERT_JS_VERSION = "2.5.3"

_RUNNER = Path(__file__).with_name("runner.py")


def runtimes_folder() -> Path:
    return Path(os.environ.get("TFOPS_RUNTIMES") or Path.home() / ".tfops").absolute()


def start_micro() -> RuntimeProcess:
    require_installed(["tflite_micro"], "micro")
    return RuntimeProcess([sys.executable, "-P", str(_RUNNER), "micro"], _python_environment())


def start_gpu() -> RuntimeProcess:
    """The software driver is added to the machine's own, and the accelerator prefers any real GPU to it."""
    environment, driver = _python_environment(), runtimes_folder() / "vulkan"
    if manifests := sorted(map(str, driver.glob("share/vulkan/icd.d/lvp_icd*.json"))):
        for name, paths in {"VK_ADD_DRIVER_FILES": manifests, "LD_LIBRARY_PATH": [str(driver / "lib")]}.items():
            environment[name] = os.pathsep.join(filter(None, [environment.get(name), *paths]))
    return RuntimeProcess([sys.executable, "-P", str(_RUNNER), "gpu"], environment)


def without_gpu(cause: str) -> UnavailableError:
    folder = shlex.quote(str(runtimes_folder() / "vulkan"))
    command = f"micromamba create -y -p {folder} -c conda-forge mesa-lavapipe libvulkan-loader"
    return UnavailableError(f"LiteRT found {cause}; install a software driver with: {command}")


def start_web() -> RuntimeProcess:
    node, package = shutil.which("node"), litert_js()
    if not (node and package):
        command = f"npm install --prefix {shlex.quote(str(runtimes_folder()))} {LITERT_JS}@{LITERT_JS_VERSION}"
        raise UnavailableError(f"install {'' if node else 'Node.js 20 or later, and then '}LiteRT.js with: {command}")
    return RuntimeProcess([node, str(_RUNNER.with_suffix(".mjs")), str(package)])


def litert_js() -> Path | None:
    """The folder of the package."""
    folders = [str(runtimes_folder() / "node_modules"), *os.environ.get("NODE_PATH", "").split(os.pathsep)]
    packages = (Path(folder, LITERT_JS).absolute() for folder in folders if folder)
    return next((package for package in packages if (package / "package.json").is_file()), None)


def litert_js_version() -> str:
    package = litert_js()
    assert package
    return json.loads((package / "package.json").read_bytes())["version"]


def _python_environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
