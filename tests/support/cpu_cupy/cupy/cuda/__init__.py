"""What the suite uses of `cupy.cuda`, on the CPU: host memory, the kernels as g++ built them, NumPy for cuBLAS.

It lets the live path run whole without a GPU. tests/load/test_cupy_contract.py holds it to the real CuPy's names,
parameters and constants. Its clock counts work and not time, so that speeds never depend on the test machine.
`trouble.json` in STANDIN_DIR says what goes wrong on which GPU.
"""

import ctypes
import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np

from tests.support.cpu_kernels import SMS, UNITS, CpuKernels

MEMORY_BYTES = 4 * 2**20
BYTES_PER_S = 2e8
FLOP_PER_S = 4e8
LINK_BYTES_PER_S = 2e7

_FOLDER = Path(os.environ["STANDIN_DIR"])
_UUID = os.environ.get("CUDA_VISIBLE_DEVICES", "")
_troubles = _FOLDER / "trouble.json"
TROUBLE = json.loads(_troubles.read_text()).get(_UUID) if _troubles.exists() else None
if TROUBLE == "no-cupy":
    raise ImportError("No module named 'cupy'")
if TROUBLE == "slow-import":
    time.sleep(3600)

kernels = CpuKernels(_FOLDER / "kernels.so")
if TROUBLE == "bad-sm":
    kernels.faults.bad_unit, kernels.faults.bad_sm = UNITS.index("fp64"), SMS[1]
kernels.faults.idle_sms = TROUBLE == "idle-sm"
_allocations, _pinned, _opened = {}, {}, {}
_SETTINGS_THAT_SPOIL_TIMING = ("CUDA_LAUNCH_BLOCKING", "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM")
_events = []
_state = {"clock_s": 0.0, "gemms": 0, "shared_bytes": 48 * 1024}


class _Failure(RuntimeError):
    def __init__(self, status):
        super().__init__(f"{type(self).__name__} {status}")
        self.status = status


def _view(address, count, dtype):
    nbytes = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype)


def _on_device(address, nbytes):
    blocks = (_allocations | _opened).items()
    assert any(0 <= address - start <= len(block) - nbytes for start, block in blocks), "out of bounds"


def _narrow(codes, exponent_bits, fraction_bits):
    sign, exponent = codes >> exponent_bits + fraction_bits, (codes >> fraction_bits) % 2**exponent_bits
    fraction, bias = codes % 2**fraction_bits / 2**fraction_bits, 2 ** (exponent_bits - 1) - 1
    return (1 - 2 * sign) * np.where(exponent, (1 + fraction) * 2.0 ** (exponent - bias), fraction * 2.0 ** (1 - bias))


# For each cudaDataType: its bits, and its values from bytes.
TYPES = {
    0: (32, lambda data: (data.view("u4") & 0xFFFFE000).view("f4")),
    2: (16, lambda data: data.view("f2")),
    14: (16, lambda data: (data.view("u2").astype("u4") << 16).view("f4")),
    28: (8, lambda data: _narrow(data.astype(int), 4, 3)),
    33: (4, lambda data: _narrow(np.stack([data & 15, data >> 4], axis=1).ravel().astype(int), 2, 1)),
}


