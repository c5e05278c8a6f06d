"""Runs a command for each learning rate, and reports each run as it ends."""

import asyncio
import sys

import allot

TRAIN = "import sys; print(round(abs(float(sys.argv[1]) - 0.01), 3))"


async def main() -> None:
    cluster = allot.connect()
    runs = [cluster.run([sys.executable, "-c", TRAIN, rate], gpus=0.5, name=f"lr-{rate}") for rate in ["0.1", "0.01"]]
    for ending in asyncio.as_completed([run.wait_async(check=True) for run in runs]):
        run = await ending
        print(run.name, "has the loss", run.logs().stdout.strip())


asyncio.run(main())
