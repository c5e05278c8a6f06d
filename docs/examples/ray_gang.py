"""Each member of a gang runs a Ray node. Rank 0 is the head, and also runs `compute`.

RAY_AUTH_TOKEN has a secret. Without one, anyone who reaches the head could run code as you.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time

os.environ["RAY_AUTH_MODE"] = "token"

import ray

HOST, PORT = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def compute() -> None:
    square = ray.remote(lambda number: number**2)
    print("sum:", sum(ray.get([square.remote(number) for number in range(100)])))
    print("GPUs:", ray.cluster_resources().get("GPU", 0))


def is_head_up() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, PORT)) == 0


# Members on one machine see each other's GPUs, as under torchrun.
gpus = [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
if os.environ["LOCAL_WORLD_SIZE"] != "1" and gpus:
    gpus = [gpus[int(os.environ["LOCAL_RANK"])]]
os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)

# Several nodes may share a machine, so each has its own ports and folder. Allot ends their processes with this one.
folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats", f"--temp-dir={folder}"]
start += [f"--num-cpus={os.environ['ALLOT_CPUS']}", f"--num-gpus={len(gpus)}"]
start += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
if os.environ["RANK"] == "0":
    head = ["--head", f"--node-ip-address={HOST}", f"--port={PORT}", "--include-dashboard=false"]
    subprocess.run([*start, *head], check=True)
    ray.init(f"{HOST}:{PORT}")
    while len(ray.nodes()) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.2)
    compute()
else:
    while not is_head_up():
        time.sleep(0.2)
    subprocess.run([*start, f"--address={HOST}:{PORT}"], check=True)
    while is_head_up():
        time.sleep(1)
