"""Each member of a gang runs a Dask worker. Rank 0 also runs the scheduler and `compute`.

DASK_PEM has a key and its certificate. Without TLS, anyone who reaches the scheduler could run code as you.
"""

import os
import subprocess
import sys
import tempfile

import dask.config
from distributed import Client, LocalCluster

HOST, PORT = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def compute(client: Client) -> None:
    print("sum:", sum(client.gather(client.map(lambda number: number**2, range(100)))))
    print("GPUs:", sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()))


# Members on one machine see each other's GPUs, as under torchrun.
if os.environ["LOCAL_WORLD_SIZE"] != "1" and (gpus := os.environ["CUDA_VISIBLE_DEVICES"]):
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus.split(",")[int(os.environ["LOCAL_RANK"])]

with tempfile.NamedTemporaryFile("w") as pem:
    print(os.environ.pop("DASK_PEM"), file=pem, flush=True)
    for setting in ["CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"]:
        os.environ[f"DASK_DISTRIBUTED__COMM__TLS__{setting}"] = pem.name
    os.environ["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "true"
    dask.config.refresh()
    worker = [sys.executable, "-m", "dask", "worker", f"tls://{HOST}:{PORT}", "--nthreads", os.environ["ALLOT_CPUS"]]
    worker += ["--memory-limit", f"{os.environ['ALLOT_MEMORY_MIB']}MiB", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(worker) as process:
        if os.environ["RANK"] == "0":
            cluster = LocalCluster(
                n_workers=0, protocol="tls", host=HOST, scheduler_port=PORT, dashboard_address="127.0.0.1:0"
            )
            client = Client(cluster)
            try:
                client.wait_for_workers(int(os.environ["WORLD_SIZE"]))
                compute(client)
            finally:
                client.shutdown()
    sys.exit(process.returncode)
