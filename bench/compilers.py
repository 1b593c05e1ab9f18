"""Gives the same kernel text to each compiler."""

import atexit
import importlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))  # so that this checkout's minitri is the one measured


def load_kernels(compiler, folder=None):
    """The kernels under a compiler. Their text and, unless the environment names one, the cache go into `folder`."""
    if folder is None:
        folder = Path(tempfile.mkdtemp(prefix=f"bench-{compiler}-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ.setdefault(f"{compiler.upper()}_CACHE_DIR", str(folder / "cache"))
    names = {"TensorDescriptor": importlib.import_module(f"{compiler}.tools.tensor_descriptor").TensorDescriptor}
    if compiler == "triton":  # it keeps the descriptors that a kernel makes in scratch memory
        torch = importlib.import_module("torch")
        importlib.import_module(compiler).set_allocator(lambda n, *_: torch.empty(n, dtype=torch.int8, device="cuda"))
    for file in sorted(each.name for each in HERE.glob("*kernels.py")):
        text = re.sub(r"(?m)(?<=^import )minitri|(?<=^@)minitri", compiler, (HERE / file).read_text())
        (folder / file).write_text(text)
        spec = importlib.util.spec_from_file_location(f"{compiler}_{Path(file).stem}", folder / file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        names |= vars(module)
    return SimpleNamespace(**names)
