"""Rung 4: every call that the suite makes to CuPy or nvmath fits the installed one, and so does the CPU stand-in."""

import ast
import enum
import inspect
import re
from pathlib import Path

import pytest

import qualify
from tests.support.standin import SUPPORT

PACKAGE = Path(qualify.__file__).parent
LAYER = [PACKAGE / "load" / f"{name}.py" for name in ("cuda", "compiler", "blas", "lt", "collectives")]
NAMESPACES = ("runtime", "driver", "cublas", "nvrtc", "cublasLt", "nccl")


def _owner(node):
    """The part of `cupy.cuda` that an attribute is looked up on, if any."""
    source = ast.unparse(node.value) if isinstance(node, ast.Attribute) else None
    named = {"self._module": "Module", "self._nccl": "nccl", "comm": "NcclCommunicator"}
    return named.get(source) or (source if source in NAMESPACES else None)


NODES = [node for path in LAYER for node in ast.walk(ast.parse(path.read_text()))]
USED = sorted({(_owner(node), node.attr) for node in NODES if _owner(node)} - {("nccl", "available")})
CALLS = [node for node in NODES if isinstance(node, ast.Call) and _owner(node.func)]
STANDIN = {
    node.name: node
    for package in ("cupy/cuda", "nvmath/bindings")
    for node in ast.walk(ast.parse((SUPPORT / "cpu_cupy" / package / "__init__.py").read_text()))
    if isinstance(node, ast.ClassDef)
}


@pytest.fixture(scope="module")
def real():
    cuda = pytest.importorskip("cupy.cuda")
    lt = pytest.importorskip("nvmath.bindings.cublasLt")
    from cupy.cuda import nccl

    others = {"cublasLt": lt, "nccl": nccl, "NcclCommunicator": nccl.NcclCommunicator}
    return lambda owner, name: getattr(others.get(owner) or getattr(cuda, owner), name)


def parameters(function):
    """Cython keeps a function's signature in its docstring."""
    signature = r"[\w.]+\((.*?)\)"
    inside = (re.match(signature, function.__doc__) or re.match(signature, function.__init__.__doc__))[1]
    return [
        parameter.partition("=")[0].split()[-1]
        for parameter in inside.split(",")
        if parameter.strip() not in ("", "self")
    ]


def assigned(definition):
    """The constants in a class's body."""
    constants = {}
    exec(ast.unparse([node for node in definition.body if isinstance(node, ast.Assign)]), {"TROUBLE": None}, constants)
    return constants


def test_only_this_layer_imports_cupy():
    importers = {
        path for path in PACKAGE.rglob("*.py") if re.search(r"^\s*(from|import) (cupy|nvmath)", path.read_text(), re.M)
    }
    assert importers == set(LAYER)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: ast.unparse(call.func))
def test_each_call_passes_as_many_arguments_as_cupy_takes(real, call):
    assert not call.keywords
    taken = parameters(real(_owner(call.func), call.func.attr))
    assert len(call.args) == len(taken) - (call.func.attr == "NcclCommunicator"), "whose last has a default"


@pytest.mark.parametrize(("owner", "name"), USED)
def test_the_standin_means_by_each_name_what_cupy_means(real, owner, name):
    """The stand-in acts on its parameters by name, so the tests that run over it check their order."""
    theirs, ours = real(owner, name), assigned(STANDIN[owner])
    for node in STANDIN[owner].body:
        if isinstance(node, ast.FunctionDef):
            ours[node.name] = [argument.arg for argument in node.args.args if argument.arg != "self"]
        elif isinstance(node, ast.ClassDef):
            ours[node.name] = node
    if inspect.isclass(theirs) and issubclass(theirs, enum.Enum):
        members = assigned(ours[name])
        assert members and members == {member: theirs[member].value for member in members}
    elif inspect.isclass(theirs):
        assert issubclass(theirs, Exception) == bool(ours[name].bases)
    else:
        assert ours[name] == (parameters(theirs) if callable(theirs) else theirs)


@pytest.mark.parametrize(
    ("owner", "status", "words", "blamed"),
    [
        ("runtime", 1, "InvalidValue", False),
        ("runtime", 2, "MemoryAllocation", False),
        ("runtime", 35, "InsufficientDriver", False),
        ("runtime", 46, "DevicesUnavailable", False),
        ("runtime", 100, "NoDevice", False),
        ("runtime", 304, "OperatingSystem", False),
        ("runtime", 701, "LaunchOutOfResources", False),
        ("runtime", 802, "SystemNotReady", False),
        ("runtime", 803, "SystemDriverMismatch", False),
        ("runtime", 214, "ECCUncorrectable", True),
        ("runtime", 220, "NvlinkUncorrectable", True),
        ("runtime", 226, "Contained", True),
        ("runtime", 700, "IllegalAddress", True),
        ("runtime", 719, "LaunchFailure", True),
        ("cublas", 1, "NOT_INITIALIZED", True),
        ("cublas", 3, "ALLOC_FAILED", False),
        ("cublas", 7, "INVALID_VALUE", False),
        ("cublas", 13, "EXECUTION_FAILED", True),
        ("cublas", 15, "NOT_SUPPORTED", False),
    ],
)
def test_real_errors_are_laid_on_the_gpu_or_on_the_setup(real, owner, status, words, blamed):
    from qualify.load.cuda import classified_errors
    from qualify.load.device import DeviceError, SetupError

    error = real(owner, {"runtime": "CUDARuntimeError", "cublas": "CUBLASError"}[owner])(status)
    with pytest.raises(DeviceError if blamed else SetupError, match=words), classified_errors():
        raise error


@pytest.mark.parametrize(("status", "blamed"), [(13, True), (15, False)])
def test_so_are_those_of_cublaslt(real, status, blamed):
    from qualify.load.device import DeviceError, SetupError
    from qualify.load.lt import _classified_errors

    error = Exception.__new__(real("cublasLt", "cuBLASLtError"))  # its own constructor needs a driver
    error.status = status
    with pytest.raises(DeviceError if blamed else SetupError), _classified_errors():
        raise error


def test_the_numbers_that_are_passed_to_cublaslt_are_nvidias(real):
    from cupy.cuda import Function, Stream, cublas
    from nvmath import CudaDataType

    from qualify.load import lt

    assert (lt._INPUT_TYPES["fp8"], lt._INPUT_TYPES["fp4"], lt._FP32) == (
        CudaDataType.CUDA_R_8F_E4M3,
        CudaDataType.CUDA_R_4F_E2M1,
        CudaDataType.CUDA_R_32F,
    )
    assert (lt._COMPUTE_32F, lt._TRANSPOSE) == (cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_OP_T)
    result = real("cublasLt", "MatmulHeuristicResult")(1)
    assert result.ptr == result._data.ctypes.data and result._data.dtype.fields["algo"][1] == 0
    assert "non_blocking" in parameters(Stream.__init__) and hasattr(Function, "ptr")