def operand(address, kind, transposed, rows, columns, leading):
    """By cuBLAS's definition: column-major, and `rows` by `columns` once it has been transposed."""
    if transposed:
        return operand(address, kind, False, columns, rows, leading).T
    bits, decode = TYPES[kind]
    _on_device(address, leading * columns * bits // 8)
    return decode(_view(address, leading * columns * bits // 8, "u1")).reshape(columns, leading).T[:rows].astype("f8")


def multiply(a, b, kind, alpha, beta, C, ldc):
    (m, k), n = a.shape, b.shape[1]
    assert _view(beta, 1, "f4")[0] == 0
    _on_device(C, 4 * ldc * n)
    _state["gemms"] += 1
    _state["clock_s"] += 2 * m * n * k / FLOP_PER_S
    if TROUBLE == "gemm-writes-nothing":
        return
    product, result = a @ b, _view(C, ldc * n, "f4")
    result.reshape(n, ldc).T[:m] = _view(alpha, 1, "f4")[0] * product
    wrong = {
        "gemm-always-wrong": True,
        "gemm-wrong-once": _state["gemms"] == 5,
        "gemm-rounds-wrongly": TROUBLE == "gemm-rounds-wrongly" and (product % 1).any(),
        "fp8-wrong": kind == 28,
    }
    if wrong.get(TROUBLE):
        result.view(np.uint32)[77] ^= 1


class driver:
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

    class CUDADriverError(_Failure):
        pass

    def funcSetAttribute(f, attribute, value):
        assert (f, attribute) == ("shared_memory", driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        assert value + 16 <= runtime.getDeviceProperties(0)["sharedMemPerBlockOptin"]
        _state["shared_bytes"] = value


class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert non_blocking, "a blocking stream would take turns with the default one"
        self.ptr = 7


class runtime:
    CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF = 0, 2, 14
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDefault = 1, 2, 4
    eventDefault, eventBlockingSync, eventDisableTiming, hostAllocDefault = 0, 1, 2, 0
    cudaIpcMemLazyEnablePeerAccess = 1

    class CUDARuntimeError(_Failure):
        pass

    def setDevice(device):
        (_FOLDER / f"worker-{_UUID}.pid").write_text(str(os.getpid()))
        if TROUBLE == "old-driver":
            raise runtime.CUDARuntimeError(35)
        if TROUBLE == "no-uvm":
            raise runtime.CUDARuntimeError(999)
        assert all(os.environ.get(name, "0") == "0" for name in _SETTINGS_THAT_SPOIL_TIMING)

    def getDeviceProperties(device):
        major = {"volta": 7, "blackwell": 10, "no-fp4": 10}.get(TROUBLE, 9)
        return {
            "name": b"Stand-in",
            "major": major,
            "minor": 0,
            "multiProcessorCount": len(SMS),
            "sharedMemPerBlockOptin": 64 * 1024,
            "totalGlobalMem": MEMORY_BYTES,
        }

    def memGetInfo():
        if sticky := _state.get("sticky"):
            raise runtime.CUDARuntimeError(sticky)
        return MEMORY_BYTES - sum(map(len, _allocations.values())), MEMORY_BYTES

    def malloc(size):
        largest = {"fragmented": MEMORY_BYTES // 5}.get(TROUBLE, MEMORY_BYTES)
        withheld = MEMORY_BYTES // 8 if TROUBLE == "stingy" else 0
        if size > min(largest, runtime.memGetInfo()[0] - withheld):
            raise runtime.CUDARuntimeError(2)
        block = np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8).copy()
        _allocations[block.ctypes.data] = block
        if TROUBLE == "stuck-bit" and size > MEMORY_BYTES // 2:
            kernels.faults.stuck, kernels.faults.stuck_mask = block.ctypes.data + 8 * 1000, 1 << 17
        return block.ctypes.data

    def free(ptr):
        del _allocations[ptr]
        (_FOLDER / f"ipc-{os.getpid()}-{ptr}").unlink(missing_ok=True)

    def hostAlloc(size, flags):
        (_FOLDER / f"pinned-{_UUID}").write_text(str(sorted(os.sched_getaffinity(0))))
        block = np.zeros(size, np.uint8)
        _pinned[block.ctypes.data] = block
        return block.ctypes.data

    def ipcGetMemHandle(devPtr):
        """A file stands for the allocation, which its owner never touches."""
        (path := _FOLDER / f"ipc-{os.getpid()}-{devPtr}").write_bytes(_allocations[devPtr].tobytes())
        return path.name.encode()

    def ipcOpenMemHandle(handle, flags):
        assert flags == runtime.cudaIpcMemLazyEnablePeerAccess and f"-{os.getpid()}-".encode() not in handle
        if status := {"no-peer-access": 217, "cannot-map": 205}.get(TROUBLE):
            raise runtime.CUDARuntimeError(status)
        block = np.memmap(_FOLDER / handle.decode(), np.uint8)
        _opened[block.ctypes.data] = block
        return block.ctypes.data

    def ipcCloseMemHandle(devPtr):
        del _opened[devPtr]

    def freeHost(ptr):
        del _pinned[ptr]

    def memset(ptr, value, size):
        _on_device(ptr, size)
        ctypes.memset(ptr, value, size)

    def streamWaitEvent(stream, event, flags):
        assert _events[event] is not None

    def memcpy(dst, src, size, kind):
        _on_device({runtime.memcpyHostToDevice: dst, runtime.memcpyDeviceToHost: src}[kind], size)
        ctypes.memmove(dst, src, size)

    def memcpyAsync(dst, src, size, kind, stream):
        assert kind == runtime.memcpyDefault
        for address in {dst, src} - _pinned.keys():
            _on_device(address, size)
        ctypes.memmove(dst, src, size)
        if dst in _pinned and TROUBLE == "link-flips":
            _pinned[dst][4000] ^= 4
        if dst in _opened and TROUBLE == "peer-flips":
            _opened[dst][4000] ^= 4
        link_s = size / LINK_BYTES_PER_S * (2 if TROUBLE == "link-slow" else 1)
        _state["clock_s"] += link_s if _pinned.keys() & {dst, src} else 2 * size / BYTES_PER_S

    def eventCreateWithFlags(flags):
        _events.append(None)
        return len(_events) - 1

    def eventRecord(event, stream):
        _events[event] = _state["clock_s"]

    def eventSynchronize(event):
        (_FOLDER / f"batch-{_UUID}").write_text(str(time.monotonic()))
        if _state["gemms"] >= 2:
            (_FOLDER / f"working-{_UUID}").touch()
            while TROUBLE == "waits" and not (_FOLDER / "resume").exists():
                time.sleep(0.01)
            if TROUBLE == "hang":
                time.sleep(3600)
            if TROUBLE == "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            if TROUBLE == "illegal-address":
                raise runtime.CUDARuntimeError(700)

    def eventElapsedTime(start, end):
        return 1000 * (_events[end] - _events[start])


class nvrtc:
    class NVRTCError(_Failure):
        pass

    def getSupportedArchs():
        return (70, 90, 100)

    def getVersion():
        return (13, 0)

    def createProgram(src, name, headers, include_names):
        return 1

    def compileProgram(prog, options):
        pass

    def getProgramLog(prog):
        return ""

    def getCUBIN(prog):
        return b"cubin"

    def destroyProgram(prog):
        pass


class nccl:
    """Ranks pass their data through files, in the order that they send it."""

    available = TROUBLE != "no-nccl"
    NCCL_SUM, NCCL_UINT64 = 0, 5

    class NcclError(_Failure):
        pass

    def get_unique_id():
        """Each host is in a subnet of its own, and the first call needs an interface in that of the address."""
        if not _state.setdefault("nccl_from", os.environ["NCCL_COMM_ID"]).startswith("127.0.0.1:"):
            raise nccl.NcclError(2)
        return os.environ["NCCL_COMM_ID"].encode()

    def groupStart():
        _state["group"] = []

    def groupEnd():
        for receive in _state.pop("group"):
            receive()

    class NcclCommunicator:
        def __init__(self, ndev, commId, rank, config=None):
            if TROUBLE == "no-imex":
                raise nccl.NcclError(1)
            if TROUBLE == "nccl-meets-ecc":
                _state["sticky"] = 214
                raise nccl.NcclError(1)
            self._ranks, self._rank, self._name, self._counts = ndev, rank, commId.decode(), Counter()
            (_FOLDER / f"nccl-settings-{_UUID}").write_text(json.dumps(dict(os.environ)))

        def _file(self, sender, receiver, way):
            self._counts[way, sender, receiver] += 1
            return _FOLDER / f"nccl-{self._name}-{sender}-{receiver}-{self._counts[way, sender, receiver]}"

        def _take(self, sender):
            path = self._file(sender, self._rank, "in")
            while not path.exists():
                time.sleep(0.001)
            words = np.fromfile(path, np.uint64)
            path.unlink()
            words[9] ^= np.uint64(TROUBLE == "nccl-flips")
            _state["clock_s"] += words.nbytes / BYTES_PER_S
            return words

        def send(self, sendbuf, count, datatype, peer, stream):
            assert datatype == nccl.NCCL_UINT64
            _on_device(sendbuf, 8 * count)
            _view(sendbuf, count, np.uint64).tofile(scratch := _FOLDER / f"sending-{os.getpid()}")
            scratch.rename(self._file(self._rank, peer, "out"))

        def recv(self, recvbuf, count, datatype, peer, stream):
            _on_device(recvbuf, 8 * count)
            _state["group"].append(lambda: np.copyto(_view(recvbuf, count, np.uint64), self._take(peer)))

        def _everyones(self, sendbuf, count, datatype):
            for peer in range(self._ranks):
                self.send(sendbuf, count, datatype, peer, 0)
            return np.array([self._take(peer) for peer in range(self._ranks)])

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            assert op == nccl.NCCL_SUM
            _view(recvbuf, count, np.uint64)[:] = self._everyones(sendbuf, count, datatype).sum(axis=0)

        def allGather(self, sendbuf, recvbuf, count, datatype, stream):
            _on_device(recvbuf, 8 * count * self._ranks)
            _view(recvbuf, count * self._ranks, np.uint64)[:] = self._everyones(sendbuf, count, datatype).ravel()


class Module:
    def load(self, cubin):
        pass

    def get_function(self, name):
        def launch(grid, block, args, shared_mem, stream):
            assert all(type(argument) is np.uint64 for argument in args)
            assert shared_mem == (8 * args[2] if name == "shared_memory" else 0) <= _state["shared_bytes"]
            if name in ("arithmetic", "shared_memory", "registers", "square"):
                # One block on each SM stands for all, which keeps the tests quick.
                rows = np.zeros(8 * (SMS[-1] + 1), np.uint64)
                _on_device(int(args[0]), rows.nbytes)
                kernels.launch(name, len(SMS), block[0], (rows.ctypes.data, *args[1:]))
                _view(int(args[0]), len(rows), np.uint64)[:] += rows * np.uint64(grid[0] // len(SMS))
                _state["clock_s"] += 0.02
                return
            covered = 8 if name == "wait_until" else grid[0] * block[0] * 64
            _on_device(int(args[0]), covered)
            kernels.launch(name, grid[0], block[0], args)
            _state["clock_s"] += 2 * covered / BYTES_PER_S * (1.3 if TROUBLE == "slow" else 1)

        launch.ptr = name
        return launch


class cublas:
    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT = 0, 1, 68, -1
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77

    class CUBLASError(_Failure):
        pass

    def create():
        if TROUBLE == "cublas-does-not-start":
            raise cublas.CUBLASError(1)
        return 1

    def getVersion(handle):
        return 130000

    def gemmEx(
        handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, computeType, algo
    ):
        tf32 = Atype == runtime.CUDA_R_32F
        assert computeType == (cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 else cublas.CUBLAS_COMPUTE_32F)
        assert (Btype, Ctype) == (Atype, runtime.CUDA_R_32F) and (TROUBLE != "volta" or Atype == runtime.CUDA_R_16F)
        a, b = operand(A, Atype, transa, m, k, lda), operand(B, Btype, transb, k, n, ldb)
        multiply(a, b, Atype, alpha, beta, C, ldc)
