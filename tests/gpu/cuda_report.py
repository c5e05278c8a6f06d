"""A CUDA program: takes memory on each GPU that it can see, and prints their UUIDs as JSON.

With the argument `hold`, it then stays until its input ends. A second argument is the MiB to take.
"""

import ctypes
import json
import sys
import uuid

NO_DEVICE = 100
TAKEN_BYTES = int(sys.argv[2] if len(sys.argv) > 2 else 64) << 20

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    status = getattr(cuda, name)(*arguments)
    if status != 0:
        sys.exit(f"{name} failed with CUDA error {status}")


def use(ordinal: int) -> str:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
    call("cuDeviceGet", ctypes.byref(device), ordinal)
    # The second version gives a MIG instance's own UUID.
    call("cuDeviceGetUuid_v2", name, device)
    call("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, device)
    call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(TAKEN_BYTES))
    return str(uuid.UUID(bytes=name.raw))


count = ctypes.c_int(0)
if cuda.cuInit(0) != NO_DEVICE:
    call("cuDeviceGetCount", ctypes.byref(count))
print(json.dumps([use(ordinal) for ordinal in range(count.value)]), flush=True)
if sys.argv[1:2] == ["hold"]:
    sys.stdin.read()
